"""The closing table of a run, and what a reader needs to follow up each surprise in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from harness.report.commands import shell_command
from harness.report.difference import Difference
from harness.report.grid import Grid, grids, place_namer
from harness.report.outcome import headline, is_known_failure, label, surprises, total
from harness.report.wording import one_line, safe
from harness.results import CellResult, Results

MAX_EXCERPTS = 20
_GUTTER = 3
_STYLES = {"pass": "green", "fail": "red", "error": "magenta", "skipped": "dim"}
_SUSPICION_STYLES = {"asked for": "bold", "tooling": "dim"}
_TOTAL_STYLES = {0: "bold green", 1: "bold red", 3: "bold yellow"}


def summary(results: Results, folder: Path) -> RenderableType:
    """`folder` holds `results.json`, and is named as the user would type it."""
    sections: list[Sequence[RenderableType]] = [
        *([_FittedGrid(grid)] for grid in grids(results.cells)),
        _listed("Known failures", list(filter(is_known_failure, results.cells))),
        _listed("Skipped", [cell for cell in results.cells if cell.status == "skipped"]),
        *_follow_ups(results, folder),
        [Text(f"error: {one_line(gap)}", "bold red") for gap in results.gaps],
        [_unbroken(total(results), _TOTAL_STYLES[results.exit_code])],
    ]
    return Group(*(part for section in sections if section for part in (Text(), *section)))


def difference_table(before: str, after: str, found: Sequence[Difference]) -> RenderableType:
    table = _empty_table(("", before, after, "change", "role"))
    for each in found:
        old, new = ("-" if value is None else value for value in (each.before, each.after))
        texts = (Text(one_line(text)) for text in (each.title, old, new, each.step, each.why))
        table.add_row(*texts, style=_SUSPICION_STYLES.get(each.why))
    return table


@dataclass(frozen=True)
class _FittedGrid:
    """A grid that turns, or breaks into several tables, until it fits the terminal."""

    grid: Grid

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        upright = _slices(self.grid, options.max_width)
        turned = _slices(self.grid.turned(), options.max_width)
        for position, grid in enumerate(turned if len(turned) < len(upright) else upright):
            if position:
                yield Text()
            yield _table(grid)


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


def _empty_table(headings: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(Text(one_line(heading)), overflow="fold")
    return table


def _table(grid: Grid) -> Table:
    table = _empty_table(("", *grid.columns))
    for row in grid.rows:
        cells = (grid.at(row, column) for column in grid.columns)
        labels = (Text(label(cell), _style(cell)) if cell else Text("-", "dim") for cell in cells)
        table.add_row(Text(one_line(row), "bold"), *labels)
    return table


def _style(cell: CellResult) -> str:
    if cell.contradicts:
        return "bold red"
    colour = "yellow" if is_known_failure(cell) else _STYLES.get(cell.status, "yellow")
    return f"bold {colour}" if cell.untested else colour


def _listed(title: str, cells: Sequence[CellResult]) -> list[RenderableType]:
    """Each reason once, under the cells that share it."""
    by_reason: dict[str, dict[str, list[str]]] = {}
    for cell in cells:
        scenarios = by_reason.setdefault(one_line(cell.reason), {})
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
    for position, cell in enumerate(surprises(results)):
        title = one_line(f"{cell.scenario} in {place(cell)}: {headline(cell)}")
        lines: list[RenderableType] = [Text(title, _style(cell))]
        if cell.reason:
            lines.append(_indented(safe(cell.reason), 2))
        if position < MAX_EXCERPTS:
            lines += [_unbroken(f"  | {line}", "dim") for line in cell.excerpt.splitlines()]
        if cell.log:
            lines.append(_unbroken(f"  log:   {folder / cell.log}"))
        if cell.image:
            lines.append(_unbroken(f"  shell: {shell_command(cell, results)}"))
        yield lines


def _indented(text: str, indent: int, style: str = "") -> RenderableType:
    return Padding(Text(text, style), (0, 0, 0, indent), expand=False)


def _unbroken(text: str, style: str = "") -> Text:
    """A line left for the terminal to wrap, so that it can be copied whole."""
    return Text(safe(text), style, no_wrap=True, overflow="ignore")
