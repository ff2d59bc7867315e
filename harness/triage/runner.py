"""Where triage meets the pipeline and the search. What is done here is not repeated on resuming."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from harness.bisect.bisect import SearchRequest, bisect
from harness.bisect.result import Answer
from harness.bisect.timelines import Environments
from harness.errors import BuildError, LockError, UsageError
from harness.events import Event
from harness.failure import LOG_LINE, Failure, SourceFilter
from harness.files import write_text
from harness.intake.output import in_both
from harness.intake.rules import Check
from harness.intake.yaml_edit import Keys, YamlEntry, add_entries
from harness.lock.model import Lock
from harness.matrix.load import FORMAT, parse_matrix
from harness.matrix.model import Environment, Matrix, Scenario
from harness.pipeline import Experiment, Pipeline, Trial
from harness.pipeline.experiment import DependencyFailed, Skipped
from harness.stored import digest
from harness.text import printable
from harness.triage.stacks import Stack
from harness.verdict.model import Status

SCRIPT = "repro.py"
SCENARIO = "repro"


@dataclass(frozen=True)
class Probe:
    """What a script did on one stack."""

    stack: Stack
    status: Status
    reason: str
    lock: Lock | None = None
    """None if the stack could not be installed."""
    failure: Failure | None = None
    symptom: str | None = None
    """The line in which the check's symptom showed."""
    is_clean: bool = False
    """Whether every run got to the script's end."""
    is_setup_fault: bool = False
    output: tuple[str, ...] = ()
    """The lines that every run printed."""
    seconds: float = 0.0
    """How long the slowest run took."""

    @property
    def timed_out(self) -> bool:
        return self.failure is not None and self.failure.kind == "timeout"

    def version(self, name: str) -> str | None:
        return self.stack.conda.get(name) or (self.lock.versions.get(name) if self.lock else None)

    def label(self, name: str | None = None) -> str:
        """Return such as `scipy 1.13.0`, for this package or else the stack's subject."""
        name = name or self.stack.subject
        if name == "python" and self.lock:
            return f"Python {self.lock.python}"
        return f"{name} {self.version(name) or self.stack.packages.get(name, '')}".strip(" *")


def matrix_text(
    check: Check, stacks: Mapping[str, Stack], baseline: str | None, more: Keys | None = None
) -> str:
    """Return a matrix file that runs the check on the stacks. `more` adds to the scenario."""
    environments = [YamlEntry(name, stack.as_keys()) for name, stack in stacks.items()]
    text = add_entries(f"version: {FORMAT}\n", ("environments",), environments)
    keys: Keys = {"script": SCRIPT, **check.rules.scenario_keys(baseline), **(more or {})}
    return add_entries(text, ("scenarios",), [YamlEntry(SCENARIO, keys)])


def script_text(check: Check) -> str:
    # Python 2 refuses other characters than ASCII unless the file names its encoding.
    return check.code if check.code.isascii() else f"# -*- coding: utf-8 -*-\n{check.code}"


