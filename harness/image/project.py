"""Which commit the user's own package was built from."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from harness.stored import Record


class Checkout(Record):
    """A package that was built from a folder, and so is no release, whatever its version says."""

    name: str
    version: str | None = None
    commit: str | None = None
    """None where git does not track the folder, or the image was built elsewhere."""
    dirty: bool = False
    """Whether the files that were built differ from the commit."""

    def __str__(self) -> str:
        if not self.commit:
            return f"{self.name} (a checkout)"
        changes = ", with uncommitted changes" if self.dirty else ""
        return f"{self.name} (a checkout of {self.commit[:12]}{changes})"


def git_state(folder: Path, source: Mapping[str, Path]) -> tuple[str | None, bool]:
    """Return the commit that `folder` is at, and whether its `source` files differ from it."""
    try:
        if not _git(folder, "ls-files", "-z"):
            return None, False
        commit = _git(folder, "rev-parse", "HEAD")[0].strip()
        changed = _git(folder, "diff", "-z", "--name-only", "--relative", "HEAD", "--")
        added = _git(folder, "ls-files", "-z", "--others", "--exclude-standard")
    except (OSError, subprocess.CalledProcessError):
        return None, False
    # Locks and results are no part of the source. A changed name that is no file was deleted,
    # or is a submodule.
    edited = [name for name in changed if name in source or not (folder / name).is_file()]
    return commit, bool(edited or source.keys() & added)


def _git(folder: Path, *arguments: str) -> list[str]:
    """Run git without writing to the checkout, and return its NUL-separated output."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    output = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    return [os.fsdecode(entry) for entry in output.split(b"\0") if entry]
