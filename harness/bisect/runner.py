"""Running a search's candidates through the pipeline, and resuming after an interruption."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from filelock import FileLock, Timeout

from harness.bisect.candidates import Candidate, Locked
from harness.bisect.oracle import Run, expects_hang, read_trial, untested
from harness.errors import BuildError, HarnessError, HostError, LockError, UsageError
from harness.image.model import Build
from harness.lock.model import Lock
from harness.matrix.model import Matrix, Scenario
from harness.pipeline import Experiment, Workshop
from harness.run.observation import Observation
from harness.stored import Document

# What an unfinished search has done so far, so that it can go on from there.


class Entries(Document):
    REMEDY: ClassVar[str] = "Delete the file to start the search afresh."

    FORMAT: ClassVar[int] = 2

    version: int = 2
    attachments: str = ""
    """The stamp of the scripts, files and data that the runs were made with."""
    runs: dict[str, list[Run]] = {}
    unresolvable: dict[str, str] = {}
    images: list[str] = []
    """The tags that the search has built and is still to remove."""


class Journal:
    """A search is deterministic, so resuming is running it again with the answers at hand."""

    def __init__(self, folder: Path, attachments: str) -> None:
        self._folder, self._file = folder, folder / "journal.json"
        self._entries = Entries.read(self._file) if self._file.exists() else Entries()
        self.is_migrated = self._entries.version < Entries.FORMAT
        # Format 1 judged runs by older rules, and could take a host fault for a step that does
        # not resolve. Its locks, which are files of their own, still hold.
        if self.is_migrated or self._entries.attachments != attachments:
            self._entries = Entries(attachments=attachments, images=self._entries.images)
        self._used: Counter[str] = Counter()

    @property
    def saved_runs(self) -> int:
        return sum(map(len, self._entries.runs.values()))

    @property
    def images(self) -> list[str]:
        return list(self._entries.images)

    def note_images(self, tags: list[str]) -> None:
        self._entries.images[:] = tags
        self._entries.write(self._file)

    def lock(self, candidate: Candidate, resolve: Callable[[], Lock]) -> Lock:
        """The candidate's saved lock, or else a new one. A `HostError` leaves nothing saved."""
        key = candidate.key
        path = self._folder / f"{key}.lock.json"
        if key in self._entries.unresolvable:
            raise LockError(self._entries.unresolvable[key])
        if path.exists() and not candidate.mismatch(saved := Lock.read(path)):
            return saved
        try:
            lock = resolve()
            if mismatch := candidate.mismatch(lock):
                raise LockError(mismatch)
        except LockError as error:
            self._entries.unresolvable[key] = error.cause
            self._entries.write(self._file)
            raise
        lock.write(path)
        return lock

    def next_run(self, key: str, run: Callable[[], Run]) -> Run:
        """The next saved run under `key`, or else a new one. None is handed out twice."""
        saved = self._entries.runs.setdefault(key, [])
        if self._used[key] == len(saved):
            saved.append(run())
            self._entries.write(self._file)
        self._used[key] += 1
        return saved[self._used[key] - 1]

    def forget_steps(self) -> None:
        for path in self._folder.glob("*.lock.json"):
            path.unlink()
        self._entries = Entries(attachments=self._entries.attachments, images=self.images)
        self._entries.write(self._file)


