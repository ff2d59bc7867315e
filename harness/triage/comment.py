"""The Markdown comment for the issue, and the files that rerun it."""

import re
from collections.abc import Iterator
from pathlib import Path

from harness.errors import UsageError
from harness.files import write_text
from harness.report.format import block, code, folded, join_nonempty
from harness.text import shortened
from harness.triage.result import Triage
from harness.triage.runner import SCRIPT

# GitHub takes 65,536 characters in a comment.
_MAX_SCRIPT = 40_000
_MAX_EVIDENCE = 4_000
# A sentence may quote a variable's value from the report, which must not become markup.
_NOT_A_PLAIN_WORD = re.compile(r"(?<!\S)\S*[^\w\s.,:;'=+-]\S*")
_TITLES = {
    "not-a-regression": "Reproduced, but not a regression",
    "not-reproduced": "Not reproduced",
    "incomplete": "More information is needed",
}


def render_comment(result: Triage) -> str:
    """Return the comment. Whatever came from the report or from a run is quoted as code."""
    evidence = shortened(result.evidence, _MAX_EVIDENCE)
    parts = [
        f"## {_title(result)}",
        _NOT_A_PLAIN_WORD.sub(lambda word: code(word[0]), result.sentence),
        _bullets(list(_findings(result))),
        block(evidence, "diff" if evidence.startswith("--- ") else "text") if evidence else "",
        _section("To go on, we need to know", result.missing),
        _section("What was changed to make it run", result.repairs),
        folded("Notes", block("\n".join(result.notes))) if result.notes else "",
        _rerun(result),
    ]
    return join_nonempty("\n\n", *parts) + "\n"


def check_folder(folder: Path) -> None:
    """Refuse a folder in which a triage would replace files that no triage wrote."""
    for name in ("matrix.yaml", SCRIPT, "comment.md"):
        if (folder / name).exists() and not (folder / "triage.json").exists():
            raise UsageError(f"{folder / name} would be replaced.", "Choose another --output.")


def write_triage(result: Triage, folder: Path) -> Path:
    """Write the comment, the JSON, and the matrix and script if any. Return the comment's path."""
    result.write(folder / "triage.json")
    for name, text in {"matrix.yaml": result.matrix, SCRIPT: result.script}.items():
        if text:
            write_text(folder / name, text)
        else:
            (folder / name).unlink(missing_ok=True)  # That of an earlier triage would mislead.
    write_text(folder / "comment.md", render_comment(result))
    return folder / "comment.md"


def _title(result: Triage) -> str:
    if result.outcome != "blamed":
        return _TITLES[result.outcome]
    culprit = result.release or result.culprits[0]
    what = "Regression" if result.is_confirmed else "Behaviour changes"
    if culprit.is_fix:
        return f"{'Fixed' if result.is_confirmed else what} in {code(culprit.spell(culprit.good))}"
    return f"{what} in {code(culprit.spell(culprit.bad))}"


def _findings(result: Triage) -> Iterator[str]:
    for commit in result.culprits if result.release else ():
        request = f", from #{commit.pull_request}" if commit.pull_request else ""
        yield f"**Commit:** {commit.bad}, {code(commit.subject)}{request}"
    if fixed := result.fixed_in:
        words = "Fixed in" if result.is_confirmed else "Changes back in"
        yield f"**{words}:** {code(f'{fixed.name} {fixed.version}')}"
    if broken := result.still_broken_in:
        words = "Still broken in" if result.is_confirmed else "Still so in"
        yield f"**{words}:** {code(f'{broken.name} {broken.version}')}"
    if pin := result.pin:
        pins = [
            f"{each.name}{'===' if each.name in pin.strict else '=='}{each.good}"
            if each.kind == "package" and each.good
            else each.spell(each.good)
            for each in pin.changes
        ]
        forced = ", forced against what other packages declare" if pin.forced else ""
        yield f"**Tested pin:** {', '.join(map(code, pins))}{forced}"


def _bullets(items: list[str] | tuple[str, ...]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _section(title: str, items: tuple[str, ...]) -> str:
    return f"**{title}:**\n\n{_bullets(items)}" if items else ""


def _rerun(result: Triage) -> str:
    if not result.matrix or not result.script:
        return ""
    script = block(result.script.rstrip(), "python")
    if len(script) > _MAX_SCRIPT:
        script = "It is too long for a comment, and is attached instead."
    parts = [
        "Save these two files in one folder, and run `harness build-and-run` there.",
        f"`matrix.yaml`\n\n{block(result.matrix.rstrip(), 'yaml')}",
        f"`{SCRIPT}`\n\n{script}",
    ]
    return folded("Run it again", "\n\n".join(parts))
