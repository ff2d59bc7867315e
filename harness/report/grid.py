"""Cells laid out as a few dense tables, where one table would be mostly blank."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from harness.results import CellResult

MIN_DENSITY = 0.6


@dataclass(frozen=True)
class Grid:
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Mapping[tuple[str, str], CellResult]
    """By row and column."""

    def at(self, row: str, column: str) -> CellResult | None:
        return self.cells.get((row, column))

    def turned(self) -> "Grid":
        cells = {(column, row): cell for (row, column), cell in self.cells.items()}
        return Grid(self.columns, self.rows, cells)

    def only(self, columns: Sequence[str]) -> "Grid":
        """These columns, and the rows that have a cell in one of them."""
        rows = [row for row in self.rows if any(self.at(row, column) for column in columns)]
        return Grid(rows, columns, self.cells)


def place_namer(cells: Sequence[CellResult]) -> Callable[[CellResult], str]:
    """Names a cell's environment, with the device wherever that ran on both kinds."""
    kinds = Counter(name for name, _ in {(cell.environment, cell.device) for cell in cells})

    def place(cell: CellResult) -> str:
        on_both = kinds[cell.environment] > 1
        return f"{cell.environment} on {cell.device}" if on_both else cell.environment

    return place


def grids(cells: Sequence[CellResult]) -> list[Grid]:
    """Scenarios by environments. Scenarios that mostly share environments share a grid."""
    place = place_namer(cells)
    scenarios: dict[str, dict[str, CellResult]] = {}
    for cell in cells:
        scenarios.setdefault(cell.scenario, {})[place(cell)] = cell
    groups: list[_Group] = []
    latest_with: dict[str, _Group] = {}
    for scenario, row in scenarios.items():
        neighbours = dict.fromkeys(latest_with[name] for name in row if name in latest_with)
        group = max(neighbours, key=lambda other: other.density_with(row), default=None)
        if group is None or group.density_with(row) < MIN_DENSITY:
            groups.append(group := _Group())
        group.add(scenario, row)
        latest_with.update(dict.fromkeys(row, group))
    return [Grid(group.rows, list(group.columns), group.cells) for group in groups]


@dataclass(eq=False)
class _Group:
    rows: list[str] = field(default_factory=list)
    columns: dict[str, None] = field(default_factory=dict)
    cells: dict[tuple[str, str], CellResult] = field(default_factory=dict)

    def density_with(self, row: Mapping[str, CellResult]) -> float:
        width = len(self.columns) + sum(name not in self.columns for name in row)
        return (len(self.cells) + len(row)) / (width * (len(self.rows) + 1))

    def add(self, scenario: str, row: Mapping[str, CellResult]) -> None:
        self.rows.append(scenario)
        self.columns.update(dict.fromkeys(row))
        self.cells.update({(scenario, name): cell for name, cell in row.items()})
