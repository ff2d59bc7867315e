"""Running an experiment as often as its verdict needs, and storing every run."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace

from harness.cuda.gpus import Gpu
from harness.events import Listener, activity
from harness.image.model import Build
from harness.network import HostNetwork
from harness.pipeline.devices import Devices
from harness.pipeline.experiment import Experiment, Trial
from harness.pipeline.scheduler import Scheduler
from harness.run.attachments import check_data_unchanged
from harness.run.job import Job, scenario_digest
from harness.run.observation import Observation
from harness.run.runner import observe
from harness.run.store import Fingerprint, RunStore, Series
from harness.runtime.protocol import Runtime
from harness.stored import digest
from harness.verdict.judge import wants_more
from harness.verdict.ratio import baseline_goes_first

Runs = list[Observation]


@dataclass(frozen=True)
class Sampler:
    runtime: Runtime
    network: HostNetwork
    store: RunStore
    scheduler: Scheduler
    devices: Devices
    listener: Listener

    def sample(
        self,
        experiment: Experiment,
        build: Build,
        baseline: Trial | None,
        input_run: Observation | None,
    ) -> tuple[Runs, Runs]:
        """Return enough runs for a verdict, and the baseline's runs to compare them with.

        A timed scenario alternates its runs with new ones of the baseline, so that load affects
        both alike. Any other is compared with the runs that the baseline has made already.
        """
        scenario = experiment.scenario
        fingerprint = self._fingerprint(experiment, build)
        partner = partner_fingerprint = None
        if scenario.is_timed and experiment.baseline and baseline and baseline.build:
            partner = (experiment.baseline, baseline.build)
            partner_fingerprint = asdict(self._fingerprint(*partner))
        context = digest(
            asdict(fingerprint), partner_fingerprint, bool(baseline), input_run and input_run.id
        )

        runs: Runs = []
        baseline_runs: Runs = []
        if experiment.resume:
            runs, baseline_runs = self.store.latest_series(fingerprint.folder, context)
        if baseline and not partner:
            baseline_runs = list(baseline.observations)

        series_id = self.store.new_id(fingerprint.folder)
        with self.scheduler.exclusive() if scenario.runs_alone else nullcontext():
            while wants_more(scenario, experiment.expected, runs, baseline_runs):
                baseline_first = baseline_goes_first(len(runs))
                if partner and baseline_first:
                    baseline_runs.append(self._run_once(*partner, input_run))
                runs.append(self._run_once(experiment, build, input_run))
                if partner and not baseline_first:
                    baseline_runs.append(self._run_once(*partner, input_run))
                self.store.add_series(series_id, Series.of(context, runs, baseline_runs))
        return runs, baseline_runs

    @contextmanager
    def job(
        self, experiment: Experiment, build: Build, input_run: Observation | None
    ) -> Iterator[Job]:
        """Yield the job for one run, and hold its GPUs meanwhile."""
        scenario = experiment.scenario
        job = Job(scenario, build.image, self.store.output(input_run) if input_run else None)
        if experiment.device == "cpu":
            yield job
            return
        with self.scheduler.gpus(self._usable_gpus(experiment, build), scenario.gpus or 1) as gpus:
            yield replace(job, gpus=tuple(gpus), driver=self.devices.host.driver)

    def _fingerprint(self, experiment: Experiment, build: Build) -> Fingerprint:
        on_gpu = experiment.device == "gpu"
        gpus = self._usable_gpus(experiment, build) if on_gpu else []
        return Fingerprint(
            runtime=self.runtime.name,
            image=build.image.id,
            scenario=scenario_digest(experiment.scenario),
            device=experiment.device,
            gpus=tuple(sorted({gpu.name for gpu in gpus})),
            driver=self.devices.host.driver if on_gpu else None,
        )

    def _usable_gpus(self, experiment: Experiment, build: Build) -> list[Gpu]:
        count = experiment.scenario.gpus or 1
        gpus = self.devices.compatible_gpus(build.lock, count)
        # Both sides of a ratio must run on the same GPUs.
        return gpus[:count] if experiment.scenario.is_timed else gpus

    def _run_once(
        self, experiment: Experiment, build: Build, input_run: Observation | None
    ) -> Observation:
        architecture = build.lock.platform.split("/")[1]
        emulated = architecture != self.runtime.connect().architecture
        with (
            self.scheduler.shared(),
            self.job(experiment, build, input_run) as job,
            self.scheduler.cell(experiment.scenario.memory),
            activity(self.listener, str(experiment.cell), "running"),
        ):
            run_id = self.store.new_id(self._fingerprint(experiment, build).folder)
            folder = self.store.path / run_id
            seen = observe(self.runtime.start, self.network, job, folder, emulated=emulated)
        check_data_unchanged(experiment.scenario)
        input_id = input_run.id if input_run else None
        observation = seen.model_copy(update={"id": run_id, "input": input_id})
        self.store.add(observation)
        return observation
