"""The files under a user's folder that are worth sending to a container."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from harness.errors import HostError
from harness.stored import digest

_CACHES = {".git", ".hg", ".harness", ".hypothesis", ".tox", ".nox", "__pycache__"}
# A folder that holds all of one set was written by a tool, and changes from run to run.
_SIGNS_OF_OUTPUT = (
    {"pyvenv.cfg"},
    {"CACHEDIR.TAG"},
    {"lock.json", "Dockerfile"},
    {"results.json", ".lock"},
    {"results.json", "report.html"},
)


def files_under(source: Path, target: str) -> dict[str, Path]:
    """Each file's relative path beneath `target`, to where it is on the host."""
    if not source.is_dir():
        return {target: source}
    return {(target / path.relative_to(source)).as_posix(): path for path in _walk(source)}


def content_digest(files: Mapping[str, Path]) -> str:
    return digest({name: _file_digest(path) for name, path in files.items()})


def _walk(root: Path) -> Iterator[Path]:
    """Links are followed only where they stay inside `root`."""
    inside = root.resolve()
    for parent, folders, names in os.walk(root):
        if Path(parent) != root and any(signs <= set(names) for signs in _SIGNS_OF_OUTPUT):
            folders.clear()
            continue
        folders[:] = [name for name in folders if name not in _CACHES]
        for path in (Path(parent, name) for name in names):
            if path.is_file() and (not path.is_symlink() or path.resolve().is_relative_to(inside)):
                yield path


def _file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise HostError(f"Could not read {path}: {error.strerror}.", "Check the file.") from error
