"""Whose container is whose, so that none outlives its run and no run removes another's."""

import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.errors import EngineError

LABEL = "dev.repro-harness"
OWNER = f"{LABEL}.owner"
DEADLINE = f"{LABEL}.deadline"

_CLOCK_SKEW_SECONDS = 3600


class Interrupted(BaseException):
    """Unwinds a worker once the run has been told to stop. It is no error of any cell."""


def owner_labels(lifetime: float) -> dict[str, str]:
    # A CI job that is killed outright finds its own containers by this label.
    job = {"harness.job": name} if (name := os.environ.get("HARNESS_JOB")) else {}
    return job | {
        LABEL: "true",
        OWNER: f"{_process_space()}/{os.getpid()}",
        DEADLINE: str(int(time.time() + lifetime)),
    }


def is_abandoned(labels: Mapping[str, str]) -> bool:
    """Whether the owner is known to be dead, or the container is long past its time."""
    space, _, pid = labels.get(OWNER, "").rpartition("/")
    if space == _process_space() and pid.isdigit() and not _is_alive(int(pid)):
        return True
    deadline = labels.get(DEADLINE, "")
    return deadline.isdigit() and time.time() > int(deadline) + _CLOCK_SKEW_SECONDS


def _process_space() -> str:
    """Names the set of process ids that this process can see."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}/{namespace.stat().st_ino if namespace.exists() else 0}"


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


class OpenContainers:
    """The names that this process has handed out and not yet seen removed."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._changed = threading.Condition()
        self._closed = False

    def check(self) -> None:
        if self._closed:
            raise Interrupted

    @contextmanager
    def name(self) -> Iterator[str]:
        name = f"harness-{secrets.token_hex(6)}"
        with self._changed:
            self.check()
            self._names.add(name)
        try:
            yield name
        finally:
            with self._changed:
                self._names.discard(name)
                self._changed.notify_all()

    def close(self, remove: Callable[[str], None], patience: float = 30) -> None:
        """Remove them all, again and again: a worker may be in the middle of creating one."""
        self._closed = True
        give_up = time.monotonic() + patience
        while self._names and time.monotonic() < give_up:
            for name in self._names.copy():
                with suppress(EngineError):
                    remove(name)
            with self._changed:
                self._changed.wait_for(lambda: not self._names, timeout=0.5)
