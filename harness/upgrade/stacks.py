"""Where an upgrade meets the pipeline: lifting an environment's pins, and testing its stacks."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from harness.difference import EnvironmentParts, differences
from harness.errors import BuildError, HarnessError, LockError
from harness.events import Event
from harness.lock.conda import exact_spec
from harness.lock.index import ReleaseHistory
from harness.lock.lockfile import allows, applicable, today
from harness.lock.model import Lock
from harness.lock.project import applies, parse_requirement
from harness.matrix.model import LATEST, Environment, Requirement
from harness.matrix.requirements import name_in_spec
from harness.pipeline import Experiment, Pipeline, Trial
from harness.results import CellResult
from harness.text import counted
from harness.upgrade.search import Attempt, Stack


def lifted(environment: Environment, lock: Lock) -> tuple[Environment, list[Requirement]]:
    """Return the environment with no date and no exact pins, and the ranges that still hold.

    Python, CUDA, conda's packages and the commits of git sources stay as they are in `lock`.
    """
    environment = applicable(environment, lock.python)
    of_project = list(map(parse_requirement, lock.project.requires)) if lock.project else []
    of_locks = [r for r in environment.declared if applies(r, lock.python, lock.platform)]
    written = (*environment.packages, *environment.overrides)
    inherited = (*environment.requirements, *environment.constraints, *of_project, *of_locks)
    # A range that the current stack already breaks was overruled on purpose.
    ranges = [
        each
        for each in (*written, *inherited)
        if _is_range(each) and allows(each, lock.versions.get(each.name, ""))
    ]

    # Naming a package is the one way to overrule the project, whose own pins cannot be edited.
    settled = {each.name for each in environment.packages} | lock.commits.keys()
    overruled = [Requirement(r.name) for r in of_project if r.exact and r.name not in settled]
    commits = {package.repository: package.commit for package in lock.packages}

    def loosened(wanted: Requirement) -> Requirement:
        if wanted.git:  # its branch may have moved since it was locked
            revision = commits.get(wanted.git.key) or wanted.git.revision
            return replace(wanted, git=replace(wanted.git, revision=revision))
        bounds = dict.fromkeys(r.specifier for r in ranges if r.name == wanted.name)
        # With no `where`, the resolver never drops a bound to make room for another.
        return replace(wanted, specifier=",".join(bounds), hashes=(), where=None)

    builds = {package.name: exact_spec(package) for package in lock.conda}
    free = replace(
        environment,
        python=lock.python,
        cuda=lock.cuda.cuda if lock.cuda else None,
        cudnn=lock.cuda.cudnn if lock.cuda and lock.cuda.cudnn else environment.cudnn,
        conda=tuple(builds.get(name_in_spec(spec), spec) for spec in environment.conda),
        as_of=None,
        packages=tuple(map(loosened, (*environment.packages, *overruled))),
        overrides=tuple(map(loosened, environment.overrides)),
        requirements=tuple(map(loosened, _dependents_first(environment.requirements, lock))),
        constraints=tuple(map(loosened, environment.constraints)),
    )
    return free, ranges


def _dependents_first(requirements: Sequence[Requirement], lock: Lock) -> list[Requirement]:
    """Sort each package before those that it needs.

    A resolver gives earlier names their newest release. In a lock file's alphabetical order, it
    would take an ancient Sphinx theme for the sake of the newest docutils.
    """
    needs = {package.name: package.requires for package in lock.packages}

    def count_needs(wanted: Requirement) -> int:
        found: set[str] = set()
        pending = [wanted.name]
        while pending:
            new = set(needs.get(pending.pop(), ())) - found
            found |= new
            pending += new
        return len(found)

    return sorted(requirements, key=count_needs, reverse=True)


def _is_range(requirement: Requirement) -> bool:
    return requirement.specifier not in ("", LATEST) and not requirement.exact


class PipelineStacks:
    """The `StackTester` of one environment, locked and run by the pipeline."""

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
        # Later stacks keep today's tools, so that a new pytest gets no package blamed.
        for experiment in experiments:
            pipeline.tools.locked(experiment, current)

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
        movable = (versions.keys() & self._only) if self._only else versions.keys()
        return {
            name: self._in_todays_build(name, versions[name])
            for name in sorted(movable - current.commits.keys())
        }

    def releases(self, name: str, above: str, up_to: str) -> list[str]:
        between = self._allowed(name).between(Version(above), Version(up_to))
        return [*(str(release.version) for release in between), up_to]

    def _in_todays_build(self, name: str, newest: str) -> str:
        """Keep a label such as `+cpu`. A resolver would take `+rocm`, which sorts higher."""
        now = self._current.versions.get(name, "")
        if "+" not in now or Version(now).local == Version(newest).local:
            return newest
        release = self._allowed(name).matching(f"<={Version(newest).public}").newest
        return str(release.version) if release else now

    def _allowed(self, name: str) -> ReleaseHistory:
        """Return the releases that are in the package's ranges, and have today's label if any."""
        history = self._pipeline.locker.index.releases(name, self._environment)
        label = self._current.versions.get(name, "").partition("+")[2]
        ranges = [each for each in self._ranges if each.name == name]
        return ReleaseHistory(
            release
            for release in history.offered_on(today())
            if (not label or release.version.local == label)
            and all(allows(each, str(release.version)) for each in ranges)
        )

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
        except LockError as error:  # a scenario's tools do not fit it
            return Attempt("untested", lock.versions, reason=error.cause)
        result = trials[-1].result
        if result.status == "pass":
            return Attempt("pass", lock.versions)
        if _is_failure(result):
            return Attempt("fail", lock.versions, result.scenario, result.explanation)
        return Attempt("untested", lock.versions, result.scenario, result.explanation)

    def trials_of(self, lock: Lock) -> list[Trial]:
        return self._trials.get(_key(lock.versions), [])

    def fails_again(self, attempt: Attempt) -> bool:
        """Run a failed attempt's scenario once more, so that a flaky one blames no release."""
        experiment = next(e for e in self._experiments if e.scenario.name == attempt.scenario)
        return _is_failure(self._evaluate(experiment, self.lock_of(attempt.stack)).result)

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
        by_name = {each.scenario.name: each for each in self._experiments}
        names = (name for each in self._experiments for name in _with_its_inputs(each))
        trials = []
        for experiment in [by_name[name] for name in dict.fromkeys(names)]:
            trials.append(self._evaluate(experiment, lock))
            if trials[-1].result.status != "pass":
                # It is the likeliest to fail next time too, which then saves the other runs.
                self._experiments.remove(experiment)
                self._experiments.insert(0, experiment)
                break
        self._trials[_key(lock.versions)] = trials
        result = trials[-1].result
        moved = sum(self._current.versions.get(name) != v for name, v in lock.versions.items())
        change = f"{counted(moved, 'package')} moved" if moved else "as it is today"
        outcome = f"{result.status}: {result.reason}" if result.reason else result.status
        self._pipeline.listener(Event("note", f"stack {len(self._trials)}, {change}", outcome))
        return trials

    def _evaluate(self, experiment: Experiment, lock: Lock) -> Trial:
        if lock is not self._current:
            experiment = self._on_stack(experiment, lock)
        trial = self._pipeline.evaluate(experiment)
        self.runs += len(trial.observations)
        trial.raise_if_host_spoilt("A stack", "Run it again.")
        return trial

    def _on_stack(self, experiment: Experiment, lock: Lock) -> Experiment:
        """Move one of today's experiments to a new stack, with the input that it makes itself."""
        baseline, producer = experiment.baseline, _own_input(experiment)
        if experiment.scenario.needs_baseline and baseline is None:
            baseline = experiment  # This environment is the baseline, so today's stack is.
        given = self._on_stack(producer, lock) if producer else experiment.input
        return replace(
            experiment, environment=self._environment, lock=lock, baseline=baseline, input=given
        )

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


def _is_failure(result: CellResult) -> bool:
    """A crash without the symptom is an `error` of the cell, but it stops an upgrade for sure."""
    return result.status in ("fail", "flaky") or (result.status == "error" and bool(result.cause))


def _own_input(experiment: Experiment) -> Experiment | None:
    """Return the experiment that makes its input, if that runs in the same environment."""
    given = experiment.input
    if isinstance(given, Experiment) and given.environment.name == experiment.environment.name:
        return given
    return None


def _with_its_inputs(experiment: Experiment) -> Iterator[str]:
    """Yield the scenarios of its environment that it needs, and then its own."""
    if producer := _own_input(experiment):
        yield from _with_its_inputs(producer)
    yield experiment.scenario.name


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
