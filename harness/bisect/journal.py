"""What an unfinished search has done so far, so that it can go on from there."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from filelock import FileLock, Timeout

from harness.bisect.candidate import Candidate
from harness.bisect.examiner import Run
from harness.errors import HostError, LockError, UsageError
from harness.lock.model import Lock
from harness.stored import Document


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
