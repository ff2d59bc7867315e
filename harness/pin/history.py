"""Stored runs that speak against an image, however well it does today."""

from collections.abc import Iterator
from typing import get_args

from harness.image.builder import Build
from harness.matrix.model import Environment, Matrix, Scenario
from harness.pipeline import Workshop
from harness.pipeline.trial import Trial, conclude
from harness.results import Device
from harness.run.observation import Observation


def built(shop: Workshop, environment: Environment) -> Build:
    """A look-up, once the pipeline has run there."""
    return shop.build(environment, shop.saved_lock(environment))


def contrary_trial(
    shop: Workshop, matrix: Matrix, scenario: Scenario, build: Build
) -> Trial | None:
    """One in which it failed or crashed, on either device. The host's faults do not count."""
    for device in get_args(Device):
        for trial in _trials(shop, matrix, scenario, build, device):
            result = trial.result
            if result.status in ("fail", "flaky") or (result.cause and not result.host_fault):
                return trial
    return None


def _trials(
    shop: Workshop, matrix: Matrix, scenario: Scenario, build: Build, device: Device
) -> Iterator[Trial]:
    """Those made with today's input and baseline. Any other was a different experiment."""
    inputs: set[str | None] = {None}
    if source := scenario.input:
        producer = matrix.scenarios[source.scenario]
        inputs |= _run_ids(shop, producer, built(shop, matrix.environments[source.environment]))

    def is_current(run: Observation) -> bool:
        return run.input in inputs

    # Singly, because its runs as another cell's baseline are in no series of its own.
    for run in filter(is_current, shop.observations(scenario, build, device)):
        yield conclude(scenario, build, device, [run], [])
    if scenario.needs_baseline and scenario.baseline:
        theirs = _run_ids(shop, scenario, built(shop, matrix.environments[scenario.baseline]))
        for trial in shop.trials(scenario, build, device):
            same_baseline = all(run.id in theirs for run in trial.baseline_observations)
            if same_baseline and all(map(is_current, trial.observations)):
                yield trial


def _run_ids(shop: Workshop, scenario: Scenario, build: Build) -> set[str]:
    devices = get_args(Device)
    return {run.id for device in devices for run in shop.observations(scenario, build, device)}
