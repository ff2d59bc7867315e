"""The report in the terminal: the verdicts, and what a reader needs to follow up each failure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from harness.difference import Difference
from harness.report.format import (
    headline,
    is_known_failure,
    label,
    one_line,
    provenance,
    safe,
    some_of,
    surprises,
    total,
    warnings,
)
from harness.report.reproduce import shell_command
from harness.report.tables import NOT_RUN, Grid, SuiteTable, grids, place_namer, suites
from harness.results import CellResult, Results

MAX_EXCERPTS = 20
_GUTTER = 2
_MAX_TESTS = 15
_TEST_NAME_WIDTH = 40
_MAX_SMALL_GRIDS = 3
_LINES_AROUND_A_GRID = 3
_STYLES = {"pass": "green", "fail": "red", "error": "magenta", "skipped": "dim"}
_ROLE_STYLES = {"asked for": "bold", "tooling": "dim"}
_TOTAL_STYLES = {0: "bold green", 1: "bold red", 3: "bold yellow"}  # By exit code.


def summary(results: Results, folder: Path) -> RenderableType:
    """Return the closing report. `folder` holds `results.json`, as the user would type it."""
    sections: list[Sequence[RenderableType]] = [
        [_VerdictTables(results.cells)] if results.cells else [],
        _by_reason("Known failures", list(filter(is_known_failure, results.cells))),
        _by_reason("Skipped", [cell for cell in results.cells if cell.status == "skipped"]),
        _by_reason("Errors", list(filter(_has_only_a_reason, results.cells))),
        *map(_tests, suites(results.cells).values()),
        *_follow_ups(results, folder),
        _notes(results),
        [Text(f"error: {one_line(gap)}", "bold red") for gap in results.gaps],
        [_unbroken(total(results), _TOTAL_STYLES[results.exit_code])],
    ]
    lines: list[RenderableType] = []
    for section in sections:
        if section:
            lines += [Text(), *section]
    return Group(*lines)


def _has_only_a_reason(cell: CellResult) -> bool:
    """Return whether it is an error with no log or image. A stopped run leaves many, all alike."""
    return cell.status == "error" and not (cell.log or cell.excerpt or cell.image)


def _by_reason(title: str, cells: Sequence[CellResult]) -> list[RenderableType]:
    """List the cells, with each reason once under those that share it."""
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
    """Yield a section for each cell that needs attention."""
    place = place_namer(results.cells)
    cells = [cell for cell in surprises(results) if not _has_only_a_reason(cell)]
    for position, cell in enumerate(cells):
        title = one_line(f"{cell.scenario} in {place(cell)}: {headline(cell)}")
        lines: list[RenderableType] = [Text(title, _style(cell))]
        if cell.explanation:
            lines.append(_indented(safe(cell.explanation), 2))
        if position < MAX_EXCERPTS:
            lines += [_unbroken(f"  | {line}", "dim") for line in cell.excerpt.splitlines()]
        if cell.log:
            lines.append(_unbroken(f"  log:   {folder / cell.log}"))
        if cell.image:
            lines.append(_unbroken(f"  shell: {shell_command(cell, results)}"))
        yield lines


def _tests(suite: SuiteTable) -> list[RenderableType]:
    lines: list[RenderableType] = [Text(one_line(f"Tests of {suite.scenario}"), "bold")]
    places: dict[str, list[str]] = {}
    for place, counts in zip(suite.places, suite.counts, strict=True):
        places.setdefault(counts, []).append(place)
    for counts, names in places.items():
        lines.append(_indented(one_line(f"{', '.join(names)}: {counts}"), 2))
    if suite.differing:
        lines += [Text(), Padding(_SuiteTables(suite), (0, 0, 0, 2), expand=False)]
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
    """Return a line that is left for the terminal to wrap, so that it can be copied whole."""
    return Text(safe(text), style, no_wrap=True, overflow="ignore")


# Tables, in whichever shape fits the terminal's width.


@dataclass(frozen=True)
class _VerdictTables:
    """Scenarios by environments, or a line for each cell where the grids would be many and tiny."""

    cells: Sequence[CellResult]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        fitted = [part for grid in grids(self.cells) for part in _fitted(grid, options.max_width)]
        height = sum(len(grid.rows) + _LINES_AROUND_A_GRID for grid in fitted)
        if len(fitted) > _MAX_SMALL_GRIDS and len(self.cells) < height:
            yield _listing(self.cells)
            return
        for position, grid in enumerate(fitted):
            if position:
                yield Text()
            yield _table(grid)


@dataclass(frozen=True)
class _SuiteTables:
    """The tests that differ, by environments, with why each failed under its name."""

    suite: SuiteTable

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        suite = self.suite
        widest = max(cell_len(one_line(name)) for name in (*suite.places, NOT_RUN))
        room = options.max_width - _TEST_NAME_WIDTH
        for columns in suite.column_slices(max(1, room // (widest + _GUTTER))):
            table = _empty_table((suite.title, *suite.places[columns]))
            for column in table.columns[1:]:
                column.no_wrap = widest < room
            for row in suite.differing[:_MAX_TESTS]:
                name = Group(Text(one_line(row.id)))
                if row.message:
                    message = Text(row.message, "dim")
                    name.renderables.append(Padding(message, (0, 0, 0, 2), expand=False))
                statuses = (Text(each, _STYLES.get(each, "dim")) for each in row.statuses[columns])
                table.add_row(name, *statuses)
            yield table
        rest = len(suite.differing) - _MAX_TESTS
        if rest > 0:
            yield Text(f"and {rest:,} more; results.json has them all", "dim")


def difference_table(before: str, after: str, found: Sequence[Difference]) -> Table:
    """Return the table of `harness diff`, under the two environments' names."""
    table = _empty_table(("", before, after, "change", "role"))
    for each in found:
        old, new = ("-" if value is None else value for value in (each.before, each.after))
        texts = (Text(one_line(text)) for text in (each.title, old, new, each.step, each.why))
        table.add_row(*texts, style=_ROLE_STYLES.get(each.why))
    return table


