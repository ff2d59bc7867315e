"""The resolvers' sandbox, as a container of the environment's Python."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from harness.errors import EngineError
from harness.lock.sandbox import Completed, Sandbox, SandboxPaths
from harness.matrix.model import Index
from harness.network import HostNetwork
from harness.runtime.docker.container import UPLOADS, Container, ContainerSpec, created
from harness.runtime.docker.engine import Engine
from harness.tree import Files

_PATHS = SandboxPaths(
    uploads=UPLOADS,
    scratch="/tmp",
    uv="/opt/harness/tools/bin/uv",
    python="/opt/env/bin/python",
    tool_python="/usr/bin/python3",
)
_LIFETIME_SECONDS = 1800
_KILLED = (137, 143)  # a shell's statuses for SIGKILL and SIGTERM


class ContainerSandbox(Sandbox):
    def __init__(self, container: Container, env: Mapping[str, str], network: HostNetwork) -> None:
        super().__init__(_PATHS, network)
        self._container = container
        self._env = env
        self.put({"authorities.pem": network.certificates.encode()})

    def put(self, content: Files) -> None:
        self._container.upload(content)

    def execute(self, command: Sequence[str]) -> Completed:
        done = self._container.execute(["with-host", *self._todays_settings(), *command], self._env)
        if done.exit_code in _KILLED:
            raise EngineError("The resolver's container was killed.", "Run it again.")
        return done

    def _todays_settings(self) -> list[str]:
        """An image keeps the mirror and authorities that it was built under. Replace them."""
        variables = dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT"), f"{UPLOADS}/authorities.pem")
        if mirror := self._network.python_index:
            variables |= {"PIP_INDEX_URL": mirror, "UV_INDEX_URL": mirror}
        settings = (f"{name}={value}" for name, value in variables.items())
        return ["env", "-u", "PIP_INDEX_URL", "-u", "UV_INDEX_URL", *settings]


@contextmanager
def open_sandbox(
    engine: Engine, network: HostNetwork, image: str, indexes: Sequence[Index]
) -> Iterator[Sandbox]:
    urls = [index.url for index in indexes]
    env = {
        **network.step_variables(urls),
        "HOME": _PATHS.scratch,
        "NO_COLOR": "1",
        "PYTHONPATH": _PATHS.build_tools,
        "UV_PYTHON": _PATHS.python,
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_NO_WRAP": "1",
    }
    spec = ContainerSpec(
        image,
        ["sleep", str(_LIFETIME_SECONDS)],
        lifetime=_LIFETIME_SECONDS,
        network=network.docker_network(urls),
        memory=engine.facts.memory // 2,
    )
    with created(engine, spec) as container:
        container.start()
        yield ContainerSandbox(container, env, network)
