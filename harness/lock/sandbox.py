"""Running packaging tools away from the host, since resolving or building can run any setup.py.

A runtime provides a `Sandbox`, which only takes files and runs commands. `PackagingTools` runs
uv, pip and build backends in one, in the same way for every runtime.
"""

import io
import json
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Protocol

from pypi_simple import PYPI_SIMPLE_ENDPOINT

from harness.lock.project import BuildSystem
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
class SandboxPaths:
    """Absolute paths, as a command in the sandbox sees them."""

    uploads: str
    """The folder that `Sandbox.put` writes to. Commands only read it."""
    scratch: str
    """A folder that commands may write to, and that no other sandbox shares."""
    python: str
    """The environment's Python."""
    uv: str
    tool_python: str
    """Python 3.7 or later, with pip, for the harness's own scripts."""


class Sandbox(Protocol):
    """A disposable POSIX system with an environment's Python, the network, and no user's files."""

    @property
    def paths(self) -> SandboxPaths: ...

    def put(self, content: Files) -> None:
        """Write files under `paths.uploads`. Each is given by its content, or as a host's file."""

    def execute(self, command: Sequence[str]) -> Completed:
        """Run a command to its end, with the host's proxies and its logins for the indexes.

        Raise `HostError` if it was killed, so that this is not taken for the tool's own failure.
        """


class PackagingTools:
    """Runs packaging tools in a sandbox, with the host's index and certificate authorities."""

    def __init__(self, sandbox: Sandbox, network: HostNetwork, *, may_build: bool = True) -> None:
        """Without `may_build`, uv fails wherever it would run a package's code."""
        self._may_build = may_build
        self.paths = sandbox.paths
        self._sandbox = sandbox
        self._network = network
        self.default_index = network.python_index or PYPI_SIMPLE_ENDPOINT
        self._build_tools = f"{self.paths.scratch}/build-tools"
        self._calls = 0  # of build backends, each of which gets folders of its own
        self._built = ""
        self._authorities = self.put("authorities.pem", network.certificates)

    def put(self, name: str, text: str) -> str:
        """Write a text file into the sandbox, and return its path there."""
        self._sandbox.put({name: text.encode()})
        return f"{self.paths.uploads}/{name}"

    def put_folder(self, name: str, content: Files) -> str:
        """Write a folder into the sandbox, and return its path there."""
        self._sandbox.put({f"{name}/{path}": file for path, file in content.items()})
        return f"{self.paths.uploads}/{name}"

    def run(self, *command: str) -> Completed:
        """Run a command, and mask the logins in any of its output that may be shown."""
        # The sandbox may have been prepared under another mirror. Only today's counts.
        unset = ["-u", "PIP_INDEX_URL", "-u", "UV_INDEX_URL"]
        settings = [f"{name}={value}" for name, value in self._variables().items()]
        done = self._sandbox.execute(["env", *unset, *settings, *command])
        # After a success stdout is only parsed, and masking could change a name or hash in it.
        stdout = self._masked(done.stdout) if done.exit_code else done.stdout
        return Completed(done.exit_code, stdout, self._masked(done.stderr))

    def script(self, name: str) -> str:
        """Put one of the scripts in `in_image/` into the sandbox, and return its path there."""
        return self.put(name, files("harness.lock").joinpath("in_image", name).read_text("utf-8"))

    def run_routed(self, indexes: Sequence[Index], *command: str) -> Completed:
        """Run a resolver or installer, so that each package is sought only on its own index."""
        if not self._may_build:
            # uv questions Python in isolated mode, but its builds obey PYTHONPATH.
            guard = self.put_folder("no-builds", {"sitecustomize.py": b"import os; os._exit(1)"})
            command = ("env", f"PYTHONPATH={guard}", *command)
        if not indexes:
            return self.run(*command)
        listing = json.dumps([self.default_index, list(map(asdict, indexes))])
        routes = self.put("indexes.json", listing)
        return self.run(self.paths.tool_python, self.script("route_indexes.py"), routes, *command)

    def install_build_tools(
        self, requirements: Iterable[str], indexes: Sequence[Index]
    ) -> Completed:
        """Install packages for later commands to import, leaving the environment as it is."""
        listing = self.put("tools.txt", "\n".join(requirements))
        options = ["--no-deps", "--target", self._build_tools, "-r", listing]
        return self.run_routed(indexes, self.paths.uv, "pip", "install", *options)

    def call_build_backend(
        self, source: Mapping[str, Path], system: BuildSystem, hook: str
    ) -> Completed:
        """Call a PEP 517 hook on a copy of `source`."""
        self._calls += 1
        self._built = f"{self.paths.scratch}/built-{self._calls}"
        call = {
            "backend": system.backend,
            "backend_path": system.backend_path,
            "hook": hook,
            "source": self.put_folder(f"project-{self._calls}", source),
            "copy": f"{self.paths.scratch}/project-{self._calls}",
            "output": self._built,
            "build_tools": self._build_tools,
        }
        return self.run(self.paths.python, self.script("build_backend.py"), json.dumps(call))

    def built_files(self) -> dict[str, bytes]:
        """Return the files that the last build backend made, by name."""
        packed = self._sandbox.execute(["tar", "-cC", self._built, "."]).stdout
        built = {}
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            for entry in archive:
                content = archive.extractfile(entry) if entry.isfile() else None
                if content:
                    built[PurePosixPath(entry.name).name] = content.read()
        return built

    def _variables(self) -> dict[str, str]:
        variables = {
            "SSL_CERT_FILE": self._authorities,
            "PIP_CERT": self._authorities,
            "PYTHONPATH": self._build_tools,
            "UV_PYTHON": self.paths.python,
            "UV_PYTHON_DOWNLOADS": "never",
            # Error messages are parsed, so they must be plain and unwrapped.
            "NO_COLOR": "1",
            "UV_NO_WRAP": "1",
        }
        mirror = self._network.python_index
        if mirror:
            variables |= {"PIP_INDEX_URL": mirror, "UV_INDEX_URL": mirror}
        return variables

    def _masked(self, output: bytes) -> bytes:
        return without_logins(output.decode(errors="replace"), self._network.secrets).encode()
