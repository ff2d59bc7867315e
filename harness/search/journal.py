"""What an unfinished search has done so far, so that the same command can resume it.

A search is deterministic, so it resumes by starting again and taking each lock and trial from
the journal for as long as there is one. The runs themselves stay in the pipeline's store.
"""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import ClassVar, TypeVar

from filelock import FileLock, Timeout

from harness.errors import BadFile, HarnessError, HostError, Interrupted, LockError, UsageError
from harness.lock.lockfile import is_up_to_date
from harness.lock.model import Lock
from harness.search.candidates import Candidate
from harness.search.runs import Run
from harness.stored import Document, Record

T = TypeVar("T")


class SavedTrial(Record):
    """The journal's record of one test of an environment, which refers to its runs by id."""

    runs: tuple[str, ...] = ()
    baseline_runs: tuple[str, ...] = ()
    shown_run: str | None = None
    untested_reason: str = ""
    error_excerpt: str = ""
    seconds: float = 0.0


class Entries(Document):
    """The contents of `journal.json`, which saves a search's progress so that it can resume."""

    REMEDY: ClassVar[str] = "Delete the file to start the search afresh."
    FORMAT: ClassVar[int] = 3

    version: int = 3
    scenarios: list[str] = []
    """The `scenario_digest` of the scenario that was run, and of those that make its input."""
    machine: str = ""
    """The runtime that made the trials, with the GPUs and their driver if it used any."""
    trials: dict[str, list[SavedTrial]] = {}
    unresolvable: dict[str, str] = {}
    """The resolver's reason for each candidate that has no lock."""
    today: date | None = None


class Unfinished(Exception):
    """Raised when a search that has been stopped needs a result that is not in its journal."""


class Journal:
    """Saves a search's locks and test results to disk as they come, so that it can resume.

    Several threads may use it, as long as no two of them run the same scenario.
    """

    def __init__(self, folder: Path, scenarios: list[str], machine: str, today: date) -> None:
        self.folder = folder
        self._file = folder / "journal.json"
        saved = Entries.read(self._file) if self._file.exists() else Entries()
        self._locks: dict[str, Lock] = {}
        self._saving = threading.Lock()
        # A triage used to keep no journal, and its locks as a matrix does.
        self._older_locks = [Lock.read(path) for path in folder.glob("images/*/lock.json")]
        is_older = bool(self._older_locks) and not self._file.exists()
        self.is_migrated = is_older or saved.version < Entries.FORMAT
        self.has_moved = saved.machine not in ("", machine)
        # Earlier formats judged runs by older rules, and could mistake a host error for a step
        # that does not resolve. Only their locks are kept.
        if self.is_migrated or (saved.scenarios, saved.machine) != (scenarios, machine):
            saved = Entries(scenarios=scenarios, machine=machine, today=saved.today)
        self.today = saved.today or today
        """The day on which the search began. It stays "today" however late that is resumed."""
        self._entries = saved.model_copy(update={"today": self.today})
        self.is_stopped = False
        """Once set, nothing is added, and what is missing raises `Unfinished`."""
        self.is_complete = True
        """Whether the search has had all that it asked for."""

    @property
    def trial_count(self) -> int:
        return sum(len(trials) for trials in self._entries.trials.values())

    def prefix_for(self, scenario: str) -> str:
        """Return the prefix for a scenario's keys in the journal; empty for the main scenario."""
        return "" if [scenario] == self._entries.scenarios[:1] else f"{scenario[:12]}:"

    def lock(self, candidate: Candidate, resolve: Callable[[], Lock]) -> Lock:
        """Return the candidate's saved lock, calling `resolve` if none is saved yet.

        A `LockError` is saved too, and raised again next time. A `HostError` is not saved.
        """
        key = candidate.key
        if key in self._entries.unresolvable:
            raise LockError(self._entries.unresolvable[key])
        path = self.folder / f"{key}.lock.json"
        if key not in self._locks and path.exists():
            self._locks[key] = Lock.read(path)
        if key in self._locks and not candidate.mismatch(self._locks[key]):
            return self._locks[key]
        older = (each for each in self._older_locks if is_up_to_date(each, candidate.environment))
        try:
            lock = (not candidate.prefer and next(older, None)) or self._unless_stopped(resolve)
            if mismatch := candidate.mismatch(lock):
                raise LockError(mismatch)
        except LockError as error:
            with self._changing():
                self._entries.unresolvable[key] = error.cause
            raise
        with self._changing():
            lock.write(path)
            self._locks[key] = lock
        return lock

    def run(
        self,
        key: str,
        position: int,
        evaluate: Callable[[], SavedTrial],
        read: Callable[[SavedTrial], Run],
    ) -> Run:
        """Return the saved test result at `position` under `key`, or call `evaluate` to make it."""
        while position < self.count(key):
            try:
                return read(self._entries.trials[key][position])
            except BadFile:  # `harness clean` has removed its runs from the store
                with self._changing():
                    del self._entries.trials[key][position]
        trial = self._unless_stopped(evaluate)
        self.add_trial(key, trial)
        return read(trial)

    def count(self, key: str) -> int:
        """Return how many test results are saved under `key`."""
        return len(self._entries.trials.get(key, []))

    def add_trial(self, key: str, trial: SavedTrial) -> None:
        """Append a test result to those saved under `key`, unless the search has been stopped."""
        if not self.is_stopped:  # The stop itself may have spoilt it.
            with self._changing():
                self._entries.trials.setdefault(key, []).append(trial)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Let one thread at a time change the entries, and then save them."""
        with self._saving:
            yield
            self._entries.write(self._file)

    def _unless_stopped(self, work: Callable[[], T]) -> T:
        try:
            if not self.is_stopped:
                done = work()
                if not self.is_stopped:
                    return done
        except (HarnessError, Interrupted):
            if not self.is_stopped:
                raise
        self.is_complete = False
        raise Unfinished


def day_of(folder: Path) -> date | None:
    """Return the day on which the search in this folder began, or None if that is unknown."""
    with suppress(BadFile):
        return Entries.read(folder / "journal.json").today
    return None


@contextmanager
def open_journal(
    folder: Path, scenarios: list[str], machine: str, today: date, *, fresh: bool
) -> Iterator[Journal]:
    """Open the journal in `folder` for exclusive use. Delete it once the search completes."""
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
        if fresh:
            for path in folder.glob("*.json"):
                path.unlink()
        journal = Journal(folder, scenarios, machine, today)
        yield journal
        if journal.is_complete:
            shutil.rmtree(folder, ignore_errors=True)
    finally:
        guard.release()
