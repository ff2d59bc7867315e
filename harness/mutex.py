"""Locks that hold between threads, processes and users of one host."""

from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

# Not TMPDIR, which CI runners set for each job: they must all meet in one place.
_FOLDER = Path("/tmp/repro-harness-locks")


def host_lock(name: str) -> BaseFileLock:
    with suppress(FileExistsError):
        _FOLDER.mkdir()
        _FOLDER.chmod(0o777)
    return FileLock(_FOLDER / f"{name}.lock", mode=0o666)
