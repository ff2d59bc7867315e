"""The Markdown comment for the issue, and the files that rerun it."""

import re
from collections.abc import Iterator
from pathlib import Path

from harness.explain.comment import render_explanation
from harness.explain.page import render_page
from harness.host.output_folder import Layout, Occupied, OutputFolder
from harness.intake.yaml_edit import flow
from harness.report.format import block, code, folded, join_nonempty
from harness.text import listed, shortened
from harness.triage.result import ReportIdentity, Triage
from harness.triage.scripts import SCRIPT

# GitHub takes 65,536 characters in a comment.
_MAX_SCRIPT = 40_000
_MAX_EVIDENCE = 4_000
# A sentence may quote a variable's value from the report, which must not become markup.
_NOT_A_PLAIN_WORD = re.compile(r"(?<!\S)\S*[^\w\s.,:;'=+-]\S*")
_TITLES = {
    "not-a-regression": "Reproduced, but no regression was found",
    "not-reproduced": "Not reproduced",
    "incomplete": "More information is needed",
}


def render_comment(result: Triage) -> str:
    """Format a triage result as a Markdown comment for the issue."""
    evidence = shortened(result.evidence, _MAX_EVIDENCE)
    explanation = render_explanation(result.explanation) if result.explanation else ""
    parts = [
        f"## {_title(result)}",
        _NOT_A_PLAIN_WORD.sub(lambda word: code(word[0]), result.sentence),
        _bullets(list(_findings(result))),
        block(evidence, "diff" if evidence.startswith("--- ") else "text") if evidence else "",
        _section("To go on, we need to know", result.missing),
        _section("What was changed to make it run", result.repairs),
        folded("Notes", block("\n".join(result.notes))) if result.notes else "",
        explanation,
        _rerun(result, _MAX_SCRIPT - len(explanation)),
    ]
    return join_nonempty("\n\n", *parts) + "\n"


def _render_files(result: Triage, _: Path) -> dict[str, str]:
    files = {
        "comment.md": render_comment(result),
        "matrix.yaml": result.matrix,
        SCRIPT: result.script,
    }
    if result.explanation:
        files["explain.html"] = render_page(
            result.explanation.model_copy(update={"sentence": result.sentence})
        )
        files["shrunk.py"] = result.explanation.script
    return {name: text for name, text in files.items() if text}


_FILES = ("comment.md", "matrix.yaml", SCRIPT, "explain.html", "shrunk.py")
TRIAGE_LAYOUT = Layout(Triage, "triage.json", _FILES, _render_files)


def open_triage_folder(path: Path, report: ReportIdentity, *, is_named: bool) -> OutputFolder:
    """Open the triage's output folder. Raises `Occupied` if that would overwrite other work."""
    folder, file = TRIAGE_LAYOUT.open(path), path / TRIAGE_LAYOUT.document
    if not file.exists():
        return folder
    earlier = Triage.read(file).report
    is_same = earlier is not None and earlier.digest == report.digest
    if is_named and not is_same:
        # The user's word counts where it may be the same: a report that has grown since, or one
        # whose triage is from before reports were recorded.
        is_same = earlier is None or earlier.origin == report.origin != ""
    if not is_same:
        cause = f"{path} holds the triage of another report."
        raise Occupied(cause, "Move it, or name another folder with --output.")
    return folder


def _title(result: Triage) -> str:
    if result.outcome != "blamed" and not result.complete:
        return "Not finished"
    if result.outcome != "blamed":
        return _TITLES[result.outcome]
    culprit = result.release or result.culprits[0]
    what = "Regression" if result.is_confirmed else "Behaviour changes"
    if culprit.is_fix:
        return f"{'Fixed' if result.is_confirmed else what} in {code(culprit.spell(culprit.good))}"
    return f"{what} in {code(culprit.spell(culprit.bad))}"


def _findings(result: Triage) -> Iterator[str]:
    if result.release:
        for commit in result.culprits:
            request = f", from #{commit.pull_request}" if commit.pull_request else ""
            yield f"**Commit:** {commit.bad}, {code(commit.subject)}{request}"
    if fixed := result.fixed_in:
        words = "Fixed in" if result.is_confirmed else "Changes back in"
        yield f"**{words}:** {code(f'{fixed.name} {fixed.version}')}"
    if broken := result.still_broken_in:
        words = "Still broken in" if result.is_confirmed else "Still so in"
        release = code(f"{broken.name} {broken.version}")
        if result.may_be_fixed_later:
            yield f"**Last seen in:** {release}. Later releases could not be judged."
        else:
            yield f"**{words}:** {release}"
    if pin := result.pin:
        pins = map(pin.spell, pin.changes)
        forced = ", forced against what other packages declare" if pin.forced else ""
        yield f"**Tested pin:** {', '.join(map(code, pins))}{forced}"


def _bullets(items: list[str] | tuple[str, ...]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _section(title: str, items: tuple[str, ...]) -> str:
    return f"**{title}:**\n\n{_bullets(items)}" if items else ""


def _rerun(result: Triage, room: int) -> str:
    if not result.matrix or not result.script:
        return ""
    script = block(result.script.rstrip(), "python")
    if len(script) > room:
        script = "It is too long for a comment, and is attached instead."
    matrix = result.matrix.rstrip()
    for name in sorted(result.data, key=len, reverse=True):  # A reader lacks this machine's paths.
        matrix = matrix.replace(flow(result.data[name]), flow(name))
    parts = [f"Save this as `{SCRIPT}`:", script]
    if result.data:
        parts.append(f"Put {listed(map(code, result.data), 10)} beside it.")
    if result.command:
        parts += ["Run it with [uv](https://github.com/astral-sh/uv):", block(result.command, "sh")]
    parts += [
        "For every stack, save this beside it as `matrix.yaml`, and run `harness build-and-run`:",
        block(matrix, "yaml"),
    ]
    return folded("Run it again", "\n\n".join(parts))
