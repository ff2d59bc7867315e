"""Moving an image between engines, and recognising it on the other side."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import docker.auth
import docker.errors

from harness.engine.client import Engine, engine_errors
from harness.errors import EngineError, HostError
from harness.stored import digest

_PUSHED = re.compile(r"digest: (sha256:[0-9a-f]{64})")
_LOADED = re.compile(r"Loaded image(?: ID)?: (\S+)")
_REFUSED = re.compile(r"denied|unauthorized|no basic auth|authentication|\b40[13]\b", re.IGNORECASE)
_SETTINGS = (
    *("Cmd", "Entrypoint", "Env", "ExposedPorts", "Healthcheck", "Labels", "OnBuild"),
    *("Shell", "StopSignal", "User", "Volumes", "WorkingDir"),
)


@dataclass(frozen=True)
class Identity:
    id: str
    """A hash of the configuration in the classic image store, and of a manifest in containerd's."""
    content: str
    """A hash of its layers and settings, which is the same in every store."""
    classic: bool

    def matches(self, other: "Identity") -> bool:
        comparable = self.classic and other.classic
        return self.content == other.content and (self.id == other.id or not comparable)


def identify(engine: Engine, reference: str) -> Identity | None:
    api: Any = engine.api
    with engine_errors(f"inspect {reference}"):
        try:
            image = api.inspect_image(reference)
        except docker.errors.NotFound:
            return None
        status = str(api.info().get("DriverStatus"))
    return Identity(image["Id"], content_of(image), "io.containerd.snapshotter" not in status)


def content_of(image: Mapping[str, Any]) -> str:
    # Engines differ in whether they report a setting that is empty.
    settings = {key: value for key in _SETTINGS if (value := (image["Config"] or {}).get(key))}
    layers = image["RootFS"]["Layers"]
    return "sha256:" + digest(image["Os"], image["Architecture"], layers, settings)


def push(engine: Engine, image: str, repository: str, tag: str) -> str:
    """Send it with the user's Docker login. Returns `repository@sha256:...`."""
    name = f"{repository}:{tag}"
    login = _login(repository)
    displaced = engine.find_image(name)
    engine.tag(image, name)
    try:
        with engine_errors(f"push {name}"):
            replies = engine.api.push(repository, tag, stream=True, decode=True, auth_config=login)
            # Only the classic store also sends the digest as data.
            digests = _PUSHED.findall(_text_of(replies, f"push {name}", repository))
        if not digests:
            raise EngineError(f"Docker stopped in the middle of pushing {name}.", "Run it again.")
    except BaseException:
        if displaced:
            engine.tag(displaced.id, name)
        else:
            engine.remove_image(name)
        raise
    return f"{repository}@{digests[-1]}"


def pull(engine: Engine, reference: str, platform: str) -> None:
    """Fetch `repository@sha256:...` with the user's Docker login."""
    repository = reference.partition("@")[0]
    doing = f"pull {reference}"
    login = _login(repository)
    with engine_errors(doing):
        try:
            replies = engine.api.pull(
                reference, platform=platform, stream=True, decode=True, auth_config=login
            )
        except docker.errors.APIError as error:
            raise _registry_error(str(error.explanation or error), doing, repository) from error
        _text_of(replies, doing, repository)


def save(engine: Engine, tag: str) -> Iterator[bytes]:
    """The archive that `docker save` would write."""
    with engine_errors(f"export {tag}"):
        yield from engine.api.get_image(tag)


def load(engine: Engine, archive: IO[bytes]) -> list[str]:
    """As `docker load`. Returns the tag, or else the id, of each image in the archive."""
    api: Any = engine.api
    loaded = []
    with engine_errors("load an archive"):
        for reply in api.load_image(archive):
            if failure := reply.get("errorDetail"):
                raise EngineError(
                    f"Docker could not load the archive: {failure.get('message')}",
                    "Check that the engine's disk has room.",
                )
            loaded += _LOADED.findall(reply.get("stream", ""))
    return loaded


def _login(repository: str) -> dict[str, Any]:
    """Empty where the user has none, as some engines refuse a push that has no login header."""
    registry, _ = docker.auth.resolve_repository_name(repository)
    try:
        return dict(docker.auth.load_config().resolve_authconfig(registry) or {})
    except (docker.errors.DockerException, ValueError) as error:
        raise HostError(
            f"Could not read your Docker login for {registry}: {error}",
            f"Run `docker login {registry}`.",
        ) from error


def _text_of(replies: Iterable[Mapping[str, Any]], doing: str, repository: str) -> str:
    """A failure arrives as one more reply, under a status of 200."""
    lines = []
    for reply in replies:
        if failure := reply.get("errorDetail"):
            raise _registry_error(failure.get("message", ""), doing, repository)
        if not reply.get("progress"):
            lines.append(reply.get("status", ""))
    return "\n".join(lines)


def _registry_error(message: str, doing: str, repository: str) -> EngineError:
    registry, _ = docker.auth.resolve_repository_name(repository)
    remedy = (
        f"Run `docker login {registry}`, with an account that may use {repository}."
        if _REFUSED.search(message)
        else f"Check the name, and that the engine can reach {registry}."
    )
    return EngineError(f"Docker could not {doing}: {message}", remedy)
