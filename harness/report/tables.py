"""Tables for a terminal, in whichever shape fits its width."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from harness.report.difference import Difference
from harness.report.grid import Grid, grids, place_namer
from harness.report.outcome import is_known_failure, label
from harness.report.suites import NOT_RUN, Suite
from harness.report.wording import one_line
from harness.results import CellResult

_GUTTER = 2
_MOST_TESTS = 15
_TEST_NAME_WIDTH = 40
_MOST_SMALL_GRIDS = 3
_LINES_AROUND_A_GRID = 3
_STYLES = {"pass": "green", "fail": "red", "error": "magenta", "skipped": "dim"}
_SUSPICION_STYLES = {"asked for": "bold", "tooling": "dim"}


@dataclass(frozen=True)
class VerdictTables:
    """Scenarios by environments; a line for each cell, where the grids would be many and tiny."""

    cells: Sequence[CellResult]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        fitted = [part for grid in grids(self.cells) for part in _fitted(grid, options.max_width)]
        height = sum(len(grid.rows) + _LINES_AROUND_A_GRID for grid in fitted)
        if len(fitted) > _MOST_SMALL_GRIDS and len(self.cells) < height:
            yield _listing(self.cells)
            return
        for position, grid in enumerate(fitted):
            if position:
                yield Text()
            yield _table(grid)


@dataclass(frozen=True)
class SuiteTables:
    """The tests that differ, by environments, with why each failed under its name."""

    suite: Suite

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        suite = self.suite
        widest = max(cell_len(one_line(name)) for name in (*suite.places, NOT_RUN))
        room = options.max_width - _TEST_NAME_WIDTH
        for columns in suite.column_slices(max(1, room // (widest + _GUTTER))):
            table = _empty_table((suite.title, *suite.places[columns]))
            for column in table.columns[1:]:
                column.no_wrap = widest < room
            for row in suite.differing[:_MOST_TESTS]:
                name = Group(Text(one_line(row.id)))
                if row.message:
                    message = Text(row.message, "dim")
                    name.renderables.append(Padding(message, (0, 0, 0, 2), expand=False))
                statuses = (Text(each, _STYLES.get(each, "dim")) for each in row.statuses[columns])
                table.add_row(name, *statuses)
            yield table
        if rest := suite.differing[_MOST_TESTS:]:
            yield Text(f"and {len(rest):,} more; results.json has them all", "dim")


def difference_table(before: str, after: str, found: Sequence[Difference]) -> Table:
    table = _empty_table(("", before, after, "change", "role"))
    for each in found:
        old, new = ("-" if value is None else value for value in (each.before, each.after))
        texts = (Text(one_line(text)) for text in (each.title, old, new, each.step, each.why))
        table.add_row(*texts, style=_SUSPICION_STYLES.get(each.why))
    return table


def style_of(cell: CellResult) -> str:
    if cell.contradicts:
        return "bold red"
    colour = "yellow" if is_known_failure(cell) else _STYLES.get(cell.status, "yellow")
    return f"bold {colour}" if cell.untested else colour


def _fitted(grid: Grid, width: int) -> list[Grid]:
    upright, turned = _slices(grid, width), _slices(grid.turned(), width)
    return turned if len(turned) < len(upright) else upright


def _slices(grid: Grid, width: int) -> list[Grid]:
    widths = {column: cell_len(one_line(column)) for column in grid.columns}
    for (_, column), cell in grid.cells.items():
        widths[column] = max(widths[column], len(label(cell)))
    room = width - max(cell_len(one_line(row)) for row in grid.rows)
    slices: list[list[str]] = []
    left = 0
    for column in grid.columns:
        if widths[column] + _GUTTER > left:
            slices.append([])
            left = room
        slices[-1].append(column)
        left -= widths[column] + _GUTTER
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
    return Text(label(cell), style_of(cell)) if cell else Text("-", "dim")


def _empty_table(headings: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(Text(one_line(heading)), overflow="fold")
    return table
