"""The stacks that triage tries: the reported one, its variations, and those of other releases."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from packaging.version import Version

from harness.frameworks import family
from harness.intake.packages import series, tied_to
from harness.intake.propose import ANY
from harness.intake.yaml_edit import Keys
from harness.lock.index import Release, ReleaseHistory
from harness.lock.model import Lock
from harness.matrix.values import name_from
from harness.stored import digest

_SOON_AFTER = timedelta(days=14)


@dataclass(frozen=True)
class Stack:
    """An environment, in the terms of a matrix file."""

    packages: Mapping[str, str]
    """Versions by name. The first package is the one that the report seems to be about."""
    as_of: date
    python: str | None = None
    overrides: Mapping[str, str] = field(default_factory=dict)
    conda: Mapping[str, str] = field(default_factory=dict)
    settings: Keys = field(default_factory=dict)
    """Any other keys: `cuda`, `cudnn`, `env` and `omit`."""
    repairs: tuple[str, ...] = field(default=(), compare=False)
    """One sentence for each way in which it differs from what the report says."""
    stands_in_for: str | None = field(default=None, compare=False)
    """The reported build, such as `scipy 1.9.0.dev0`, if a release has taken its place."""
    needed: tuple[str, ...] = field(default=(), compare=False)
    """The other packages than the subject that had to be moved before the bug showed."""

    @property
    def subject(self) -> str:
        return next(iter({**self.conda, **self.packages, **self.overrides}), "python")

    @property
    def has_cuda(self) -> bool:
        return "cuda" in self.settings

    @property
    def name(self) -> str:
        """A name that no other stack has, under which its lock is saved."""
        version = {**self.conda, **self.packages, **self.overrides}.get(self.subject, self.python)
        words = (self.subject, (version or "").strip("*<=>"), digest(self.as_keys())[:6])
        return name_from("-".join(filter(None, words)))

    def as_keys(self) -> Keys:
        keys: Keys = {"as_of": str(self.as_of), "python": self.python or ""}
        keys |= {"packages": {**self.packages}, "overrides": {**self.overrides}}
        keys |= {"conda": {**self.conda}, **self.settings}
        return {key: value for key, value in keys.items() if value}

    def with_version(self, name: str, version: str) -> "Stack":
        """Return the stack with one package changed, and those that are tied to it set free."""
        tied = tied_to([family(name)])
        packages = {each: ANY if each in tied else old for each, old in self.packages.items()}
        overrides = {each: old for each, old in self.overrides.items() if each not in tied}
        if name in overrides:
            overrides[name] = version
        conda = {each: old for each, old in self.conda.items() if each != name}
        if name in self.conda:  # It comes from the index now, and is still the subject.
            packages = {name: version, **packages}
        return replace(self, packages={**packages, name: version}, overrides=overrides, conda=conda)

    def trying(self, name: str, release: Release, why: str) -> "Stack":
        """Return the stack with a release in place of the reported one, as a listed repair."""
        moved = self.with_version(name, exactly(release.version))
        needed = self.needed if name == self.subject else (*self.needed, name)
        return replace(moved, needed=needed).repaired(f"Took {name} {release.version}: {why}.")

    def about(self, name: str) -> "Stack":
        """Return the stack with another package as its subject."""
        return replace(self, packages={name: ANY} | dict(self.packages))

    def repaired(self, sentence: str) -> "Stack":
        return replace(self, repairs=(*self.repairs, sentence))


def exactly(version: Version | str) -> str:
    """Spell a release for a matrix file, where `1.2` would mean the newest of its series."""
    return str(version) if len(Version(str(version)).release) > 2 else f"=={version}"


@dataclass(frozen=True)
class Releases:
    """Makes stacks from the package index's history."""

    of: Callable[[str], ReleaseHistory]
    today: date

    def newer(self, name: str, version: str) -> list[Release]:
        """Return the later releases that an installer would choose, oldest first."""
        return [each for each in self._offered(name) if each.version > Version(version)]

    def older(self, name: str, version: str) -> list[Release]:
        """Return the release before this one, then the last of each earlier series."""
        earlier = [each for each in self._offered(name) if each.version < Version(version)]
        if all(each.version.is_devrelease for each in earlier):
            return earlier[::-1]
        last_of_series = {each.version.release[:2]: each for each in earlier}
        return list(last_of_series.values())[::-1]

    def between(self, name: str, start: Version, end: Version) -> list[Release]:
        """Return the releases with wheels that lie between two, in order from `start`."""
        found = self._offered(name).between(min(start, end), max(start, end))
        return [each for each in (found if start < end else found[::-1]) if each.has_wheels]

    def nearest(self, name: str, version: str) -> Release | None:
        """Return the release that a development build led up to, or that follows a deleted one."""
        later = (each for each in self._offered(name) if each.version > Version(version))
        return self.of(name).get(Version(version).base_version) or next(later, None)

    def soon_after(self, release: Release) -> date:
        """Return a day on which the release was new, and its dependencies had caught up."""
        return min((release.upload_date or self.today) + _SOON_AFTER, self.today)

    def held_still(self, stack: Stack, lock: Lock, name: str, release: Release) -> Iterator[Stack]:
        """Yield the stack with only this package changed, if the release suits its Python."""
        python = series(lock.python)
        if _suits(release, python):
            yield replace(stack.with_version(name, exactly(release.version)), python=python)

    def of_its_day(self, stack: Stack, lock: Lock, name: str, release: Release) -> Iterator[Stack]:
        """Yield the release with the dependencies of its own day, on another Python if need be."""
        is_newest = release.version == self._offered(name)[-1].version
        as_of = self.today if is_newest else self.soon_after(release)
        if release.version < Version(lock.versions.get(name, "0")):
            as_of = min(as_of, stack.as_of)
        packages = dict.fromkeys((*stack.packages, *stack.overrides), ANY)
        free = replace(stack, packages=packages, overrides={}, as_of=as_of)
        yield from self.held_still(free, lock, name, release)
        yield from self.on_any_python(free.with_version(name, exactly(release.version)))

    def on_any_python(self, stack: Stack) -> Iterator[Stack]:
        """Yield the stack with Python left open, and then with conda-forge's build of it."""
        yield replace(stack, python=None)
        name = stack.subject
        version = stack.packages.get(name, ANY).removeprefix("==")
        release = self.of(name).get(version) if version[0].isdigit() else None
        if release and not release.has_wheels:
            others = {each: ANY for each in stack.packages if each != name}
            from_conda = replace(stack, packages=others, conda={name: version})
            yield from_conda.repaired(f"{name} {version} has no wheel, and is conda-forge's.")

    def _offered(self, name: str) -> ReleaseHistory:
        """Return the final releases that are not yanked, or for a nightly build all of them."""
        return self.of(name) if name.endswith("-nightly") else self.of(name).offered_on(self.today)


def _suits(release: Release, python: str) -> bool:
    return release.admits(f"{python}.99") and not ReleaseHistory([release]).lacks_wheel_for(python)
