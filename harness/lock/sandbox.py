"""A container with the network, in which resolvers and strangers' setup.py files run."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from pypi_simple import PYPI_SIMPLE_ENDPOINT

from harness.engine.archive import Files
from harness.engine.client import Engine
from harness.engine.container import UPLOADS, Completed, Container, ContainerSpec, created
from harness.errors import EngineError
from harness.matrix.model import Environment, Index
from harness.network import HostNetwork
from harness.text import without_logins

UV = "/opt/harness/tools/bin/uv"
BUILD_TOOLS = "/tmp/build-tools"
_LIFETIME_SECONDS = 1800


@dataclass(frozen=True)
class BuildSystem:
    """A source tree's `[build-system]`. The defaults are those of a bare setup.py."""

    requires: tuple[str, ...] = ()
    backend: str = "setuptools.build_meta:__legacy__"
    backend_path: tuple[str, ...] = ()


class Sandbox:
    def __init__(self, container: Container, env: Mapping[str, str], network: HostNetwork) -> None:
        self._container = container
        self._env = env
        self._network = network
        self.put({"authorities.pem": network.certificates.encode()})

    def put(self, content: Files) -> None:
        """The files appear under `UPLOADS`."""
        self._container.upload(content)

    def run(self, *command: str) -> Completed:
        done = self._container.execute(["with-host", *self._todays_settings(), *command], self._env)
        if done.exit_code in (137, 143):
            raise EngineError("The resolver's container was killed.", "Run it again.")
        # An answer is parsed and never shown, and masking could change a name or a hash in it.
        stdout = self._masked(done.stdout) if done.exit_code else done.stdout
        return Completed(done.exit_code, stdout, self._masked(done.stderr))

    def run_script(self, python: str, name: str, *arguments: str) -> Completed:
        script = files("harness.lock").joinpath("in_image", name).read_bytes()
        self.put({name: script})
        return self.run(python, f"{UPLOADS}/{name}", *arguments)

    def run_uv(self, tied: Mapping[str, str], *command: str) -> Completed:
        """Run a command that calls uv. It sees each `tied` package on that index alone."""
        if not tied:
            return self.run(*command)
        routes = json.dumps([self._network.python_index or PYPI_SIMPLE_ENDPOINT, tied])
        return self.run_script("/usr/bin/python3", "route_indexes.py", routes, *command)

    def fetch(self, folder: str) -> bytes:
        """A tar archive of a folder's content."""
        return self._container.execute(["tar", "-cC", folder, "."], {}).stdout

    def install_build_tools(
        self, requirements: Iterable[str], indexes: Sequence[Index]
    ) -> Completed:
        self.put({"tools.txt": "\n".join(requirements).encode()})
        target = ("--target", BUILD_TOOLS, "-r", f"{UPLOADS}/tools.txt")
        tied = {name: index.url for index in indexes for name in index.packages}
        return self.run_uv(tied, UV, "pip", "install", "--no-deps", *target)

    def call_build_backend(
        self, source: Mapping[str, Path], system: BuildSystem, hook: str
    ) -> Completed:
        """Call a PEP 517 hook on a copy of `source`. What it makes is in /tmp/built."""
        self.put({f"project/{name}": path for name, path in source.items()})
        call = json.dumps([system.backend, system.backend_path, hook])
        return self.run_script("python", "build_backend.py", call)

    def _todays_settings(self) -> list[str]:
        """An image keeps the mirror and authorities that it was built under. Replace them."""
        variables = dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT"), f"{UPLOADS}/authorities.pem")
        if mirror := self._network.python_index:
            variables |= {"PIP_INDEX_URL": mirror, "UV_INDEX_URL": mirror}
        settings = (f"{name}={value}" for name, value in variables.items())
        return ["env", "-u", "PIP_INDEX_URL", "-u", "UV_INDEX_URL", *settings]

    def _masked(self, output: bytes) -> bytes:
        return without_logins(output.decode(errors="replace"), self._network.secrets).encode()


@contextmanager
def open_sandbox(
    engine: Engine, network: HostNetwork, image: str, environment: Environment
) -> Iterator[Sandbox]:
    indexes: Sequence[str] = [index.url for index in environment.indexes]
    env = {
        **network.step_variables(indexes),
        "HOME": "/tmp",
        "NO_COLOR": "1",
        "PYTHONPATH": BUILD_TOOLS,
        "UV_PYTHON": "/opt/env/bin/python",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_NO_WRAP": "1",
    }
    spec = ContainerSpec(
        image,
        ["sleep", str(_LIFETIME_SECONDS)],
        lifetime=_LIFETIME_SECONDS,
        network=network.docker_network(indexes),
        memory=engine.facts.memory // 2,
    )
    with created(engine, spec) as container:
        container.start()
        yield Sandbox(container, env, network)
