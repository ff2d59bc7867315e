"""Which cell each cell is best compared with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.report.difference import Difference, Setup, differences
from harness.results import CellResult, EnvironmentRecord, Results, ScenarioRecord


@dataclass(frozen=True)
class Finding:
    """A cell, and the one to hold it against: its baseline, or else the nearest that passed."""

    cell: CellResult
    environment: EnvironmentRecord
    scenario: ScenarioRecord
    reference: "Finding | None" = None

    @property
    def is_baseline(self) -> bool:
        return self.cell.environment == self.scenario.baseline

    def differences(self) -> list[Difference]:
        if self.reference is None:
            return []
        before = Setup.of_cell(self.reference.cell, self.reference.environment)
        return differences(before, Setup.of_cell(self.cell, self.environment), self.cell.excerpt)


def findings_by_scenario(results: Results) -> dict[str, list[Finding]]:
    scenarios: dict[str, list[Finding]] = {}
    no_environment, no_scenario = EnvironmentRecord(), ScenarioRecord()
    for cell in results.cells:
        environment = results.environments.get(cell.environment, no_environment)
        scenario = results.scenarios.get(cell.scenario, no_scenario)
        scenarios.setdefault(cell.scenario, []).append(Finding(cell, environment, scenario))
    return {name: list(_with_references(findings)) for name, findings in scenarios.items()}


def _with_references(findings: Sequence[Finding]) -> Iterator[Finding]:
    baselines = {each.cell.device: each for each in findings if each.is_baseline and _built(each)}
    passed = next((each for each in findings if each.cell.status == "pass"), None)
    for finding in findings:
        if finding.cell.status == "pass":
            passed = finding
        baseline = baselines.get(finding.cell.device) or next(iter(baselines.values()), None)
        reference = baseline or passed
        if reference and reference is not finding and _built(finding) and _built(reference):
            yield Finding(finding.cell, finding.environment, finding.scenario, reference)
        else:
            yield finding


def _built(finding: Finding) -> bool:
    """An image that was never built has no packages, which must not read as all removed."""
    return bool(finding.cell.image or finding.cell.packages)
