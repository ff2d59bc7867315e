"""A cell's result, with the runs that it rests on."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.image.builder import Build
from harness.matrix.model import Scenario
from harness.report.excerpt import telling_lines
from harness.results import CellResult, Device
from harness.run.observation import Observation
from harness.verdict.judge import judge


@dataclass(frozen=True)
class Trial:
    result: CellResult
    observations: tuple[Observation, ...] = ()
    baseline_observations: tuple[Observation, ...] = ()

    @property
    def telling(self) -> Observation | None:
        return _most_telling(self.observations)


def conclude(
    scenario: Scenario,
    build: Build,
    device: Device,
    runs: Sequence[Observation],
    baseline_runs: Sequence[Observation],
) -> Trial:
    expected = scenario.expected(build.environment.name)
    verdict = judge(scenario, expected, runs, baseline_runs)
    telling = _most_telling(runs)
    result = CellResult(
        **dict(verdict),
        scenario=scenario.name,
        environment=build.environment.name,
        device=device,
        expected=expected,
        image=build.image.id,
        packages=build.image.packages,
        excerpt=telling_lines(telling.tail, telling.symptom) if telling else "",
        runs=len(runs),
        gpu=telling.gpu if telling else None,
    )
    return Trial(result, tuple(runs), tuple(baseline_runs))


def _most_telling(runs: Sequence[Observation]) -> Observation | None:
    """The first run that went wrong, or else the last."""
    troubled = (run for run in runs if run.symptom is not None or not run.exited_cleanly)
    return next(troubled, runs[-1] if runs else None)
