"""The files that a search leaves in its output folder."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from harness.bisect.answer import Answer, Reproduction
from harness.bisect.plot import sweep_plot
from harness.bisect.table import lock_remarks, pin_sentence, step_rows
from harness.files import write_text
from harness.report import gfm
from harness.report.plot import plot_file
from harness.text import counted, shortened

_MOST_STEPS = 100
_LONGEST_OUTPUT = 2_000
_OWN_WORDS = ("why", "verdict", "runs", "time")
_MARKUP = re.compile(r"[@#*_`<\[\]~$&\\]|://|www\.")


def write_answer(answer: Answer, folder: Path) -> list[Path]:
    files = {"bisect.md": render_markdown(answer), "bisect.json": answer.to_json()}
    if answer.sweep:
        files["sweep.svg"] = plot_file(sweep_plot(answer.sweep, answer.rules))
    for name, text in files.items():
        write_text(folder / name, text)
    if not answer.sweep:
        (folder / "sweep.svg").unlink(missing_ok=True)
    return [folder / name for name in files]


def render_markdown(answer: Answer) -> str:
    """For the upstream issue."""
    remarks = [*answer.notes, *([pin_sentence(answer.pin)] if answer.pin else [])]
    remarks += lock_remarks(answer)
    parts = [
        f"**{_prose(answer.sentence)}**",
        "\n".join(f"- {_prose(remark)}" for remark in remarks),
        *(_reproduction(answer.reproduction) if answer.reproduction else ()),
        gfm.folded(counted(len(answer.steps), "step"), _steps(answer)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _prose(sentence: str) -> str:
    """A sentence may quote a log: any word that could link, mention or format goes in code."""
    words = sentence.split()
    return " ".join(gfm.code(word) if _MARKUP.search(word) else word for word in words)


def _steps(answer: Answer) -> str:
    headings, rows = step_rows(answer)
    cells = (
        [
            cell if heading in _OWN_WORDS else gfm.code(cell)
            for heading, cell in zip(headings, row, strict=True)
        ]
        for row in rows[-_MOST_STEPS:]
    )
    return gfm.table(headings, cells)


def _reproduction(bad: Reproduction) -> Iterator[str]:
    if bad.output:
        yield "The bad side prints:"
        yield gfm.block(shortened(bad.output, _LONGEST_OUTPUT))
    needs = [
        f"Python {bad.python}",
        *bad.apt,
        *bad.conda,
        *([f"CUDA {bad.cuda}"] if bad.cuda else []),
    ]
    yield f"To see it, on Linux with {', '.join(map(gfm.code, needs))}:"
    pins = [f"{name}=={version}" for name, version in bad.packages.items()]
    variables = [f"{name}={shlex.quote(value)}" for name, value in bad.env.items()]
    install = [shlex.join(["pip", "install", "--no-deps", *pins])] if pins else []
    yield gfm.block("\n".join([*install, " ".join([*variables, shlex.join(bad.command)])]), "sh")
    if bad.source:
        yield gfm.folded(bad.script or "The script", gfm.block(bad.source.rstrip(), "python"))
