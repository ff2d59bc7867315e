"""Running a cell as often as its verdict needs, and keeping every run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from harness.engine.client import Engine
from harness.events import Listener, activity
from harness.image.builder import Build
from harness.matrix.model import Cell, Scenario
from harness.network import HostNetwork
from harness.pipeline.devices import Devices
from harness.pipeline.trial import Trial, conclude
from harness.results import Device
from harness.run.job import Job, scenario_digest
from harness.run.observation import GpuRecord, Observation
from harness.run.runner import observe
from harness.run.scheduler import Scheduler
from harness.run.store import STORE_VERSION, Series, Store
from harness.stored import digest
from harness.verdict.judge import wants_more
from harness.verdict.ratio import baseline_goes_first


@dataclass(frozen=True)
class Sampler:
    engine: Engine
    network: HostNetwork
    store: Store
    scheduler: Scheduler
    devices: Devices
    listener: Listener

    def fingerprint(self, scenario: Scenario, build: Build, device: Device | None = None) -> str:
        device = device or self.devices.device_of(build.environment)
        return digest(STORE_VERSION, build.image.id, scenario_digest(scenario), device)[:24]

    def sample(
        self,
        scenario: Scenario,
        build: Build,
        *,
        partner: Build | None = None,
        baseline_runs: Sequence[Observation] = (),
        input: Observation | None = None,
        reuse: bool = False,
    ) -> Trial:
        """A `partner` is run afresh, turn and turn about; `baseline_runs` are taken as given."""
        fingerprint = self.fingerprint(scenario, build)
        partner_fingerprint = self.fingerprint(scenario, partner) if partner else ""
        context = digest(partner_fingerprint, bool(baseline_runs), input and input.id)
        runs, paired = self._stored(fingerprint, context) if reuse else ([], [])
        theirs = paired if partner else list(baseline_runs)
        expected = scenario.expected(build.environment.name)
        series_id = self.store.new_id(fingerprint)
        with self.scheduler.alone() if scenario.runs_alone else nullcontext():
            while wants_more(scenario, expected, runs, theirs):
                turns = [(build, fingerprint, runs)]
                if partner:
                    place = 0 if baseline_goes_first(len(runs)) else 1
                    turns.insert(place, (partner, partner_fingerprint, theirs))
                for side, side_fingerprint, observations in turns:
                    observations.append(self._observe(scenario, side, side_fingerprint, input))
                ids = (tuple(run.id for run in side) for side in (runs, theirs))
                series = Series(context=context, runs=next(ids), baseline_runs=next(ids))
                self.store.add_series(series_id, series)
        return conclude(scenario, build, self.devices.device_of(build.environment), runs, theirs)

    def _stored(
        self, fingerprint: str, context: str
    ) -> tuple[list[Observation], list[Observation]]:
        """The newest series to go on from, unless the host spoilt a run of it."""
        for its_context, runs, baseline_runs in reversed(self.store.series(fingerprint)):
            if its_context == context:
                is_sound = all(run.ending != "fault" for run in (*runs, *baseline_runs))
                return (runs, baseline_runs) if is_sound else ([], [])
        return [], []

    def _observe(
        self, scenario: Scenario, build: Build, fingerprint: str, input: Observation | None
    ) -> Observation:
        job = Job(scenario, build.image.id, self.store.output(input) if input else None)
        emulated = build.lock.platform.split("/")[1] != self.engine.facts.architecture
        cell = Cell(scenario.name, build.environment.name)
        with (
            self.scheduler.beside_others(),
            self.on_cards(job, build) as (job, gpu),
            self.scheduler.cell(scenario.memory),
            activity(self.listener, str(cell), "running"),
        ):
            id_ = self.store.new_id(fingerprint)
            folder = self.store.path / id_
            seen = observe(self.engine, self.network, job, folder, emulated=emulated, gpu=gpu)
        observation = seen.model_copy(update={"id": id_, "input": input.id if input else None})
        self.store.add(observation)
        return observation

    @contextmanager
    def on_cards(self, job: Job, build: Build) -> Iterator[tuple[Job, GpuRecord | None]]:
        if self.devices.device_of(build.environment) == "cpu":
            yield job, None
            return
        count, host = max(1, job.scenario.gpus), self.devices.host
        candidates = self.devices.fitting_cards(build.lock, count)
        if job.scenario.is_timed:  # both sides of a ratio must meet the same cards
            candidates = candidates[:count]
        with self.scheduler.cards(candidates, count) as cards:
            record = GpuRecord(cards=tuple(map(str, cards)), driver=host.driver or "unknown")
            yield replace(job, gpus=host.request(cards)), record
