"""A confined place with the network, in which resolvers and strangers' setup.py files run."""

import io
import json
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path, PurePosixPath

from pypi_simple import PYPI_SIMPLE_ENDPOINT

from harness.matrix.model import Index
from harness.network import HostNetwork
from harness.text import without_logins
from harness.tree import Files


@dataclass(frozen=True)
class Completed:
    """A command that has ended."""

    exit_code: int
    stdout: bytes
    stderr: bytes

    @property
    def output(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")


@dataclass(frozen=True)
class BuildSystem:
    """A source tree's `[build-system]`. The defaults are those of a bare setup.py."""

    requires: tuple[str, ...] = ()
    backend: str = "setuptools.build_meta:__legacy__"
    backend_path: tuple[str, ...] = ()


@dataclass(frozen=True)
class SandboxPaths:
    """Where things are, as seen from inside a sandbox."""

    uploads: str
    """The folder in which `put` makes files appear. It may be read-only."""
    scratch: str
    uv: str
    python: str
    """The environment's Python, which may be as old as 2.7."""
    tool_python: str
    """A recent Python, for the harness's own scripts."""

    @property
    def build_tools(self) -> str:
        """The folder for build backends, which must be on `PYTHONPATH`."""
        return f"{self.scratch}/build-tools"


class Sandbox(ABC):
    """A runtime supplies `put` and `execute`, and the resolvers use the rest."""

    def __init__(self, paths: SandboxPaths, network: HostNetwork) -> None:
        self.paths = paths
        self._network = network

    @abstractmethod
    def put(self, content: Files) -> None:
        """Make the files appear under `paths.uploads`."""

    @abstractmethod
    def execute(self, command: Sequence[str]) -> Completed:
        """Run a command with the host's mirrors, proxies and logins."""

    def run(self, *command: str) -> Completed:
        """Run a command, and mask passwords in whatever of its output may be shown."""
        done = self.execute(command)
        # An answer is parsed and never shown, and masking could change a name or a hash in it.
        stdout = self._masked(done.stdout) if done.exit_code else done.stdout
        return Completed(done.exit_code, stdout, self._masked(done.stderr))

    def run_script(self, python: str, name: str, *arguments: str) -> Completed:
        """Run one of the scripts in `in_image/`."""
        script = files("harness.lock").joinpath("in_image", name).read_bytes()
        self.put({name: script})
        return self.run(python, f"{self.paths.uploads}/{name}", *arguments)

    def run_uv(self, tied: Mapping[str, str], *command: str) -> Completed:
        """Run a command that calls uv. It sees each `tied` package on that index alone."""
        if not tied:
            return self.run(*command)
        routes = json.dumps([self._network.python_index or PYPI_SIMPLE_ENDPOINT, tied])
        return self.run_script(self.paths.tool_python, "route_indexes.py", routes, *command)

    def install_build_tools(
        self, requirements: Iterable[str], indexes: Sequence[Index]
    ) -> Completed:
        self.put({"tools.txt": "\n".join(requirements).encode()})
        target = ("--target", self.paths.build_tools, "-r", f"{self.paths.uploads}/tools.txt")
        tied = {name: index.url for index in indexes for name in index.packages}
        return self.run_uv(tied, self.paths.uv, "pip", "install", "--no-deps", *target)

    def call_build_backend(
        self, source: Mapping[str, Path], system: BuildSystem, hook: str
    ) -> Completed:
        """Call a PEP 517 hook on a copy of `source`. `built_files` returns what it made."""
        self.put({f"project/{name}": path for name, path in source.items()})
        call = json.dumps([system.backend, system.backend_path, hook])
        return self.run_script(self.paths.python, "build_backend.py", call)

    def built_files(self) -> dict[str, bytes]:
        """Return the files that the build backend made, by name."""
        packed = self.execute(["tar", "-cC", f"{self.paths.scratch}/built", "."]).stdout
        built = {}
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            for entry in archive:
                if entry.isfile() and (content := archive.extractfile(entry)):
                    built[PurePosixPath(entry.name).name] = content.read()
        return built

    def _masked(self, output: bytes) -> bytes:
        return without_logins(output.decode(errors="replace"), self._network.secrets).encode()
