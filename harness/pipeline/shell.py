"""A terminal in a container that is set up as a cell's would be."""

from dataclasses import replace

from harness.engine.container import created
from harness.image.builder import Build
from harness.matrix.model import Matrix, Scenario
from harness.pipeline.workshop import Workshop
from harness.run.job import LAUNCHER, Job, container_spec
from harness.run.observation import Observation

_LIFETIME_SECONDS = 24 * 3600


def open_shell(shop: Workshop, scenario: Scenario, build: Build, input: Observation | None) -> int:
    job = Job(scenario, build.image.id, shop.store.output(input) if input else None)
    with shop.sampler.on_cards(job, build) as (job, _):
        spec = container_spec(job, shop.engine, shop.network)
        idle = replace(spec, command=["sleep", str(_LIFETIME_SECONDS)], lifetime=_LIFETIME_SECONDS)
        with created(shop.engine, idle) as container:
            container.start()
            return container.open_terminal([*LAUNCHER, "shell"])


def input_for(shop: Workshop, matrix: Matrix, scenario: Scenario) -> Observation | None:
    """The run whose output the scenario reads: a stored one, or else a fresh one."""
    if scenario.input is None:
        return None
    producer = matrix.scenarios[scenario.input.scenario]
    environment = matrix.environments[scenario.input.environment]
    build = shop.build(environment, shop.saved_lock(environment))
    return shop.judge(producer, build, input=input_for(shop, matrix, producer), reuse=True).telling
