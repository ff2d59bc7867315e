"""The scenarios that a pin speaks of."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from harness.matrix.model import Cell, Environment, Matrix, Scenario
from harness.matrix.select import select_cells
from harness.results import CellResult, Results
from harness.run.attachments import attachments_digest
from harness.stored import digest

_DIGEST_VERSION = 2
"""Keeps a new pin from matching version 1's digest, which misses links and empty folders."""


def covering(matrix: Matrix, environment: str) -> list[str]:
    return [name for name, each in matrix.scenarios.items() if environment in each.environments]


def portable_digest(matrix: Matrix, scenario: Scenario) -> str:
    """Of what it runs and how that is judged. Every checkout gives the same, wherever it lies."""
    code = (scenario.command, attachments_digest(scenario), dict(scenario.env))
    limits = (scenario.timeout, scenario.memory, scenario.network, scenario.gpus, scenario.repeat)
    rules = {rule.name: asdict(rule) for rule in scenario.metrics}
    baseline = scenario.baseline if scenario.needs_baseline else None
    given = scenario.input and (
        scenario.input.environment,
        portable_digest(matrix, matrix.scenarios[scenario.input.scenario]),
    )
    return digest(_DIGEST_VERSION, code, limits, scenario.symptom, rules, baseline, given)


def focus(
    matrix: Matrix, environment: Environment, names: Sequence[str]
) -> tuple[Matrix, tuple[Cell, ...]]:
    """The matrix and the cells that try these scenarios there, baselines and inputs included."""
    required = {name: _required(matrix.scenarios[name], environment.name) for name in names}
    focused = replace(
        matrix,
        environments={**matrix.environments, environment.name: environment},
        scenarios={**matrix.scenarios, **required},
    )
    return focused, select_cells(focused, names, [environment.name])


def own_cells(results: Results, environment: str, names: Sequence[str]) -> dict[str, CellResult]:
    own = (cell for cell in results.cells if cell.environment == environment)
    return {cell.scenario: cell for cell in own if cell.scenario in names}


def passed_tests(cell: CellResult) -> int:
    return sum(test.status == "pass" for test in cell.tests)


def _required(scenario: Scenario, environment: str) -> Scenario:
    """For a pin nothing but `pass` will do, whatever the matrix expects."""
    environments = tuple(dict.fromkeys((*scenario.environments, environment)))
    return replace(
        scenario, environments=environments, expect={**scenario.expect, environment: "pass"}
    )
