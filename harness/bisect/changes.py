"""What differs between two locked environments, and which of it could be to blame."""

from typing import Literal

from packaging.version import InvalidVersion, Version

from harness.bisect.candidate import Locked
from harness.stored import Record

Kind = Literal["package", "python", "cuda", "cudnn", "variable", "setting"]

SETTINGS = ("conda", "apt", "base", "platform", "project")
"""The keys of an environment that can only be moved whole."""


class Change(Record):
    """One thing on the good side and on the bad side. None where it is absent."""

    name: str
    good: str | None
    bad: str | None
    kind: Kind = "package"

    @property
    def is_fix(self) -> bool:
        """Whether the good version is the later one."""
        return self.has_releases and Version(self.good or "") > Version(self.bad or "")

    @property
    def has_releases(self) -> bool:
        """Whether other versions may lie between the two."""
        try:
            Version(self.good or ""), Version(self.bad or "")
        except InvalidVersion:
            return False
        return self.kind in ("package", "python", "cuda", "cudnn")

    def spell(self, value: str | None) -> str:
        if value is None:
            return f"{self.name} unset" if self.kind == "variable" else f"no {self.name}"
        return f"{self.name}={value}" if self.kind == "variable" else f"{self.name} {value}"


def changes(good: Locked, bad: Locked) -> list[Change]:
    before, after = _values(good), _values(bad)
    return [
        Change(kind=kind, name=name, good=before.get((kind, name)), bad=after.get((kind, name)))
        for kind, name in sorted(before.keys() | after.keys())
        if before.get((kind, name)) != after.get((kind, name))
    ]


def suspects(good: Locked, bad: Locked) -> tuple[Change, ...]:
    """The changes that can be made on their own, those that are cheapest to build first."""
    found = changes(good, bad)
    changed = {change.name for change in found if change.kind == "package"}
    sides = good, bad
    packages = [package for side in sides for package in side.lock.packages]
    chosen = {name for side in sides for name in (*side.lock.named, *side.environment.omit)}
    chosen |= {each.name for side in sides for each in side.environment.requirements}
    brought = {name for each in packages if each.name in changed for name in each.requires}
    sizes = {package.name: package.size for package in packages}

    def follows(change: Change) -> bool:
        """A dependency that only one side has comes and goes with whatever requires it."""
        one_sided = change.kind == "package" and None in (change.good, change.bad)
        return one_sided and change.name in brought - chosen

    def cost(change: Change) -> tuple[bool, int]:
        size = sizes[change.name] if change.kind == "package" else 0
        return change.kind not in ("variable", "package"), size

    return tuple(sorted((change for change in found if not follows(change)), key=cost))


def _values(locked: Locked) -> dict[tuple[Kind, str], str | None]:
    lock, environment = locked.lock, locked.environment
    values: dict[tuple[Kind, str], str | None] = {("python", "python"): lock.python}
    values |= {("package", name): version for name, version in lock.versions.items()}
    values |= {("variable", name): value for name, value in environment.env.items()}
    values |= {("setting", name): _spelled(getattr(environment, name)) for name in SETTINGS}
    # Where the framework's wheels bring CUDA, it is among the packages.
    if lock.cuda and lock.cuda.provider == "framework":
        values["cuda", "cuda"] = "auto"
    elif lock.cuda:
        values["cuda", "cuda"], values["cudnn", "cudnn"] = lock.cuda.cuda, lock.cuda.cudnn
        values["setting", "omit"] = _spelled(lock.cuda.omit)
    return values


def _spelled(setting: object) -> str | None:
    if isinstance(setting, tuple):
        return " ".join(sorted(setting)) or None
    return None if setting is None else str(getattr(setting, "path", setting))
