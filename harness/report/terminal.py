"""The closing table of a run, and what a reader needs to follow up each surprise in it."""

from collections.abc import Iterator, Sequence
from itertools import filterfalse
from pathlib import Path

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from harness.report.commands import shell_command
from harness.report.grid import place_namer
from harness.report.outcome import (
    headline,
    is_known_failure,
    provenance,
    some_of,
    surprises,
    total,
    warnings,
)
from harness.report.suites import Suite, suites
from harness.report.tables import SuiteTables, VerdictTables, style_of
from harness.report.wording import one_line, safe
from harness.results import CellResult, Results

MAX_EXCERPTS = 20
_TOTAL_STYLES = {0: "bold green", 1: "bold red", 3: "bold yellow"}


def summary(results: Results, folder: Path) -> RenderableType:
    """`folder` holds `results.json`, and is named as the user would type it."""
    sections: list[Sequence[RenderableType]] = [
        [VerdictTables(results.cells)] if results.cells else [],
        _listed("Known failures", list(filter(is_known_failure, results.cells))),
        _listed("Skipped", [cell for cell in results.cells if cell.status == "skipped"]),
        _listed("Errors", list(filter(_left_no_trace, results.cells))),
        *map(_tests, suites(results.cells).values()),
        *_follow_ups(results, folder),
        _notes(results),
        [Text(f"error: {one_line(gap)}", "bold red") for gap in results.gaps],
        [_unbroken(total(results), _TOTAL_STYLES[results.exit_code])],
    ]
    return Group(*(part for section in sections if section for part in (Text(), *section)))


def _left_no_trace(cell: CellResult) -> bool:
    """Whether it is an error with only a reason, which a stopped run gives to many cells."""
    return cell.status == "error" and not (cell.log or cell.excerpt or cell.image)


def _listed(title: str, cells: Sequence[CellResult]) -> list[RenderableType]:
    """Each reason once, under the cells that share it."""
    by_reason: dict[str, dict[str, list[str]]] = {}
    for cell in cells:
        scenarios = by_reason.setdefault(one_line(cell.explanation), {})
        scenarios.setdefault(cell.scenario, []).append(cell.environment)
    lines: list[RenderableType] = [Text(title, "bold")] if cells else []
    for reason, scenarios in by_reason.items():
        for scenario, environments in scenarios.items():
            lines.append(_indented(one_line(f"{scenario} in {', '.join(environments)}"), 2))
        if reason:
            lines.append(_indented(reason, 4, "dim"))
    return lines


def _follow_ups(results: Results, folder: Path) -> Iterator[list[RenderableType]]:
    place = place_namer(results.cells)
    for position, cell in enumerate(filterfalse(_left_no_trace, surprises(results))):
        title = one_line(f"{cell.scenario} in {place(cell)}: {headline(cell)}")
        lines: list[RenderableType] = [Text(title, style_of(cell))]
        if cell.explanation:
            lines.append(_indented(safe(cell.explanation), 2))
        if position < MAX_EXCERPTS:
            lines += [_unbroken(f"  | {line}", "dim") for line in cell.excerpt.splitlines()]
        if cell.log:
            lines.append(_unbroken(f"  log:   {folder / cell.log}"))
        if cell.image:
            lines.append(_unbroken(f"  shell: {shell_command(cell, results)}"))
        yield lines


def _tests(suite: Suite) -> list[RenderableType]:
    lines: list[RenderableType] = [Text(one_line(f"Tests of {suite.scenario}"), "bold")]
    places: dict[str, list[str]] = {}
    for place, counts in zip(suite.places, suite.counts, strict=True):
        places.setdefault(counts, []).append(place)
    for counts, names in places.items():
        lines.append(_indented(one_line(f"{', '.join(names)}: {counts}"), 2))
    if suite.differing:
        lines += [Text(), Padding(SuiteTables(suite), (0, 0, 0, 2), expand=False)]
    return lines


def _notes(results: Results) -> list[RenderableType]:
    lines: list[RenderableType] = []
    for fact, names in provenance(results):
        lines.append(Text(one_line(f"{some_of(names)}: {fact}"), "dim"))
    for warning, names in warnings(results):
        lines.append(Text(one_line(f"warning: {some_of(names)}: {warning}"), "yellow"))
    return lines


def _indented(text: str, indent: int, style: str = "") -> RenderableType:
    return Padding(Text(text, style), (0, 0, 0, indent), expand=False)


def _unbroken(text: str, style: str = "") -> Text:
    """A line left for the terminal to wrap, so that it can be copied whole."""
    return Text(safe(text), style, no_wrap=True, overflow="ignore")
