"""The image that builds start from: pulled or bootstrapped, plus the host's settings."""

from dataclasses import dataclass

from harness.engine.build import BuildRequest, build_image
from harness.engine.client import Engine
from harness.engine.ownership import LABEL
from harness.errors import EngineError
from harness.events import Listener, activity
from harness.image.bootstrap import bootstrap_debian
from harness.image.render import render_host_settings
from harness.matrix.model import DEFAULT_BASE, DEFAULT_PLATFORM
from harness.mutex import host_lock
from harness.network import HostNetwork
from harness.stored import digest

LOCAL_BASE = "harness-base:local"
"""The default base with this host's settings, for use with a plain `docker build`."""


@dataclass(frozen=True)
class Base:
    id: str
    description: str


class Bases:
    def __init__(self, engine: Engine, network: HostNetwork, listener: Listener) -> None:
        self._engine = engine
        self._network = network
        self._listener = listener
        self._found: dict[tuple[str, str], Base] = {}

    def find(self, name: str = DEFAULT_BASE, platform: str = DEFAULT_PLATFORM) -> Base:
        with host_lock(f"base-{digest(name, platform)[:16]}"):
            if (name, platform) not in self._found:
                found = self._present(name, platform) or self._obtain(name, platform)
                self._found[name, platform] = found
            return self._found[name, platform]

    def with_host_settings(self, name: str, platform: str) -> str:
        """The tag of that base plus the authorities and mirrors that build steps read."""
        base = self.find(name, platform)
        context = {
            "host/authorities.pem": self._network.certificates.encode(),
            "host/host.sh": render_host_settings(self._network).encode(),
        }
        content = digest(base.id, context)[:16]
        tag = f"harness-base:{content}"
        with host_lock(f"host-{content}"):
            if not self._engine.find_image(tag):
                dockerfile = f"FROM {base.id}\nLABEL {LABEL}=true\nCOPY host /etc/harness\n"
                build_image(self._engine, BuildRequest(dockerfile, context, tag=tag))
                if (name, platform) == (DEFAULT_BASE, DEFAULT_PLATFORM):
                    self._engine.tag(tag, LOCAL_BASE)
        return tag

    def _present(self, name: str, platform: str) -> Base | None:
        # The bootstrapped one comes first, or a later pull would change every image's tag.
        made = self._engine.find_image(_bootstrap_tag(platform)) if name == DEFAULT_BASE else None
        if made:
            return Base(made.id, f"Debian 12, bootstrapped ({made.id[:19]})")
        pulled = self._engine.find_image(name)
        if pulled and platform.startswith(pulled.platform):
            return Base(pulled.id, f"{name}, pulled ({pulled.id[:19]})")
        return None

    def _obtain(self, name: str, platform: str) -> Base:
        try:
            with activity(self._listener, name, "pulling"):
                self._engine.pull(name, platform)
        except EngineError as error:
            if name != DEFAULT_BASE:
                remedy = "Check `base` in the matrix, and `docker login`."
                raise EngineError(error.cause, remedy, details=error.details) from error
            with activity(self._listener, name, "no registry answers; bootstrapping Debian"):
                bootstrap_debian(self._engine, self._network, platform, _bootstrap_tag(platform))
        if base := self._present(name, platform):
            return base
        raise EngineError(f"{name} has no image for {platform}.", "Change `base` or `platform`.")


def _bootstrap_tag(platform: str) -> str:
    return f"harness-debian:12-{platform.split('/')[1]}"