def _style(cell: CellResult) -> str:
    if cell.contradicts:
        return "bold red"
    colour = "yellow" if is_known_failure(cell) else _STYLES.get(cell.status, "yellow")
    return f"bold {colour}" if cell.untested else colour


def _fitted(grid: Grid, width: int) -> list[Grid]:
    """Cut the grid to the width, transposed if that takes fewer tables."""
    upright, turned = _slices(grid, width), _slices(grid.transposed(), width)
    return turned if len(turned) < len(upright) else upright


def _slices(grid: Grid, width: int) -> list[Grid]:
    """Split the columns into tables that are each at most `width` wide."""
    widths = {column: cell_len(one_line(column)) for column in grid.columns}
    for (_, column), cell in grid.cells.items():
        widths[column] = max(widths[column], len(label(cell)))
    room = width - max(cell_len(one_line(row)) for row in grid.rows)
    slices: list[list[str]] = []
    unused = 0
    for column in grid.columns:
        if widths[column] + _GUTTER > unused:
            slices.append([])
            unused = room
        slices[-1].append(column)
        unused -= widths[column] + _GUTTER
    return [grid.only(columns) for columns in slices]


def _table(grid: Grid) -> Table:
    table = _empty_table(("", *grid.columns))
    for row in grid.rows:
        labels = (_label(grid.at(row, column)) for column in grid.columns)
        table.add_row(Text(one_line(row), "bold"), *labels)
    return table


def _listing(cells: Sequence[CellResult]) -> Table:
    table = _empty_table(("scenario", "environment", "verdict"))
    place = place_namer(cells)
    previous = None
    for cell in cells:
        scenario = "" if cell.scenario == previous else one_line(cell.scenario)
        table.add_row(Text(scenario, "bold"), Text(one_line(place(cell))), _label(cell))
        previous = cell.scenario
    return table


def _label(cell: CellResult | None) -> Text:
    return Text(label(cell), _style(cell)) if cell else Text("-", "dim")


def _empty_table(headings: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(Text(one_line(heading)), overflow="fold")
    return table
