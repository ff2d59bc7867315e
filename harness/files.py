"""Writing files atomically, so that nobody reads half of one, even after a crash."""

import fcntl
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from harness.errors import HostError

_DRAFT = ".harness-draft"
_SECONDS_TO_LOCK = 60


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once the block ends without an error."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}{_DRAFT}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(path.parent)
        try:
            with draft.open("xb") as file:
                with suppress(OSError):  # some network file systems have no locks
                    fcntl.flock(file, fcntl.LOCK_EX)
                yield file
                file.flush()
                os.fsync(file.fileno())
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise HostError(
            f"Could not write {path}: {error.strerror or error}.",
            "Check that the folder is writable and the disk has room.",
        ) from error


def write_text(path: Path, text: str) -> None:
    """Replace the file atomically with the text, as UTF-8."""
    with replacing(path) as file:
        file.write(text.encode("utf-8", "replace"))


def _remove_abandoned_drafts(folder: Path) -> None:
    """Remove what killed writers left. A live writer holds a lock on its draft."""
    for draft in folder.glob(f".*{_DRAFT}"):
        with suppress(OSError), draft.open("r+b") as file:
            status = draft.stat()
            # A draft that is empty and new may be about to get its lock.
            if status.st_size or time.time() - status.st_mtime > _SECONDS_TO_LOCK:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                draft.unlink()
