"""Tar archives for the engine: sorted, with fixed owners and times, so that caches hit."""

import io
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from harness.errors import HostError

Files = Mapping[str, bytes | Path]
"""Relative POSIX paths to their content, or to the host's file that holds it."""

# Wheels are zip files, which cannot hold a time before 1980.
_FIXED_TIME = 946684800


@contextmanager
def archive_of(files: Files) -> Iterator[IO[bytes]]:
    with tempfile.SpooledTemporaryFile(max_size=16 << 20) as buffer:
        try:
            with tarfile.open(fileobj=buffer, mode="w") as archive:
                _add_all(archive, files)
        except OSError as error:
            raise HostError(
                f"Could not pack {error.filename or 'the files'}: {error.strerror}.",
                "Check that it is readable, and that the temporary folder has room.",
            ) from error
        buffer.seek(0)
        yield buffer


def _add_all(archive: tarfile.TarFile, files: Files) -> None:
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents} - {"."}
    for name in sorted(folders | set(files)):
        entry = tarfile.TarInfo(name)
        entry.mtime, entry.mode = _FIXED_TIME, 0o644
        source = files.get(name)
        if isinstance(source, bytes):
            entry.size, entry.mode = len(source), 0o755 if source.startswith(b"#!") else 0o644
            archive.addfile(entry, io.BytesIO(source))
        elif source is None or source.is_dir():
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(entry)
        else:
            status = source.stat()
            entry.size, entry.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
            with source.open("rb") as content:
                archive.addfile(entry, content)
