"""What an unfinished search has done so far, so that the same command can resume it.

A search is deterministic, so it resumes by starting again and taking each lock and trial from
the journal for as long as there is one. The runs themselves stay in the pipeline's store.
"""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from filelock import FileLock, Timeout

from harness.bisect.candidates import Candidate
from harness.bisect.oracle import Run
from harness.errors import BadFile, HostError, LockError, UsageError
from harness.lock.model import Lock
from harness.stored import Document, Record


class SavedTrial(Record):
    """One evaluation of a step: the ids of its runs in the store, or why it has none."""

    runs: tuple[str, ...] = ()
    baseline_runs: tuple[str, ...] = ()
    shown_run: str | None = None
    untested_reason: str = ""
    error_excerpt: str = ""
    seconds: float = 0.0


class Entries(Document):
    """The contents of `journal.json`. Each lock is a file of its own beside it."""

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
    images: list[str] = []
    """What an older release built for this search's steps, to be removed when it ends."""


class Journal:
    """The locks and trials of one search. Every change is written at once."""

    def __init__(self, folder: Path, scenarios: list[str], machine: str) -> None:
        self._folder = folder
        self._file = folder / "journal.json"
        self._entries = Entries.read(self._file) if self._file.exists() else Entries()
        self._taken: Counter[str] = Counter()
        self.is_migrated = self._entries.version < Entries.FORMAT
        # Earlier formats judged runs by older rules, and could mistake a host error for a step
        # that does not resolve. Only their locks and images are kept.
        self.has_moved = self._entries.machine not in ("", machine)
        is_same = (self._entries.scenarios, self._entries.machine) == (scenarios, machine)
        if self.is_migrated or not is_same:
            self._entries = Entries(scenarios=scenarios, machine=machine, images=self.images)

    @property
    def trial_count(self) -> int:
        return sum(len(trials) for trials in self._entries.trials.values())

    @property
    def images(self) -> list[str]:
        return list(self._entries.images)

    def lock(self, candidate: Candidate, resolve: Callable[[], Lock]) -> Lock:
        """Return the candidate's saved lock, or resolve and save one.

        A `LockError` is saved too, and raised again next time. A `HostError` is not.
        """
        if candidate.key in self._entries.unresolvable:
            raise LockError(self._entries.unresolvable[candidate.key])
        path = self._folder / f"{candidate.key}.lock.json"
        if path.exists():
            saved = Lock.read(path)
            if not candidate.mismatch(saved):
                return saved
        try:
            lock = resolve()
            if mismatch := candidate.mismatch(lock):
                raise LockError(mismatch)
        except LockError as error:
            self._entries.unresolvable[candidate.key] = error.cause
            self._entries.write(self._file)
            raise
        lock.write(path)
        return lock

    def next_run(
        self, key: str, evaluate: Callable[[], SavedTrial], read: Callable[[SavedTrial], Run]
    ) -> Run:
        """Read the next saved trial under `key`, or else a new one. None is used twice."""
        saved = self._entries.trials.setdefault(key, [])
        position = self._taken[key]
        self._taken[key] += 1
        while position < len(saved):
            try:
                return read(saved[position])
            except BadFile:  # `harness clean` has removed its runs from the store
                del saved[position]
        self.add_trial(key, evaluate())
        return read(saved[-1])

    def waiting(self, key: str) -> int:
        """Return how many saved trials under `key` have not been read yet."""
        return len(self._entries.trials.get(key, [])) - self._taken[key]

    def add_trial(self, key: str, trial: SavedTrial) -> None:
        """Save a trial that was made ahead of time, for `next_run` to read."""
        self._entries.trials.setdefault(key, []).append(trial)
        self._entries.write(self._file)

    def forget_steps(self) -> None:
        """Discard every lock and trial. The images are still to be removed, so they stay."""
        for path in self._folder.glob("*.lock.json"):
            path.unlink()
        self._entries = self._entries.model_copy(update={"trials": {}, "unresolvable": {}})
        self._entries.write(self._file)


@contextmanager
def open_journal(folder: Path, scenarios: list[str], machine: str) -> Iterator[Journal]:
    """Yield the journal in `folder`. It is deleted afterwards, unless the block raises."""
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
        yield Journal(folder, scenarios, machine)
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        guard.release()
