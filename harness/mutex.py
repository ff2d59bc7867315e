"""Locks and leases that hold between the threads, processes and users of one host."""

import secrets
import threading
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

# Not TMPDIR, which CI runners set for each job: they must all meet in one place.
_FOLDER = Path("/tmp/repro-harness-locks")


def host_lock(name: str) -> BaseFileLock:
    with suppress(FileExistsError):
        _FOLDER.mkdir()
        _FOLDER.chmod(0o777)
    return FileLock(_FOLDER / f"{name}.lock", mode=0o666, thread_local=False)


class Lease:
    """Names that a live process relies on. It ends with the process, however that ends."""

    def __init__(self, scope: str) -> None:
        self._prefix = f"lease-{scope}-"
        self._file = _FOLDER / (self._prefix + secrets.token_hex(8))
        self._lock = host_lock(self._file.name)
        self._adding = threading.Lock()

    def add(self, *names: str) -> None:
        with self._adding:
            if not self._lock.is_locked:
                self._lock.acquire()
            with self._file.open("a") as file:
                file.write("\n".join(names) + "\n")

    def end(self) -> None:
        self._file.unlink(missing_ok=True)
        self._lock.release(force=True)
        Path(self._lock.lock_file).unlink(missing_ok=True)

    def held_by_others(self) -> set[str]:
        files = (file for file in _FOLDER.glob(self._prefix + "?" * 16) if file != self._file)
        return {name for file in files for name in _names_if_held(file)}


def _names_if_held(file: Path) -> list[str]:
    try:
        with host_lock(file.name).acquire(blocking=False):
            file.unlink(missing_ok=True)
    except Timeout:
        with suppress(OSError):
            return file.read_text().split()
    return []
