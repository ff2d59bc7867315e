"""Containers of an environment's Python, in which resolvers, builds and the store's keeper run."""

import atexit
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness.errors import EngineError, HostError, Interrupted
from harness.lock.sandbox import Completed, Sandbox, SandboxPaths
from harness.matrix.model import Index
from harness.network import HostNetwork
from harness.runtime.docker.container import UPLOADS, Container, ContainerSpec, Volume, created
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
_TRUSTED_LIFETIME_SECONDS = 4 * 3600  # lent only in its first half hour, for downloads of any size
_KILLED = (137, 143)  # a shell's statuses for SIGKILL and SIGTERM


class ContainerSandbox:
    """A running container that only sleeps, so that commands can be executed in it."""

    paths = _PATHS

    def __init__(self, container: Container, env: Mapping[str, str]) -> None:
        self._container = container
        self._env = env
        self._unsent: Files = {}

    def put(self, content: Files) -> None:
        # An upload costs the same whatever its size, so they go together with the next command.
        self._unsent = {**self._unsent, **content}

    def execute(self, command: Sequence[str]) -> Completed:
        if self._unsent:
            self._container.upload(self._unsent)
            self._unsent = {}
        # `with-host` applies the host's mirrors, and the logins that `_env` carries.
        done = self._container.execute(["with-host", *command], self._env)
        if done.exit_code in _KILLED:
            raise EngineError("The packaging tools' container was killed.", "Run it again.")
        return done


@contextmanager
def open_sandbox(
    engine: Engine,
    network: HostNetwork,
    image: str,
    indexes: Sequence[Index],
    mounts: Mapping[str, Path] | None = None,
) -> Iterator[Sandbox]:
    """Start a container of `image` with the network, and remove it afterwards."""
    spec = replace(_idle_spec(engine, network, image, indexes), mounts=mounts or {})
    with created(engine, spec) as container:
        container.start()
        yield ContainerSandbox(container, _variables(network, indexes))


@dataclass(frozen=True)
class _Running:
    """A container of `TrustedSandboxes`."""

    spec: ContainerSpec
    container: Container
    removal: ExitStack
    started: float


class TrustedSandboxes:
    """Containers that can write to a volume, and are used again and again.

    No package's code may run in one: it could leave something for the next borrower.
    """

    def __init__(self, engine: Engine, network: HostNetwork, volume: Volume, at: str) -> None:
        self._engine = engine
        self._network = network
        self._volume = volume
        self._at = at
        self._idle: list[_Running] = []
        self._guard = threading.Lock()
        atexit.register(self.remove_idle)  # for a program that never closes its pipeline

    @contextmanager
    def borrow(self, image: str, indexes: Sequence[Index]) -> Iterator[Sandbox]:
        """Yield a container of `image` that nobody else is using."""
        spec = replace(
            _idle_spec(self._engine, self._network, image, indexes, _TRUSTED_LIFETIME_SECONDS),
            shared={self._at: self._volume.name},
            user="0:0",  # who owns a new volume; it has no capabilities
        )
        running = self._take(spec) or self._start(spec)
        variables = _variables(self._network, indexes) | {"UV_CACHE_DIR": self._at}
        try:
            yield ContainerSandbox(running.container, variables)
        except BaseException as error:
            # A lock that fails leaves the container sound. After anything else, it may not be.
            if isinstance(error, HostError) or not isinstance(error, Exception):
                running.removal.close()
                self._engine.containers.check()
                raise
            self._give_back(running)
            raise
        self._give_back(running)

    def remove_idle(self) -> None:
        with self._guard:
            idle, self._idle = self._idle, []
        for running in idle:
            running.removal.close()

    def _take(self, spec: ContainerSpec) -> _Running | None:
        with self._guard:
            for running in self._idle:
                if running.spec == spec and time.monotonic() < running.started + _LIFETIME_SECONDS:
                    self._idle.remove(running)
                    return running
        return None

    def _start(self, spec: ContainerSpec) -> _Running:
        self._volume.folder()  # or the engine would create it with no label
        with ExitStack() as stack:
            container = stack.enter_context(created(self._engine, spec))
            container.start()
            return _Running(spec, container, stack.pop_all(), time.monotonic())

    def _give_back(self, running: _Running) -> None:
        with self._guard:
            self._idle.append(running)
        try:
            self._engine.containers.check()
        except Interrupted:
            self.remove_idle()
            raise


def _idle_spec(
    engine: Engine,
    network: HostNetwork,
    image: str,
    indexes: Sequence[Index],
    lifetime: int = _LIFETIME_SECONDS,
) -> ContainerSpec:
    return ContainerSpec(
        image,
        ["sleep", str(lifetime)],
        lifetime=lifetime,
        network=network.docker_network(index.url for index in indexes),
        memory=engine.facts.memory // 2,
    )


def _variables(network: HostNetwork, indexes: Sequence[Index]) -> dict[str, str]:
    return {**network.step_variables(index.url for index in indexes), "HOME": _PATHS.scratch}