@contextmanager
def open_journal(folder: Path, attachments: str) -> Iterator[Journal]:
    """Keep the journal if the block is cut short. A search that ends leaves no stale verdicts."""
    guard = FileLock(folder / "in-use", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        guard.acquire()
    except Timeout as error:
        raise UsageError("This search is running already.", "Wait for it, or stop it.") from error
    except OSError as error:
        cause = f"Could not write {folder}: {error.strerror}."
        raise HostError(cause, "Check that the folder is writable.") from error
    try:
        yield Journal(folder, attachments)
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        guard.release()


# Where the search meets the pipeline: a candidate goes in, a run comes out.


UNRESOLVED = "does not resolve"


class CandidateRunner:
    """A release that cannot be locked or built is an untested run. A `HostError` passes through."""

    def __init__(
        self, shop: Workshop, matrix: Matrix, scenario: Scenario, journal: Journal
    ) -> None:
        self._shop, self._matrix, self._scenario, self._journal = shop, matrix, scenario, journal
        self._locked: dict[Candidate, Locked] = {}
        self._first_with: dict[str, Candidate] = {}
        self._builds: dict[str, Build] = {}
        self._inputs: dict[str, Observation] = {}

    def locked(self, candidate: Candidate) -> Locked:
        if candidate not in self._locked:
            lock = self._journal.lock(candidate, lambda: self._resolve(candidate))
            self._locked[candidate] = Locked(candidate.named, lock)
        return self._locked[candidate]

    def try_locked(self, candidate: Candidate) -> Locked | None:
        try:
            return self.locked(candidate)
        except LockError:
            return None

    def canonical(self, candidate: Candidate) -> Candidate:
        """The first candidate that was asked about and installs just what this one does."""
        locked = self.try_locked(candidate)
        return self._first_with.setdefault(locked.contents, candidate) if locked else candidate

    def run(self, candidate: Candidate, baseline: Candidate | None) -> Run:
        try:
            key = "/".join(self.locked(each).contents for each in (candidate, baseline) if each)
        except LockError as error:
            return untested(UNRESOLVED, error)
        return self._journal.next_run(key, lambda: self._run_afresh(candidate, baseline))

    def remove_images(self, *, but: Iterable[Candidate] = ()) -> None:
        """Remove the images that were built for steps, and the layers that only they need."""
        spared = {locked.contents for each in but if (locked := self.try_locked(each))}
        self._builds = {key: build for key, build in self._builds.items() if key in spared}
        needed = {build.image.tag for build in self._builds.values()}
        made = self._journal.images
        for tag in made:
            if tag not in needed:
                self._shop.discard(tag)
        self._journal.note_images([tag for tag in made if tag in needed])

    def _resolve(self, candidate: Candidate) -> Lock:
        environment = candidate.named
        if candidate.in_matrix:
            return self._shop.current_lock(environment)
        for day in candidate.later_days:
            try:
                return self._shop.lock(environment, prefer=candidate.prefer)
            except LockError:
                environment = replace(environment, as_of=day)
        return self._shop.lock(environment, prefer=candidate.prefer)

    def _build(self, candidate: Candidate) -> Build:
        locked = self.locked(candidate)
        if locked.contents not in self._builds:
            build = self._shop.build(locked.environment, locked.lock)
            self._builds[locked.contents] = build
            if build.image.fresh and not candidate.in_matrix:
                self._journal.note_images([*self._journal.images, build.image.tag])
        return self._builds[locked.contents]

    def _run_afresh(self, candidate: Candidate, baseline: Candidate | None) -> Run:
        started = time.monotonic()
        run = self._judge(candidate, baseline)
        return run.model_copy(update={"seconds": round(time.monotonic() - started, 1)})

    def _judge(self, candidate: Candidate, baseline: Candidate | None) -> Run:
        locked = self.locked(candidate)
        device = self._shop.options.device
        experiment = Experiment(self._scenario, locked.environment, device_choice=device)
        self._shop.check_experiment(experiment)
        given, other = self._input(self._scenario), self._build(baseline) if baseline else None
        try:
            self._shop.devices.check_fit(experiment, locked.lock)
            build = self._build(candidate)
        except (HostError, UsageError):
            raise
        except HarnessError as error:
            is_build = isinstance(error, BuildError)
            return untested("does not build" if is_build else "cannot run here", error)
        scenario = self._for_one_run(build, baseline)
        trial = self._shop.judge(scenario, build, baseline=other, input=given, reuse=False)
        log = str(self._shop.store.log(trial.shown_run)) if trial.shown_run else None
        return read_trial(scenario, trial, log)

    def _for_one_run(self, build: Build, baseline: Candidate | None) -> Scenario:
        """Repeats are the examiner's to count, and the baseline is the search's own."""
        hangs = expects_hang(self._scenario)
        return replace(
            self._scenario,
            repeat=1,
            baseline=baseline.label if baseline else None,
            expect={build.environment.name: "timeout" if hangs else "any"},
        )

    def _input(self, scenario: Scenario) -> Observation | None:
        """The run whose output the scenario reads. It is the same for every step."""
        cell = scenario.input
        if cell and str(cell) not in self._inputs:
            source = replace(self._matrix.scenarios[cell.scenario], baseline=None)
            environment = self._matrix.environments[cell.environment]
            build = self._build(Candidate.as_written(environment))
            trial = self._shop.judge(source, build, input=self._input(source), reuse=False)
            if trial.result.status != "pass":
                cause = f"The input, {cell}, did not pass: {trial.result.reason}."
                raise HarnessError(cause, f"Run `harness build-and-run {cell.scenario}`.")
            self._inputs[str(cell)] = trial.observations[-1]
        return self._inputs[str(cell)] if cell else None
