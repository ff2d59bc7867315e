"""The part of a matrix that a command line asks for."""

from collections.abc import Iterable, Iterator, Sequence

from harness.errors import UsageError
from harness.matrix.model import Cell, Environment, Matrix
from harness.matrix.names import Names
from harness.matrix.problems import listed, quoted


def select_environments(matrix: Matrix, globs: Sequence[str] | None) -> tuple[Environment, ...]:
    """In the matrix's order. No globs means all; a glob that matches nothing is an error."""
    names = _select("environment", matrix.environments, globs)
    return tuple(matrix.environments[name] for name in names)


def select_cells(
    matrix: Matrix, scenarios: Sequence[str] | None, environment_globs: Sequence[str] | None
) -> tuple[Cell, ...]:
    """The cells asked for, with the baselines and inputs that they need, in the matrix's order."""
    names = _select("scenario", matrix.scenarios, scenarios)
    environments = set(_select("environment", matrix.environments, environment_globs))
    asked = [cell for cell in _cells(matrix, names) if cell.environment in environments]
    if names and not asked:
        theirs = dict.fromkeys(cell.environment for cell in _cells(matrix, names))
        raise UsageError(
            f"None of these scenarios runs in the chosen environments: {listed(names)}.",
            f"They run in: {listed(theirs)}.",
        )
    wanted = _with_needs(matrix, asked)
    return tuple(cell for cell in _cells(matrix, matrix.scenarios) if cell in wanted)


def _select(kind: str, known: Iterable[str], globs: Sequence[str] | None) -> tuple[str, ...]:
    if not globs:
        return tuple(known)
    names = Names(known)
    globs = [glob.strip() for text in globs for glob in text.split(",")]
    for glob in globs:
        if not names.matching(glob):
            raise UsageError(f"No {kind} matches {quoted(glob)}.", names.remedy(glob))
    return names.in_order(name for glob in globs for name in names.matching(glob))


def _cells(matrix: Matrix, scenarios: Iterable[str]) -> Iterator[Cell]:
    for name in scenarios:
        for environment in matrix.scenarios[name].environments:
            yield Cell(name, environment)


def _with_needs(matrix: Matrix, cells: Iterable[Cell]) -> set[Cell]:
    wanted: set[Cell] = set()
    waiting = list(cells)
    while waiting:
        if (cell := waiting.pop()) in wanted:
            continue
        wanted.add(cell)
        scenario = matrix.scenarios[cell.scenario]
        if scenario.baseline and scenario.needs_baseline:
            waiting.append(Cell(cell.scenario, scenario.baseline))
        if scenario.input:
            waiting.append(scenario.input)
    return wanted
