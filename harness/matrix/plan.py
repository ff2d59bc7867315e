"""What a run would do, as far as the files tell: no engine and no network."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from harness.matrix.model import Cell, Environment, Expectation, Matrix


@dataclass(frozen=True)
class PlannedEnvironment:
    name: str
    python: str | None
    packages: tuple[str, ...]
    cuda: str | None
    cudnn: str | None


@dataclass(frozen=True)
class PlannedCell:
    scenario: str
    environment: str
    expected: Expectation


@dataclass(frozen=True)
class Plan:
    environments: tuple[PlannedEnvironment, ...]
    cells: tuple[PlannedCell, ...]
    gaps: tuple[str, ...]


def make_plan(matrix: Matrix, cells: Sequence[Cell], also: Sequence[Environment] = ()) -> Plan:
    """The cells and their environments, and `also` environments in which nothing runs."""
    names = {cell.environment for cell in cells} | {environment.name for environment in also}
    environments = [each for each in matrix.environments.values() if each.name in names]
    scenarios = {cell.scenario: matrix.scenarios[cell.scenario] for cell in cells}
    gaps = [gap for each in environments for gap in each.gaps]
    gaps += [gap for each in scenarios.values() for gap in each.gaps]
    return Plan(
        environments=tuple(_planned(matrix, environment) for environment in environments),
        cells=tuple(
            PlannedCell(c.scenario, c.environment, scenarios[c.scenario].expected(c.environment))
            for c in cells
        ),
        gaps=tuple(dict.fromkeys(gaps)),
    )


def _planned(matrix: Matrix, environment: Environment) -> PlannedEnvironment:
    return PlannedEnvironment(
        name=environment.name,
        python=environment.python or _locked_python(matrix, environment),
        packages=tuple(map(str, (*environment.packages, *environment.overrides))),
        cuda=environment.cuda,
        cudnn=environment.cudnn,
    )


def _locked_python(matrix: Matrix, environment: Environment) -> str | None:
    """Read as plain JSON: validating a lock is `lock --check`'s job, and slow to import."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        lock = matrix.root / "images" / environment.name / "lock.json"
        python = json.loads(lock.read_bytes())["python"]
        return python if isinstance(python, str) else None
    return None
