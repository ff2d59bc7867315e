"""The user's own package: which commit it is, and its wheel, so that no layer holds its source."""

import io
import os
import subprocess
import tarfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from harness.engine.client import Engine
from harness.errors import BuildError, host_error
from harness.image.render import requirement_line
from harness.image.steps import explain_failed_step
from harness.lock.model import Lock
from harness.lock.project import read_build_system
from harness.lock.sandbox import open_sandbox
from harness.matrix.model import Environment
from harness.network import HostNetwork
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
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    output = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    return [os.fsdecode(entry) for entry in output.split(b"\0") if entry]


def build_project_wheel(
    engine: Engine,
    network: HostNetwork,
    image: str,
    environment: Environment,
    lock: Lock,
    source: Mapping[str, Path],
) -> dict[str, bytes]:
    """Build it in `image`, which has its dependencies and compilers, with the locked tools."""
    with open_sandbox(engine, network, image, environment) as sandbox:
        if lock.build_tools:
            pins = map(requirement_line, lock.build_tools)
            tools = sandbox.install_build_tools(pins, environment.indexes)
            if tools.exit_code:
                raise explain_failed_step(tools.output)
        built = sandbox.call_build_backend(source, read_build_system(source), "build_wheel")
        if built.exit_code:
            remedy = "Check that `pip wheel` works on it; compilers go under `apt`."
            error = BuildError("The project could not be built.", remedy, details=built.output)
            raise host_error(built.output) or error
        packed = sandbox.fetch("/tmp/built")
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        return {
            PurePosixPath(entry.name).name: content.read()
            for entry in archive
            if entry.isfile() and (content := archive.extractfile(entry))
        }
