"""Building a Dockerfile a step at a time, so that a layer that two builds want is built once."""

import re
from collections.abc import Callable
from dataclasses import replace

from harness.engine.archive import Files
from harness.engine.build import BuildRequest, build_image
from harness.engine.client import Engine
from harness.errors import BuildError, HarnessError, host_error
from harness.image.base import Bases
from harness.image.render import steps_of
from harness.matrix.model import Environment
from harness.mutex import host_lock
from harness.network import HostNetwork
from harness.stored import digest
from harness.text import without_colour, without_logins

_ATTEMPTS = 2


class StepBuilder:
    def __init__(self, engine: Engine, bases: Bases, network: HostNetwork) -> None:
        self._engine = engine
        self._bases = bases
        self._network = network
        self._built: set[str] = set()

    def build(
        self,
        environment: Environment,
        dockerfile: str,
        *,
        tag: str | None = None,
        context: Files | None = None,
        before_step: Callable[[str], None] = lambda step: None,
    ) -> str:
        """The id of the image. Earlier steps come from the engine's cache."""
        base = self._bases.with_host_settings(environment.base, environment.platform)
        indexes = [index.url for index in environment.indexes]
        request = BuildRequest(
            dockerfile,
            arguments={"BASE": base, **self._network.step_variables(indexes)},
            network=self._network.docker_network(indexes),
        )
        steps = steps_of(dockerfile)
        image = ""
        for count, step in enumerate(steps, start=1):
            is_last = count == len(steps)
            text = "\n\n".join(steps[:count]) + "\n"
            key = digest(base, text)[:24]
            with host_lock(f"step-{key}"):
                if key in self._built and not is_last:
                    continue
                before_step(step)
                files = context if context and "\nCOPY " in text else {}
                part = replace(
                    request, dockerfile=text, context=files, tag=tag if is_last else None
                )
                image = self._build_with_retry(part)
                self._built.add(key)
        return image

    def _build_with_retry(self, request: BuildRequest) -> str:
        attempt = 1
        while True:
            try:
                return build_image(self._engine, request)
            except BuildError as error:
                log = without_logins(without_colour(error.details), self._network.secrets)
                if attempt == _ATTEMPTS or not host_error(log):
                    raise explain_failed_step(log) from None
                attempt += 1


def explain_failed_step(log: str) -> HarnessError:
    if trouble := host_error(log):
        return trouble
    if re.search("Hash mismatch|DO NOT MATCH THE HASHES", log):
        cause = "The index serves another file than the one in the lock."
        remedy = "If the lock was made from another index or mirror, run `harness lock --upgrade`."
        return BuildError(cause, remedy, details=log)
    if missing := re.search(r"Unable to locate package (\S+)", log):
        return BuildError(f"Debian has no package {missing[1]}.", "Check `apt`.", details=log)
    if source := re.search(r"Failed to (?:download and )?build `([^`]+)`", log):
        remedy = "Choose a Python that it has wheels for, or add what it needs under `apt` (g++)."
        return BuildError(f"{source[1]} could not be built from source.", remedy, details=log)
    return BuildError("A build step failed.", "Its output is in the log.", details=log)
