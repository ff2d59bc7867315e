"""Running an experiment as often as its verdict needs, and storing every run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from harness.cuda.gpus import Gpu
from harness.errors import HostError
from harness.events import Listener, activity
from harness.image.model import Build
from harness.image.recipe import Recipe
from harness.matrix.model import Expectation, Scenario
from harness.network import HostNetwork
from harness.pipeline.devices import Devices
from harness.pipeline.experiment import Experiment, Trial
from harness.pipeline.scheduler import Scheduler
from harness.pipeline.tools import Tools
from harness.run.attachments import check_data_unchanged
from harness.run.job import Job, scenario_digest
from harness.run.observation import Observation
from harness.run.runner import observe
from harness.run.store import Fingerprint, Runs, RunStore, Series
from harness.runtime.protocol import Runtime
from harness.stored import digest
from harness.verdict.judge import wants_more
from harness.verdict.ratio import baseline_goes_first


def add_runs(
    scenario: Scenario,
    expected: Expectation,
    runs: Runs,
    baseline_runs: Runs,
    run: Callable[[], Observation],
    run_baseline: Callable[[], Observation] | None,
) -> Iterator[None]:
    """Append to the two lists until the judge has enough. Yields after each run or pair.

    With `run_baseline`, the two sides take turns, so that load affects both alike.
    """
    while wants_more(scenario, expected, runs, baseline_runs):
        if run_baseline is None:
            runs.append(run())
        elif baseline_goes_first(len(runs)):
            baseline_runs.append(run_baseline())
            runs.append(run())
        else:
            runs.append(run())
            baseline_runs.append(run_baseline())
        yield


@dataclass(frozen=True)
class Subject:
    """An experiment that is ready to run."""

    experiment: Experiment
    build: Build
    input_run: Observation | None
    gpus: tuple[Gpu, ...]
    """Those from which each run's GPUs are chosen. Empty for a run on the CPU."""
    tools: Recipe | None = None


@dataclass(frozen=True)
class Sampler:
    """Makes an experiment's runs, or takes them from the store."""

    runtime: Runtime
    network: HostNetwork
    store: RunStore
    scheduler: Scheduler
    devices: Devices
    listener: Listener
    tools: Tools

    def sample(
        self,
        experiment: Experiment,
        build: Build,
        baseline: Trial | None,
        input_run: Observation | None,
    ) -> tuple[Runs, Runs]:
        """Return enough runs for a verdict, and the baseline's runs to compare them with.

        A timed scenario is paired with new runs of the baseline, its partner. Any other is
        compared with the runs that the baseline has made already.
        """
        scenario = experiment.scenario
        subject, partner = self.subject(experiment, build, input_run), None
        if scenario.is_timed and experiment.baseline and baseline and baseline.build:
            partner = self.subject(experiment.baseline, baseline.build, input_run)
            subject, partner = _on_the_same_gpus(subject, partner)
        elif scenario.is_timed:
            subject = replace(subject, gpus=subject.gpus[: experiment.gpu_count])

        fingerprint = self._fingerprint(subject)
        context = digest(
            fingerprint.fields,
            self._fingerprint(partner).fields if partner else None,
            baseline is not None,
            input_run.id if input_run else None,
        )
        runs: Runs = []
        baseline_runs: Runs = []
        if experiment.resume:
            runs, baseline_runs = self.store.latest_series(fingerprint.folder, context)
        if baseline and not partner:
            baseline_runs = list(baseline.observations)

        run = partial(self._run_once, subject)
        run_baseline = partial(self._run_once, partner) if partner else None
        series_id = self.store.new_id(fingerprint.folder)
        with self.scheduler.exclusive() if scenario.runs_alone else nullcontext():
            expected = experiment.expected
            for _ in add_runs(scenario, expected, runs, baseline_runs, run, run_baseline):
                self.store.add_series(series_id, Series.of(context, runs, baseline_runs))
        return runs, baseline_runs

    def subject(
        self, experiment: Experiment, build: Build, input_run: Observation | None
    ) -> Subject:
        """Return the experiment with its tools and possible GPUs. Raise if there are too few."""
        gpus = []
        if experiment.device == "gpu":
            gpus = self.devices.compatible_gpus(build.lock, experiment.gpu_count)
        tools = self.tools.recipe(experiment, build.lock)
        return Subject(experiment, build, input_run, tuple(gpus), tools)

    @contextmanager
    def job(self, subject: Subject) -> Iterator[Job]:
        """Yield the job for one run, and hold its GPUs meanwhile."""
        given = self.store.output(subject.input_run) if subject.input_run else None
        job = Job(subject.experiment.scenario, subject.build.image, given, tools=subject.tools)
        if not subject.gpus:
            yield job
            return
        if stack := subject.build.lock.cuda:
            job = replace(job, omitted=stack.omit)
        with self.scheduler.gpus(subject.gpus, subject.experiment.gpu_count) as gpus:
            yield replace(job, gpus=tuple(gpus), driver=self.devices.host.driver)

    def _fingerprint(self, subject: Subject) -> Fingerprint:
        return Fingerprint(
            runtime=self.runtime.name,
            image=subject.build.image.id,
            scenario=scenario_digest(subject.experiment.scenario),
            device=subject.experiment.device,
            gpus=tuple(sorted({gpu.name for gpu in subject.gpus})),
            driver=self.devices.host.driver if subject.gpus else None,
            tools=subject.tools.steps[-1].digest if subject.tools else None,
        )

    def _run_once(self, subject: Subject) -> Observation:
        scenario = subject.experiment.scenario
        architecture = subject.build.lock.platform.split("/")[1]
        emulated = architecture != self.runtime.connect().architecture
        with (
            self.scheduler.shared(),
            self.job(subject) as job,
            self.scheduler.cell(scenario.memory),
            activity(self.listener, str(subject.experiment.cell), "running"),
        ):
            run_id = self.store.new_id(self._fingerprint(subject).folder)
            folder = self.store.path / run_id
            seen = observe(self.runtime.start, self.network, job, folder, emulated=emulated)
        check_data_unchanged(scenario)
        input_id = subject.input_run.id if subject.input_run else None
        observation = seen.model_copy(update={"id": run_id, "input": input_id, "folder": folder})
        self.store.add(observation)
        return observation


def _on_the_same_gpus(subject: Subject, partner: Subject) -> tuple[Subject, Subject]:
    """Fix the GPUs of both sides of a ratio, or it would compare the GPUs and not the software."""
    count = subject.experiment.gpu_count
    ours, theirs = subject.gpus, partner.gpus
    if ours and theirs:
        ours = theirs = tuple(gpu for gpu in ours if gpu in theirs)
        if len(ours) < count:
            names = f"{subject.experiment.environment.name} and its baseline"
            cause = f"{names} cannot run on the same GPUs, so their times cannot be compared."
            raise HostError(cause, "Choose a baseline whose CUDA supports the same GPUs.")
    return replace(subject, gpus=ours[:count]), replace(partner, gpus=theirs[:count])
