"""A cell's result, with the runs that it rests on."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.image.builder import Build
from harness.matrix.model import Expectation, Scenario
from harness.report.excerpt import log_excerpt
from harness.results import CellResult, Device
from harness.run.observation import Observation
from harness.verdict.judge import judge
from harness.verdict.model import Status


@dataclass(frozen=True)
class Trial:
    result: CellResult
    observations: tuple[Observation, ...] = ()
    baseline_observations: tuple[Observation, ...] = ()
    telling_index: int = -1

    @property
    def telling(self) -> Observation | None:
        """The run whose log and output stand for the cell."""
        return self.observations[self.telling_index] if self.observations else None


def conclude(
    scenario: Scenario,
    build: Build,
    device: Device,
    runs: Sequence[Observation],
    baseline_runs: Sequence[Observation],
) -> Trial:
    expected = scenario.expected(build.environment.name)
    verdict = judge(scenario, expected, runs, baseline_runs)
    index = _telling_index(scenario, expected, verdict.status, runs, baseline_runs)
    telling = runs[index] if runs else None
    is_spoilt = any(run.ending == "fault" or run.emulated for run in (*runs, *baseline_runs))
    result = CellResult(
        **dict(verdict),
        scenario=scenario.name,
        environment=build.environment.name,
        device=device,
        expected=expected,
        image=build.image.id,
        packages=build.image.packages,
        excerpt=log_excerpt(telling.tail, telling.symptom) if telling else "",
        runs=len(runs),
        gpu=telling.gpu if telling else None,
        host_fault=is_spoilt and verdict.status in ("error", "inconclusive"),
    )
    return Trial(result, tuple(runs), tuple(baseline_runs), index)


def _telling_index(
    scenario: Scenario,
    expected: Expectation,
    status: Status,
    runs: Sequence[Observation],
    baseline_runs: Sequence[Observation],
) -> int:
    """The first run that went wrong as the cell did, or else the last."""
    if status in ("fail", "flaky", "error"):
        wanted = "error" if status == "error" else "fail"
        for index, run in enumerate(runs):
            partner = baseline_runs[index : index + 1] or baseline_runs[-1:]
            if judge(scenario, expected, [run], partner).status == wanted:
                return index
    return -1
