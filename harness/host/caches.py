"""What the harness keeps in the user's cache folder, to spare later runs some work."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from secrets import token_hex

import platformdirs

from harness.errors import HostError

# The package store has rules of its own. Only earlier releases wrote `locks`.
_CLEANED = ("conda", "git", "inventories", "links", "locks", "models", "project-files", "steps")


def cache_folder(name: str) -> Path:
    """Return the path of the named cache. No other process cleans it while this one lives."""
    with suppress(OSError):  # Whoever writes to the cache reports that it cannot be written.
        fcntl.flock(_lock_file(_root() / f"{name}.lock"), fcntl.LOCK_SH)
    return _root() / name


def _root() -> Path:
    return platformdirs.user_cache_path("repro-harness")


@cache
def _lock_file(path: Path) -> int:
    """Open a cache's lock file, and keep it open until the process ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


def store_folder() -> Path:
    """Return where the package store is: $HARNESS_STORE, or in the user's cache folder."""
    return Path(os.environ.get("HARNESS_STORE") or _root() / "store").expanduser().resolve()


def cached_folder(kind: str, key: str, fill: Callable[[Path], None]) -> Path:
    """Return the cache folder for `key`, calling `fill` to write its files if it is new."""
    folder = cache_folder(kind) / key
    try:
        if not folder.is_dir():
            _make(folder, fill)
        os.utime(folder)
    except OSError as error:
        cause = f"Could not write {folder}: {error.strerror or error}."
        raise HostError(cause, "Check that the disk has room, or set XDG_CACHE_HOME.") from error
    return folder


def _make(folder: Path, fill: Callable[[Path], None]) -> None:
    """Fill a temporary folder and rename it, so that no reader sees it half written."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        fill(draft)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise another process was quicker
                raise


def clean_caches(unused_since: datetime | None, *, dry_run: bool) -> int:
    """Remove cache entries last used before `unused_since` (all, if None). Return bytes freed.

    A cache that another running process has used is left whole.
    """
    freed = 0
    for folder in filter(Path.is_dir, (_root() / name for name in _CLEANED)):
        with suppress(BlockingIOError), _used_by_nobody_else(folder):
            for entry in list(folder.iterdir()):
                if unused_since is None or entry.lstat().st_mtime < unused_since.timestamp():
                    freed += _size(entry)
                    if not dry_run:
                        _remove(entry)
    return freed


@contextmanager
def _used_by_nobody_else(folder: Path) -> Iterator[None]:
    """Keep other processes out of a cache. Raise `BlockingIOError` if one is using it."""
    lock = _lock_file(folder.with_suffix(".lock"))
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    try:
        yield
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)


def _size(entry: Path) -> int:
    size = entry.lstat().st_size
    for parent, _, names in os.walk(entry):
        size += sum(Path(parent, name).lstat().st_size for name in names)
    return size


def _remove(entry: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        # It is renamed first, so that a kill leaves no half of it under its name.
        shutil.rmtree(entry.rename(entry.with_name(f"removed-{token_hex(4)}")), ignore_errors=True)
    else:
        entry.unlink()
