"""Which cell each cell is best compared with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from harness.report.difference import Difference, Setup, differences
from harness.results import CellResult, EnvironmentRecord, Results, ScenarioRecord


@dataclass(frozen=True)
class Finding:
    """A cell, and the one to compare it with."""

    cell: CellResult
    environment: EnvironmentRecord
    scenario: ScenarioRecord
    reference: "Finding | None" = None

    @property
    def is_baseline(self) -> bool:
        return self.cell.environment == self.scenario.baseline

    @cached_property
    def setup(self) -> Setup:
        return Setup.of_cell(self.cell, self.environment)

    def differences(self) -> list[Difference]:
        if self.reference is None:
            return []
        return differences(self.reference.setup, self.setup, self.cell.excerpt)


def findings_by_scenario(results: Results) -> dict[str, list[Finding]]:
    scenarios: dict[str, list[Finding]] = {}
    no_environment, no_scenario = EnvironmentRecord(), ScenarioRecord()
    for cell in results.cells:
        environment = results.environments.get(cell.environment, no_environment)
        scenario = results.scenarios.get(cell.scenario, no_scenario)
        scenarios.setdefault(cell.scenario, []).append(Finding(cell, environment, scenario))
    return {name: list(_with_references(findings)) for name, findings in scenarios.items()}


def _with_references(findings: Sequence[Finding]) -> Iterator[Finding]:
    """A cell that did not pass gets the nearest that did. Any other gets the baseline."""
    baselines = {each.cell.device: each for each in findings if each.is_baseline and _built(each)}
    passes = {at: each for at, each in enumerate(findings) if each.cell.status == "pass"}
    passes = {at: each for at, each in passes.items() if _built(each)}
    for position, finding in enumerate(findings):
        baseline = baselines.get(finding.cell.device) or next(iter(baselines.values()), None)
        if finding.cell.status == "pass" or not passes:
            reference = baseline
        else:
            reference = _nearest(finding, position, passes)
        if reference and reference is not finding and _built(finding):
            yield replace(finding, reference=reference)
        else:
            yield finding


def _nearest(finding: Finding, position: int, passes: dict[int, Finding]) -> Finding:
    """The one with the fewest differences; of equals, the baseline, the last before, the next."""

    def remoteness(at: int) -> tuple[int, bool, bool, int]:
        distance = finding.setup.distance(passes[at].setup)
        return distance, not passes[at].is_baseline, at > position, abs(at - position)

    return passes[min(passes, key=remoteness)]


def _built(finding: Finding) -> bool:
    """An image that was never built has no packages, which must not read as all removed."""
    return bool(finding.cell.image or finding.cell.packages)
