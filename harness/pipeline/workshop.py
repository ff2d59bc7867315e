"""The pipeline's steps, one method each, sharing one engine, one store and one scheduler."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from harness.cuda.gpus import GpuHost, find_gpus
from harness.engine.client import Engine
from harness.engine.container import abandoned_containers
from harness.errors import HarnessError
from harness.events import Event, Listener, activity, ignore
from harness.image.builder import Build, Builder
from harness.image.render import render_dockerfile
from harness.lock.locker import Locker
from harness.lock.lockfile import LockFolder, locks_to_share_with, today, why_stale, with_settings
from harness.lock.model import Lock
from harness.matrix.model import Environment, Matrix, Scenario
from harness.network import HostNetwork
from harness.pipeline.devices import Devices
from harness.pipeline.options import Options
from harness.pipeline.sampler import Sampler
from harness.pipeline.trial import Trial, conclude
from harness.results import Device
from harness.run import legacy
from harness.run.attachments import check_attachments
from harness.run.observation import Observation
from harness.run.scheduler import Scheduler, jobs_that_fit
from harness.run.store import STATE_FOLDER, Store
from harness.text import counted


def images_folder(matrix: Matrix) -> Path:
    """A try with no matrix file leaves nothing to commit."""
    return matrix.root / "images" if matrix.path else matrix.root / STATE_FOLDER / "images"


class Workshop:
    """Use it in a `with` block, which removes its containers however it ends."""

    def __init__(
        self,
        root: Path,
        options: Options | None = None,
        listener: Listener = ignore,
        *,
        images: Path | None = None,
        siblings: Iterable[Environment] = (),
    ) -> None:
        self.options = options or Options()
        self.listener = listener
        self.engine = Engine()
        self.network = HostNetwork.detect()
        self.store = Store(root)
        self.builder = Builder(self.engine, self.network, listener)
        self.devices = Devices(self.options, self._find_gpus, listener)
        self._images = images or root / "images"
        self._siblings = tuple(siblings)
        self._locker = Locker(self.engine, self.network, self.builder.interpreter_image)
        self.index = self._locker.index
        self._starting = threading.Lock()
        self._sampler: Sampler | None = None
        self._judged_alone: dict[tuple[str, ...], Trial] = {}

    @classmethod
    def of(
        cls, matrix: Matrix, options: Options | None = None, listener: Listener = ignore
    ) -> Self:
        images, siblings = images_folder(matrix), matrix.environments.values()
        return cls(matrix.root, options, listener, images=images, siblings=siblings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.close()

    @property
    def sampler(self) -> Sampler:
        return self._sampler or self.connect()

    def connect(self) -> Sampler:
        """Reach the engine and reap what killed runs left on it. Any step does so when it must."""
        with self._starting:
            if self._sampler is None:
                facts = self.engine.facts
                for container in abandoned_containers(self.engine):
                    self.engine.remove_container(container)
                jobs = self.options.jobs or jobs_that_fit(facts.cores, facts.memory)
                scheduler = Scheduler(jobs, facts.memory, self.engine.containers.check)
                self._sampler = Sampler(
                    self.engine, self.network, self.store, scheduler, self.devices, self.listener
                )
            return self._sampler

    def lane_width(self, lane: str) -> int:
        """Locks and builds mostly wait, for the network or for a layer, so they go wider."""
        jobs = self.sampler.scheduler.jobs
        return {"timed": 1, "run": jobs}.get(lane, min(2 * jobs, 8))

    def lock(self, environment: Environment, prefer: Lock | None = None) -> Lock:
        """Resolve it afresh, keeping the versions of `prefer` where possible. Writes nothing."""
        _refuse_gaps(environment.gaps)
        wants_newest = self.options.upgrade or environment.as_of == "today"
        with self._working_on(environment, "locking"):
            return self._locker.lock(environment, prefer, () if wants_newest else self._saved_locks)

    def current_lock(self, environment: Environment) -> Lock:
        """The lock in `images/`, or a fresh one if that is missing or stale. Writes nothing."""
        lock = None if self.options.upgrade else LockFolder(self._images, environment).read()
        if lock is None or (environment.as_of == "today" and lock.as_of != today()):
            return self._announced(environment, self.lock(environment))
        reason = why_stale(lock, environment)
        if reason is None:
            return with_settings(lock, environment)
        self.listener(Event("note", environment.name, f"locking again: {reason}"))
        # With a date, the date decides. Without one, an edit should move as little as it can.
        prefer = lock if environment.as_of is None else None
        return self._announced(environment, self.lock(environment, prefer))

    def saved_lock(self, environment: Environment) -> Lock:
        """The current lock, written to `images/` with its Dockerfile."""
        lock = self.current_lock(environment)
        LockFolder(self._images, environment).save(lock, render_dockerfile(environment, lock))
        return lock

    def build(self, environment: Environment, lock: Lock) -> Build:
        with self.sampler.scheduler.beside_others():
            return self.builder.build(environment, lock)

    def adopt(self, environment: Environment, lock: Lock, image_id: str) -> Build:
        return self.builder.adopt(environment, lock, image_id)

    def check(self, scenario: Scenario, environment: Environment) -> None:
        """Raise what would keep this cell from running, as far as is known before a build."""
        _refuse_gaps((*environment.gaps, *scenario.gaps))
        self.devices.check(scenario, environment)
        check_attachments(scenario)

    def judge(
        self,
        scenario: Scenario,
        build: Build,
        baseline: Build | None = None,
        input: Observation | None = None,
        reuse: bool = False,
    ) -> Trial:
        """Run the cell until it has a verdict. With `reuse`, go on from its stored runs."""
        self.check(scenario, build.environment)
        sample = partial(self.sampler.sample, scenario, input=input, reuse=reuse)
        if baseline is None or not scenario.needs_baseline:
            trial = self._judged_alone[self._key(scenario, build, input)] = sample(build)
            return trial
        self.check(scenario, baseline.environment)
        if scenario.is_timed:
            return sample(build, partner=baseline)
        known = self._judged_alone.get(self._key(scenario, baseline, input))
        theirs = known or self.judge(scenario, baseline, input=input, reuse=reuse)
        return sample(build, baseline_runs=theirs.observations)

    def observations(
        self, scenario: Scenario, build: Build, device: Device | None = None
    ) -> list[Observation]:
        """Every stored run of this very image and scenario, oldest first."""
        fingerprints = self._fingerprints(scenario, build, device)
        return [run for each in fingerprints for run in self.store.observations(each)]

    def trials(self, scenario: Scenario, build: Build, device: Device | None = None) -> list[Trial]:
        """Every stored series of this very image and scenario, judged by today's rules."""
        device = device or self.devices.device_of(build.environment)
        fingerprints = self._fingerprints(scenario, build, device)
        stored = [series for each in fingerprints for series in self.store.series(each)]
        return [conclude(scenario, build, device, runs, theirs) for _, runs, theirs in stored]

    def _fingerprints(self, scenario: Scenario, build: Build, device: Device | None) -> list[str]:
        """Where an earlier release stored these runs, and where this one does."""
        device = device or self.devices.device_of(build.environment)
        earlier = legacy.run_fingerprint(scenario, build.image.id, device)
        return [earlier, self.sampler.fingerprint(scenario, build, device)]

    @cached_property
    def _saved_locks(self) -> list[Lock]:
        return locks_to_share_with(self._images, self._siblings)

    @contextmanager
    def _working_on(self, environment: Environment, doing: str) -> Iterator[None]:
        with (
            self.sampler.scheduler.beside_others(),
            activity(self.listener, environment.name, doing),
        ):
            yield

    def _announced(self, environment: Environment, lock: Lock) -> Lock:
        count = counted(len(lock.packages), "package")
        summary = f"locked {count} on Python {lock.python}, as of {lock.as_of}"
        self.listener(Event("note", environment.name, summary))
        for warning in lock.warnings:
            self.listener(Event("warning", environment.name, warning))
        return lock

    def _key(self, scenario: Scenario, build: Build, input: Observation | None) -> tuple[str, ...]:
        # With the scenario's name, so that a twin of it never stands in as its baseline.
        return scenario.name, self.sampler.fingerprint(scenario, build), input.id if input else ""

    def _find_gpus(self) -> GpuHost:
        return find_gpus(self.engine, self.builder.bases.find().id, self.options.gpus)


def _refuse_gaps(gaps: tuple[str, ...]) -> None:
    if gaps:
        raise HarnessError(" ".join(gaps), "Fill that in, and run again.")