class StackRunner:
    """Runs checks on stacks. A `HostError` says nothing about a stack, and is raised."""

    def __init__(self, pipeline: Pipeline, folder: Path) -> None:
        self._pipeline = pipeline
        self._folder = folder
        self._probes: dict[str, Probe] = {}

    def note(self, message: str) -> None:
        self._pipeline.listener(Event("note", "triage", message))

    def run(
        self, check: Check, stack: Stack, *, baseline: Stack | None = None, repeat: int = 1
    ) -> Probe:
        """Run the check. Without a `baseline`, the rules that need one are left out."""
        stacks = {each.name: each for each in (baseline, stack) if each}
        matrix = self._matrix(check, stacks, baseline.name if baseline else None)
        key = digest(check.code, repr(check.rules), list(stacks), repeat)
        if key not in self._probes:
            scenario = replace(matrix.scenarios[SCENARIO], repeat=repeat)
            # Only what an interrupted triage ran is reused: any older run may have been luck.
            is_done = self._folder / "done" / key
            self._probes[key] = probe = self._probe(matrix, scenario, stack, is_done.exists())
            write_text(is_done, "")
            self.note(f"{probe.label()}: {probe.reason or 'runs to its end'}")
        return replace(self._probes[key], stack=stack)

    def search(self, check: Check, good: Stack, bad: Stack, repo: str | None = None) -> Answer:
        """Return what is to blame between two stacks."""
        saved = self._folder / f"{digest(check.code, repr(check.rules), good.name, bad.name, repo)}"
        if saved.exists():
            return Answer.read(saved)
        matrix = self._matrix(check, {good.name: good, bad.name: bad}, good.name)
        ends = Environments(matrix.environments[good.name], matrix.environments[bad.name])
        request = SearchRequest(matrix.scenarios[SCENARIO], ends)
        answer = bisect(self._pipeline, matrix, replace(request, repo=repo) if repo else request)
        answer.write(saved)
        return answer

    def _matrix(self, check: Check, stacks: Mapping[str, Stack], baseline: str | None) -> Matrix:
        folder = self._folder / digest(check.code)[:12]
        if not (folder / SCRIPT).exists():
            write_text(folder / SCRIPT, script_text(check))
        expect = "timeout" if check.rules.hangs else "any"
        text = matrix_text(check, stacks, baseline, {"expect": expect})
        matrix = parse_matrix(text, folder / "matrix.yaml")
        # No such file is written, so messages must not point into it.
        environments = {name: _unplaced(each) for name, each in matrix.environments.items()}
        return replace(matrix, environments=environments)

    def _probe(self, matrix: Matrix, scenario: Scenario, stack: Stack, resume: bool) -> Probe:
        def experiment_in(name: str) -> Experiment:
            experiment = Experiment(
                scenario,
                matrix.environments[name],
                device_choice=self._pipeline.options.device,
                resume=resume,
                throwaway=True,
            )
            self._pipeline.check_experiment(experiment)
            return replace(experiment, lock=self._pipeline.locked(experiment))

        try:
            experiment = experiment_in(stack.name)
            if scenario.baseline:
                experiment = replace(experiment, baseline=experiment_in(scenario.baseline))
            trial = self._pipeline.evaluate(experiment)
        except (LockError, BuildError, Skipped, DependencyFailed) as error:
            return Probe(stack, "error", error.cause)
        trial.raise_if_host_spoilt("A stack", "Once that is fixed, the same command resumes.")
        runs, shown = trial.observations, trial.shown_run
        return Probe(
            stack,
            trial.result.status,
            trial.result.reason,
            experiment.lock,
            failure=shown.failure if shown else None,
            symptom=next((run.symptom for run in runs if run.symptom), None),
            is_clean=bool(runs) and all(run.exited_cleanly for run in runs),
            is_setup_fault=bool(shown and (shown.setup_fault or shown.fault)),
            output=self._steady_output(trial),
            seconds=max((run.metrics.get("wall_seconds", 0.0) for run in runs), default=0.0),
        )

    def _steady_output(self, trial: Trial) -> tuple[str, ...]:
        """Return the lines that all the runs printed, without those of loggers."""
        outputs = []
        for run in trial.observations:
            log = printable(self._pipeline.store.log(run).read_text("utf-8", "replace"))
            lines = [line.rstrip() for line in SourceFilter().without_source(log).splitlines()]
            outputs.append([x for x in lines if x and ("Warning: " in x or not LOG_LINE.match(x))])
        steady = outputs[0] if outputs else []
        for other in outputs[1:]:
            steady = in_both(steady, other)
        return tuple(steady)


def _unplaced(environment: Environment) -> Environment:
    return replace(
        environment,
        where=None,
        packages=tuple(replace(each, where=None) for each in environment.packages),
        overrides=tuple(replace(each, where=None) for each in environment.overrides),
    )


@contextmanager
def open_runner(pipeline: Pipeline, folder: Path, *, fresh: bool) -> Iterator[StackRunner]:
    """Yield a runner that keeps its state in `folder`, which is deleted unless the block raises."""
    guard = FileLock(f"{folder}.in-use", timeout=0)
    try:
        guard.acquire()
    except Timeout as error:
        cause = "This report is being triaged already."
        raise UsageError(cause, "Wait for that, or stop it.") from error
    try:
        runner = StackRunner(pipeline, folder)
        if fresh:
            shutil.rmtree(folder, ignore_errors=True)
        elif folder.exists():
            runner.note("resuming")
        yield runner
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        guard.release()
