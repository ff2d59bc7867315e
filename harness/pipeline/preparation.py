"""Locking and building many environments at once, where one's failure is no other's."""

import time
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from harness.errors import HarnessError, HostError
from harness.events import Event
from harness.image.builder import Build
from harness.matrix.model import Environment
from harness.pipeline.tasks import Task
from harness.pipeline.workshop import Workshop


@contextmanager
def contained() -> Iterator[None]:
    """A fault of the harness's own must cost one cell, not the run."""
    try:
        yield
    except HarnessError:
        raise
    except Exception as error:
        cause = f"The harness failed: {type(error).__name__}: {error}"
        remedy = "This is a bug. Please report it, with the log."
        raise HostError(cause, remedy, details=traceback.format_exc()) from error


class Preparation:
    def __init__(self, shop: Workshop, given: Mapping[str, Build] | None = None) -> None:
        """The environments in `given` are neither locked nor built again."""
        self._shop = shop
        self.builds = dict(given or {})
        self.locks = {name: build.lock for name, build in self.builds.items()}
        self.failures: dict[str, HarnessError] = {}

    def lock_tasks(self, environments: Iterable[Environment]) -> list[Task]:
        return [Task(("lock", e.name), "lock", partial(self._lock, e)) for e in environments]

    def build_tasks(self, environments: Iterable[Environment], *, to_run: bool) -> list[Task]:
        return [
            Task(("build", e.name), "build", partial(self._build, e, to_run), [("lock", e.name)])
            for e in environments
        ]

    def build_of(self, name: str) -> Build:
        if name in self.failures:
            raise self.failures[name]
        return self.builds[name]

    def _lock(self, environment: Environment) -> None:
        if environment.name not in self.locks:
            with self._recording(environment):
                self.locks[environment.name] = self._shop.saved_lock(environment)

    def _build(self, environment: Environment, to_run: bool) -> None:
        if (lock := self.locks.get(environment.name)) is None:
            return
        began = time.monotonic()
        with self._recording(environment):
            if to_run:
                self._shop.devices.check_fit(environment, lock)
            if environment.name in self.builds:
                return
            build = self.builds[environment.name] = self._shop.build(environment, lock)
            if build.image.fresh:
                summary = f"built {build.image.tag} in {time.monotonic() - began:.0f} s"
                self._shop.listener(Event("note", environment.name, summary))

    @contextmanager
    def _recording(self, environment: Environment) -> Iterator[None]:
        try:
            with contained():
                yield
        except HarnessError as error:
            self.failures[environment.name] = error
