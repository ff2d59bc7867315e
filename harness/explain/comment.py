"""An explanation as Markdown, for an issue: the place and the script, with the rest folded away."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from harness.bisect.report import prose
from harness.explain.page import render_page
from harness.explain.result import Explanation, Place
from harness.host.output_folder import Layout
from harness.report.format import block, code, folded, join_nonempty, table
from harness.text import counted, shortened

# GitHub takes 65,536 characters in a comment, and triage needs most of them.
_MOST_DIFF_LINES = 60
_MOST_DIFF_CHARACTERS = 10_000
_LONGEST_SCRIPT = 8_000
_MOST_OPEN_LINES = 40
_MOST_LAYERS = 30


def render_comment(explanation: Explanation) -> str:
    """Return the whole comment of `harness explain`."""
    sentence = f"**{prose(explanation.sentence)}**"
    return join_nonempty("\n\n", sentence, render_explanation(explanation)) + "\n"


def render_explanation(explanation: Explanation) -> str:
    """Return the place, the script and the evidence, to follow a sentence about the culprit."""
    groups = [list(x) for _, x in groupby(explanation.places, key=lambda place: place.evidence)]
    parts = []
    if groups:
        parts += [f"### {_title(groups[0])}", _finding(groups[0])]
    if explanation.calls:
        parts += ["### The calls whose counts grew most", _calls(explanation)]
    notes = list(explanation.notes)
    if not explanation.complete and explanation.good:
        notes.append("This was stopped early, and holds what was proven by then.")
    elif not groups and explanation.good and not notes:
        notes.append("No place in the packages' Python code was proven.")
    parts.append("\n".join(f"- {prose(note)}" for note in notes))
    parts += _script(explanation)
    if groups[1:]:
        shown = {place.diff for place in groups[0]}
        others = [f"**{_title(group)}**\n\n{_finding(group, shown)}" for group in groups[1:]]
        parts.append(folded("More evidence", "\n\n".join(others)))
    if explanation.layers:
        parts.append(folded("The difference after each layer", _layers(explanation)))
    return join_nonempty("\n\n", *parts)


def _title(group: Sequence[Place]) -> str:
    first = group[0]
    others = f" and {len(group) - 1} more" if group[1:] else ""
    layer = f", in the layer {code(first.layer)}" if first.layer else ""
    return f"{first.heading} {code(first.title)}{others}{layer}"


def _finding(group: Sequence[Place], shown_diffs: Collection[str] = ()) -> str:
    first = group[0]
    parts = [f"Proof: `{first.proof}`. {prose(first.evidence)}"]
    parts.append("\n".join(f"- {code(x.function)}, at {code(f'{x.file}:{x.line}')}" for x in group))
    if first.values:
        parts.append(block("\n".join(first.values)))
    diff = _joined_diffs([place for place in group if place.diff not in shown_diffs])
    if diff.count("\n") > _MOST_OPEN_LINES:
        parts.append(folded("The diff", block(diff, "diff")))
    elif diff:
        parts.append(block(diff, "diff"))
    return "\n\n".join(parts)


def _joined_diffs(group: Sequence[Place]) -> str:
    lines: list[str] = []
    heading: list[str] = []
    for place in group:
        own = place.diff.splitlines()
        if own and own[:2] != heading:
            heading = own[:2]
            lines += heading
        lines += own[2 : 2 + _MOST_DIFF_LINES]
        if left_out := len(own[2 + _MOST_DIFF_LINES :]):
            lines.append(f"... and {counted(left_out, 'more line')}, which the JSON has")
    return shortened("\n".join(lines), _MOST_DIFF_CHARACTERS)


def _calls(explanation: Explanation) -> str:
    headings = ["function", code(explanation.good), code(explanation.bad)]
    rows = [[code(x.function), f"{x.good:,}", f"{x.bad:,}"] for x in explanation.calls]
    return table(headings, rows)


def _script(explanation: Explanation) -> Iterator[str]:
    script, lines = explanation.script, explanation.lines
    if not script or not lines or len(script) > _LONGEST_SCRIPT:
        return
    size = counted(lines.after, "line")
    if lines.after < lines.before:
        size += f", from {lines.before:,}"
    body = block(script.strip("\n"), "python")
    if lines.after > _MOST_OPEN_LINES:
        yield folded(f"The script ({size})", body)
        return
    yield f"### The script ({size})"
    yield f"It is good with {code(explanation.good)}, and bad with {code(explanation.bad)}."
    yield body


def _layers(explanation: Explanation) -> str:
    layers = explanation.layers
    first = next((at for at, layer in enumerate(layers) if layer.distance), 0)
    start = max(0, min(first - 3, len(layers) - _MOST_LAYERS))
    rows = []
    for layer in layers[start : start + _MOST_LAYERS]:
        rows.append([code(layer.name), code(layer.kind), layer.in_words])
    return table(["layer", "class", "relative difference"], rows)


def _render_files(explanation: Explanation, _: Path) -> dict[str, str]:
    files = {"comment.md": render_comment(explanation), "explain.html": render_page(explanation)}
    if explanation.script:
        files["shrunk.py"] = explanation.script
    return files


EXPLAIN_LAYOUT = Layout(
    Explanation, "explain.json", ("comment.md", "explain.html", "shrunk.py"), _render_files
)
