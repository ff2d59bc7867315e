"""The environments that a search makes up."""

from dataclasses import asdict, dataclass, field, replace
from datetime import date
from functools import cached_property

from packaging.utils import canonicalize_version

from harness.lock.model import Lock
from harness.matrix.model import Environment
from harness.matrix.names import name_from
from harness.stored import digest


@dataclass(frozen=True, eq=False)
class Candidate:
    """An environment that is not locked yet. Two are equal if they ask for the same."""

    label: str
    environment: Environment
    prefer: Lock | None = field(default=None, repr=False)
    later_days: tuple[date, ...] = ()
    """Where `as_of` may move to, in turn, if nothing resolves."""
    in_matrix: bool = False
    """Whether the user wrote it, so that its saved lock counts and its image is kept."""
    forced: tuple[tuple[str, str], ...] = ()
    """The packages and versions that the step is about. Its lock must hold exactly these."""

    @classmethod
    def as_written(cls, environment: Environment) -> "Candidate":
        return cls(environment.name, environment, in_matrix=True)

    @property
    def named(self) -> Environment:
        """The environment, under a name that says in progress lines which step it is."""
        name = self.label if self.in_matrix else name_from(self.label)
        return replace(self.environment, name=name)

    def mismatch(self, lock: Lock) -> str | None:
        """Describe a forced package that the lock has at another version, if there is one."""
        for name, version in self.forced:
            locked = lock.versions.get(name, version)
            if canonicalize_version(locked) != canonicalize_version(version):
                return f"{name} {locked} was locked in place of {version}."
        return None

    @cached_property
    def key(self) -> str:
        preferred = self.prefer and self.prefer.model_dump(mode="json")
        return digest(asdict(self.environment), preferred, self.later_days)[:24]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Candidate) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True)
class Locked:
    environment: Environment
    lock: Lock

    @cached_property
    def contents(self) -> str:
        """A digest of what an image of it holds, however that was asked for."""
        lock, environment = self.lock, self.environment
        installed = lock.model_dump(mode="json", include={"interpreter", "conda", "cuda", "apt"})
        packages = sorted((each.name, each.version, sorted(each.hashes)) for each in lock.packages)
        where = environment.base, lock.platform, environment.project
        return digest(installed, packages, lock.env, where)[:24]
