"""The logs beside a results file. That file may be a stranger's, and so may the paths in it."""

import hashlib
import re
import shutil
from pathlib import Path

from harness.files import replacing
from harness.results import CellResult


def find_log(folder: Path, log: str | None) -> Path | None:
    """The plain file that `log` names, if it lies within `folder` once links are followed."""
    if not log:
        return None
    try:
        path = (folder / log).resolve()
        return path if path.is_relative_to(folder.resolve()) and path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None


def read_log(folder: Path, log: str | None, limit: int) -> str | None:
    """The log, or `limit` bytes from its two ends. None if it cannot be read."""
    path = find_log(folder, log)
    if path is None:
        return None
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            if size <= limit:
                return file.read(limit).decode(errors="replace")
            head = file.read(limit // 4)
            file.seek(size - (limit - len(head)))
            tail = file.read(limit - len(head))
    except OSError:
        return None
    # Cut between lines where there are any: half a URL would keep its login unmasked.
    head, tail = head.rpartition(b"\n")[0] or head, tail.partition(b"\n")[2] or tail
    note = f"\n[... {size - len(head) - len(tail):,} bytes left out ...]\n"
    return head.decode(errors="replace") + note + tail.decode(errors="replace")


def copy_log(cell: CellResult, source: Path, target: Path) -> str | None:
    """Bring the cell's log from one results folder to another, and say where it is there."""
    path = find_log(source, cell.log)
    if path is None:
        return None
    if source.resolve() == target.resolve():
        return cell.log
    try:
        with path.open("rb") as original:
            # Named by content, so that a copy never replaces a log that is already there.
            content = hashlib.file_digest(original, "sha256").hexdigest()[:12]
            stem = re.sub(r"[^\w.-]", "_", f"{cell.scenario}.{cell.environment}", flags=re.ASCII)
            log = f"logs/{stem[:150]}.{content}.log"
            original.seek(0)
            with replacing(target / log) as copy:
                shutil.copyfileobj(original, copy)
    except OSError:
        return None
    return log
