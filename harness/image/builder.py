"""From a lock to a checked image, tagged by content so that one that exists costs a look-up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from harness.engine.client import Engine
from harness.engine.container import ContainerSpec, run_once
from harness.errors import EngineError, HostError
from harness.events import Listener, activity
from harness.image.base import Bases
from harness.image.inventory import Inventory, check_against_lock, project_name, take_inventory
from harness.image.project import Checkout, build_project_wheel, git_state
from harness.image.render import render_dockerfile, render_interpreter
from harness.image.steps import StepBuilder
from harness.lock.model import CondaPackage, Lock
from harness.lock.project import project_files
from harness.matrix.model import Environment
from harness.network import HostNetwork
from harness.stored import digest
from harness.tree import content_digest

REPOSITORY = "harness-env"
# Wheels unpack to about three times their size, and a commit holds a second copy for a while.
_DISK_PER_DOWNLOADED_BYTE = 6
_WORTH_CHECKING_BYTES = 50_000_000
_NO_COMMIT = (None, False)


@dataclass(frozen=True)
class Image:
    id: str
    tag: str
    size: int
    inventory: Inventory
    base: str | None
    fresh: bool
    """Whether this call built it."""

    @property
    def python(self) -> str:
        return self.inventory.python

    @property
    def packages(self) -> dict[str, str]:
        return self.inventory.packages


@dataclass(frozen=True)
class Build:
    environment: Environment
    lock: Lock
    image: Image
    checkout: Checkout | None = None
    """The environment's `project`, if it has one."""


class Builder:
    def __init__(self, engine: Engine, network: HostNetwork, listener: Listener) -> None:
        self.bases = Bases(engine, network, listener)
        self._engine = engine
        self._network = network
        self._listener = listener
        self._steps = StepBuilder(engine, self.bases, network)

    def interpreter_image(
        self, environment: Environment, python: str, interpreter: Sequence[CondaPackage]
    ) -> str:
        dockerfile = render_interpreter(environment, python, interpreter)
        tag = self._tag(environment, dockerfile)
        if not self._engine.find_image(tag):
            with activity(self._listener, environment.name, f"building Python {python}"):
                self._steps.build(environment, dockerfile, tag=tag)
        return tag

    def build(self, environment: Environment, lock: Lock) -> Build:
        dockerfile = render_dockerfile(environment, lock)
        source = project_files(environment.project) if environment.project else {}
        state = git_state(environment.project.path, source) if environment.project else _NO_COMMIT
        tag = self._tag(environment, dockerfile, content_digest(source))
        fresh = self._engine.find_image(tag) is None
        if fresh:
            with activity(self._listener, environment.name, "building"):
                check = partial(self._check_room, environment, lock)
                build = partial(self._steps.build, environment, before_step=check)
                wheel = {}
                if source:
                    beneath = build(dockerfile.partition("\nCOPY ")[0])
                    wheel = build_project_wheel(
                        self._engine, self._network, beneath, environment, lock, source
                    )
                build(dockerfile, tag=tag, context=wheel)
        base = self.bases.find(environment.base, environment.platform).description
        return self._checked(environment, lock, tag, base, fresh, state)

    def adopt(self, environment: Environment, lock: Lock, image: str) -> Build:
        """Take an image that was built elsewhere, if it holds what `lock` says."""
        return self._checked(environment, lock, image, base=None, fresh=False, state=_NO_COMMIT)

    def free_bytes(self, base_id: str) -> int:
        """Asked from inside a container, since the engine's disk need not be this host's."""
        done = run_once(self._engine, ContainerSpec(base_id, ["stat", "-f", "-c", "%a %S", "/"]))
        if done.exit_code:
            raise EngineError("The engine's free space could not be read.", details=done.output)
        blocks, size = map(int, done.stdout.split())
        return blocks * size

    def _tag(self, environment: Environment, *content: str) -> str:
        base = self.bases.find(environment.base, environment.platform)
        tag = f"{REPOSITORY}:{digest(base.id, *content)[:20]}"
        self._engine.lease.add(base.id, tag)
        return tag

    def _checked(
        self,
        environment: Environment,
        lock: Lock,
        tag: str,
        base: str | None,
        fresh: bool,
        state: tuple[str | None, bool],
    ) -> Build:
        stored = self._engine.find_image(tag)
        if stored is None:
            raise EngineError(f"The image {tag} is not on this engine.", "Run again to build it.")
        inventory = take_inventory(self._engine, stored.id)
        check_against_lock(inventory, environment, lock)
        image = Image(stored.id, tag, stored.size, inventory, base, fresh)
        if not environment.project:
            return Build(environment, lock, image)
        name = project_name(inventory, lock) or environment.project.path.name
        commit, dirty = state
        checkout = Checkout(name=name, version=image.packages.get(name), commit=commit, dirty=dirty)
        return Build(environment, lock, image, checkout)

    def _check_room(self, environment: Environment, lock: Lock, step: str) -> None:
        cuda_conda, cuda_wheels = (lock.cuda.conda, lock.cuda.wheels) if lock.cuda else ((), ())
        download = sum(p.size for p in (*lock.conda, *cuda_conda) if p.sha256 in step)
        download += sum(p.size for p in (*lock.packages, *cuda_wheels) if p.hashes[0] in step)
        if download < _WORTH_CHECKING_BYTES:
            return
        needed = download * _DISK_PER_DOWNLOADED_BYTE
        free = self.free_bytes(self.bases.find(environment.base, environment.platform).id)
        if free < needed:
            raise HostError(
                f"The next layer of {environment.name} needs about {needed / 1e9:.1f} GB, "
                f"and the engine has {free / 1e9:.1f} GB free.",
                "Free some with `harness clean`.",
            )
