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


class ContainerSandbox:
    """A running container that only sleeps, so that commands can be executed in it."""

    paths = _PATHS

    def __init__(self, container: Container, env: Mapping[str, str]) -> None:
        self._container = container
        self._env = env

    def put(self, content: Files) -> None:
        self._container.upload(content)

    def execute(self, command: Sequence[str]) -> Completed:
        # `with-host` applies the host's mirrors, and the logins that `_env` carries.
        done = self._container.execute(["with-host", *command], self._env)
        if done.exit_code in _KILLED:
            raise EngineError("The resolver's container was killed.", "Run it again.")
        return done


@contextmanager
def open_sandbox(
    engine: Engine, network: HostNetwork, image: str, indexes: Sequence[Index]
) -> Iterator[Sandbox]:
    """Start a container of `image` with the network, and remove it afterwards."""
    urls = [index.url for index in indexes]
    env = {**network.step_variables(urls), "HOME": _PATHS.scratch}
    spec = ContainerSpec(
        image,
        ["sleep", str(_LIFETIME_SECONDS)],
        lifetime=_LIFETIME_SECONDS,
        network=network.docker_network(urls),
        memory=engine.facts.memory // 2,
    )
    with created(engine, spec) as container:
        container.start()
        yield ContainerSandbox(container, env)
