"""A pinned image as a file, for `docker load` or Apptainer."""

import gzip
import hashlib
import tarfile
from contextlib import nullcontext
from pathlib import Path

from harness.engine import transfer
from harness.engine.client import Engine
from harness.errors import HostError, UsageError
from harness.files import replacing


def check_target(path: Path) -> None:
    """Refuse to replace a file that is no archive, such as a script named by mistake."""
    if path.exists() and not (path.is_file() and _is_replaceable(path)):
        raise UsageError(f"{path} exists, and is not an archive.", "Export to another name.")


def export_image(engine: Engine, tag: str, path: Path) -> None:
    with replacing(path) as file:
        packed = path.suffix in (".gz", ".tgz")
        with gzip.GzipFile("", "wb", 1, file, mtime=0) if packed else nullcontext(file) as sink:
            for chunk in transfer.save(engine, tag):
                sink.write(chunk)


def checksum(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise HostError(
            f"Could not read {path}: {error.strerror}.", "Name the archive with --archive FILE."
        ) from error


def _is_replaceable(path: Path) -> bool:
    try:
        return path.stat().st_size == 0 or tarfile.is_tarfile(path)
    except (OSError, EOFError):
        return False
