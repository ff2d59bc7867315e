"""Where an upgrade meets the pipeline: lifting an environment's pins, and testing its stacks."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from packaging.version import Version

from harness.difference import EnvironmentParts, differences
from harness.errors import BuildError, HarnessError, HostError, LockError
from harness.events import Event
from harness.lock.lockfile import allows, applicable, today
from harness.lock.model import Lock
from harness.lock.project import parse_requirement
from harness.matrix.model import LATEST, Environment, Requirement
from harness.pipeline import Experiment, Pipeline, Trial
from harness.text import counted
from harness.upgrade.search import Attempt, Stack


def lifted(environment: Environment, lock: Lock) -> tuple[Environment, list[Requirement]]:
    """Return the environment with no date and no exact pins, and the ranges that still hold.

    Python and CUDA stay as they are in `lock`.
    """
    environment = applicable(environment, lock.python)
    declared = [parse_requirement(text) for text in lock.project.requires] if lock.project else []
    written = (*environment.packages, *environment.overrides)
    inherited = (*environment.requirements, *environment.constraints, *declared)
    # A range that the current stack already breaks was overruled on purpose.
    ranges = [
        each
        for each in (*written, *inherited)
        if _is_range(each) and allows(each, lock.versions.get(each.name, ""))
    ]

    # Naming a package is the one way to overrule the project, whose own pins cannot be edited.
    names = {each.name for each in environment.packages}
    overruled = [Requirement(r.name) for r in declared if r.exact and r.name not in names]

    def loosened(requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
        result = []
        for each in requirements:
            bounds = dict.fromkeys(r.specifier for r in ranges if r.name == each.name)
            # With no `where`, the resolver never drops a bound to make room for another.
            result.append(replace(each, specifier=",".join(bounds), hashes=(), where=None))
        return tuple(result)

    free = replace(
        environment,
        python=lock.python,
        cuda=lock.cuda.cuda if lock.cuda else None,
        cudnn=lock.cuda.cudnn if lock.cuda and lock.cuda.cudnn else environment.cudnn,
        as_of=None,
        packages=loosened((*environment.packages, *overruled)),
        overrides=loosened(environment.overrides),
        requirements=loosened(environment.requirements),
        constraints=loosened(environment.constraints),
    )
    return free, ranges


def _is_range(requirement: Requirement) -> bool:
    return requirement.specifier not in ("", LATEST) and not requirement.exact


class PipelineStacks:
    """The `Stacks` of one environment, locked and run by the pipeline."""

    def __init__(
        self,
        pipeline: Pipeline,
        experiments: Sequence[Experiment],
        current: Lock,
        only: Collection[str],
    ) -> None:
        """`experiments` has one for each scenario. With names in `only`, no others are moved."""
        self._pipeline = pipeline
        self._experiments = list(experiments)
        self._current = current
        self._only = only
        self._environment, self._ranges = lifted(experiments[0].environment, current)
        self._locks = {_key(current.versions): current}
        self._resolved: dict[tuple[str, str], Lock] = {}
        self._trials: dict[str, list[Trial]] = {}
        self.runs = 0

    def lock_of(self, stack: Stack) -> Lock:
        return self._locks[_key(stack)]

    def newest(self, kept: Stack) -> Stack:
        current = self._current
        # Packages from git have no releases to move along.
        staying = tuple(
            each
            for each in current.packages
            if each.commit or (self._only and each.name not in self._only)
        )
        prefer = current.model_copy(update={"packages": staying})
        # A newest release that needs another CUDA is held back later, with that as its reason.
        environment = replace(_pinned(self._environment, kept), cuda=None, cudnn=None)
        try:
            versions = self._pipeline.lock(environment, prefer).versions
        except LockError:
            if not kept:
                raise
            return {}
        return {name: v for name, v in versions.items() if not self._only or name in self._only}

    def releases(self, name: str, above: str, up_to: str) -> list[str]:
        history = self._pipeline.locker.index.releases(name, self._environment)
        between = history.between(Version(above), Version(up_to)).offered_on(today())
        ranges = [each for each in self._ranges if each.name == name]
        versions = [str(each.version) for each in between]
        return [*(v for v in versions if all(allows(each, v) for each in ranges)), up_to]

    def attempt(self, start: Stack, moves: Stack) -> Attempt:
        try:
            lock = self._resolve(start, moves)
        except LockError as error:
            return Attempt("untested", reason=f"it does not resolve: {error.cause}")
        attempt = self.test(lock)
        if attempt.status != "pass":
            self._check_that_today_passes()
            excerpt = "".join(trial.result.excerpt for trial in self.trials_of(lock)[-1:])
            before, after = map(EnvironmentParts.of_lock, (self.lock_of(start), lock))
            ranked = differences(before, after, excerpt)
            attempt = replace(attempt, suspects=tuple(each.name for each in ranked))
        return attempt

    def test(self, lock: Lock) -> Attempt:
        """Run the scenarios on a lock, up to the first that does not pass, unless that is done."""
        try:
            trials = self._trials.get(_key(lock.versions)) or self._run(lock)
        except BuildError as error:
            return Attempt("untested", lock.versions, reason=f"it does not build: {error.cause}")
        result = trials[-1].result
        if result.status == "pass":
            return Attempt("pass", lock.versions)
        # A crash without the symptom is an `error` of the cell, but it stops an upgrade for sure.
        if result.status in ("fail", "flaky") or result.cause:
            return Attempt("fail", lock.versions, result.scenario, result.explanation)
        return Attempt("untested", lock.versions, result.scenario, result.explanation)

    def trials_of(self, lock: Lock) -> list[Trial]:
        return self._trials.get(_key(lock.versions), [])

    def fails_again(self, attempt: Attempt) -> bool:
        """Run a failed attempt's scenario once more, so that a flaky one blames no release."""
        experiment = next(e for e in self._experiments if e.scenario.name == attempt.scenario)
        return self._evaluate(experiment, self.lock_of(attempt.stack)).result.status != "pass"

    def _resolve(self, start: Stack, moves: Stack) -> Lock:
        key = (_key(start), _key(moves))
        if key not in self._resolved:
            lock = self._pipeline.lock(_pinned(self._environment, moves), self.lock_of(start))
            for bound in self._ranges:
                version = lock.versions.get(bound.name)
                if version and not allows(bound, version):
                    raise LockError(f"It needs {bound.name} {version}, which is outside {bound}.")
            self._resolved[key] = self._locks.setdefault(_key(lock.versions), lock)
        return self._resolved[key]

    def _run(self, lock: Lock) -> list[Trial]:
        trials = []
        for experiment in list(self._experiments):
            trials.append(self._evaluate(experiment, lock))
            if trials[-1].result.status != "pass":
                # It is the likeliest to fail next time too, which then saves the other runs.
                self._experiments.remove(experiment)
                self._experiments.insert(0, experiment)
                break
        self._trials[_key(lock.versions)] = trials
        result = trials[-1].result
        moved = sum(self._current.versions.get(name) != v for name, v in lock.versions.items())
        subject = f"{counted(moved, 'package')} moved" if moved else "as it is today"
        self._pipeline.listener(Event("note", subject, f"{result.status} {result.reason}".strip()))
        return trials

    def _evaluate(self, experiment: Experiment, lock: Lock) -> Trial:
        if lock is not self._current:
            baseline = experiment.baseline
            if experiment.scenario.needs_baseline and baseline is None:
                baseline = experiment  # This environment is the baseline, so today's stack is.
            experiment = replace(
                experiment, environment=self._environment, lock=lock, baseline=baseline
            )
        trial = self._pipeline.evaluate(experiment)
        self.runs += len(trial.observations)
        for run in trial.observations:
            if run.host_fault:
                raise HostError(f"A stack got no fair run: {run.fault}.", "Run it again.")
        return trial

    def _check_that_today_passes(self) -> None:
        """If today's stack fails as well, no release can be blamed."""
        today = self.test(self._current)
        if today.status != "pass":
            raise NothingPasses(self._environment.name, today)


class NothingPasses(HarnessError):
    """Neither the newest stack nor today's passes, so there is no start for a search."""

    def __init__(self, environment: str, today: Attempt) -> None:
        reason = f"{today.scenario}: {today.reason}" if today.scenario else today.reason
        super().__init__(
            f"{environment} does not pass as it is today, nor with everything new: {reason}",
            f"Make `harness build-and-run -e {environment}` pass first.",
        )
        self.exit_code = 1 if today.status == "fail" else 3


def _key(stack: Stack) -> str:
    return repr(sorted(stack.items()))


def _pinned(environment: Environment, versions: Stack) -> Environment:
    """Return the environment with these versions, wherever something asks for the package."""

    def pin(requirements: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
        return tuple(
            replace(each, specifier=f"=={versions[each.name]}") if each.name in versions else each
            for each in requirements
        )

    pins = tuple(Requirement(name, f"=={version}") for name, version in versions.items())
    return replace(
        environment,
        packages=pin(environment.packages),
        overrides=pin(environment.overrides),
        constraints=(*environment.constraints, *pins),
    )
