"""What an environment file asks for, whatever its kind, and the parts that all kinds share."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from harness.errors import Location, Problem
from harness.matrix.model import Index, Project, Requirement
from harness.matrix.requirements import INDEX_URL, without_login
from harness.matrix.yaml import Node, YamlScalar, listed, quoted

# Every series that a file may be read for, with room for those to come.
PYTHONS = ("2.7", *(f"3.{minor}" for minor in range(4, 21)))
_PUBLIC_INDEX = re.compile(r"(www\.)?pypi\.(python\.)?org")


@dataclass(frozen=True)
class Selection:
    """A file or a project's folder, and which of its optional parts to install."""

    node: Node
    groups: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    may_lack_parts: bool = False
    """True for the lock beside a project, whose parts are those of its pyproject.toml."""

    def check(self, groups: Sequence[str] = (), extras: Sequence[str] = ()) -> None:
        """Raise unless each chosen part is among those that the file has."""
        parts = (("group", self.groups, groups), ("extra", self.extras, extras))
        for kind, chosen, known in parts:
            for name in chosen:
                if name not in known and not self.may_lack_parts:
                    remedy = f"Its {kind}s are: {listed(sorted(known)) or 'none'}."
                    raise self.node.error(f"{self.node} has no {kind} `{name}`.", remedy)


@dataclass(frozen=True)
class RefusedEntry:
    """An entry that cannot be honoured. It is no error if the matrix replaces or omits `name`."""

    name: str
    problem: Problem


@dataclass(frozen=True)
class Contents:
    """What some files ask for, with all that they include."""

    requirements: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()
    overrides: tuple[Requirement, ...] = ()
    held: tuple[Requirement, ...] = ()
    """The pins of a project's own lock. They give way to a version in `requirements`."""
    declared: tuple[Requirement, ...] = ()
    """What a lock file was made from. The lock's pins decide what is installed."""
    conda: tuple[str, ...] = ()
    indexes: tuple[Index, ...] = ()
    projects: tuple[Project, ...] = ()
    pythons: tuple[str, ...] = ()
    """Specifiers, all of which the Python should meet."""
    preferred_pythons: tuple[str, ...] = ()
    """Series to take if `pythons` allow them."""
    variables: tuple[tuple[str, str], ...] = ()
    warnings: tuple[str, ...] = ()
    refusals: tuple[RefusedEntry, ...] = ()


def merge(parts: Sequence[Contents]) -> Contents:
    """Join the parts in order, dropping repeats."""
    filled = [part for part in parts if part != _NOTHING]
    if len(filled) == 1:
        return filled[0]
    joined: dict[str, Any] = {}
    for field in fields(Contents):
        values = chain.from_iterable(getattr(part, field.name) for part in filled)
        joined[field.name] = tuple(dict.fromkeys(values))
    return Contents(**joined)


_NOTHING = Contents()


def refuse(
    entry: YamlScalar, kind: str, why: str, remedy: str = "", name: str = "", key: str = "packages"
) -> Contents:
    """Record an entry that cannot be honoured. `why` completes a sentence that starts with it."""
    if name:
        remedy += f" To take a public release instead, name it under `{key}`."
    cause = f"In this {kind}, {entry} {why}."
    return Contents(refusals=(RefusedEntry(name, Problem(entry.where, cause, remedy.strip())),))


def refuse_place(name: YamlScalar, kind: str) -> Contents:
    """Record a package that a file takes from a path or an address."""
    why = "comes from a path or an address, which a lock cannot hold"
    return refuse(name, kind, why, name=canonicalize_name(name.text))


def warn(node: Node, text: str) -> Contents:
    """Record a warning. It is saved in the lock, so it names the file without its folder."""
    return Contents(warnings=(f"{Path(node.where.file).name}: {text}",))


def entry_at(path: Path, source: str, text: object, search: str = "") -> YamlScalar:
    """Return a value of a TOML file, at the first line that has it: tomllib keeps no lines."""
    position = source.find(search or str(text))
    line = source.count("\n", 0, position + 1) + 1 if position >= 0 else None
    return YamlScalar(Location(str(path), line), path.parent, str(text))


def is_public_index(url: str) -> bool:
    """Return whether it is PyPI itself, for which the host's own mirror stands in."""
    return bool(_PUBLIC_INDEX.fullmatch(urlsplit(url).hostname or ""))


def index_at(
    address: YamlScalar,
    kind: str,
    packages: Sequence[str] = (),
    *,
    also: Literal["listed", "all"] | None = None,
    flat: bool = False,
) -> Contents:
    """Return the index that a file gives by its address."""
    url = without_login(address.text)
    if not INDEX_URL.fullmatch(url):
        remedy = "Serve the packages over HTTP, and write the address out, with no variable."
        return refuse(address, kind, "is no web address of an index", remedy)
    if is_public_index(url):
        return Contents(indexes=(Index("default", "", tuple(packages), also=also),))
    if not flat:  # a page's links are relative to its exact address
        url = url.rstrip("/")
    # A lock names an index, and must not give its address away.
    name = "index-" + hashlib.sha256(url.encode()).hexdigest()[:8]
    found = Contents(indexes=(Index(name, url, tuple(packages), flat, also),))
    if "@" in urlsplit(address.text).netloc:
        return merge([found, warn(address, "an index's login is not read. Put it in ~/.netrc.")])
    return found


def python_bound(entry: YamlScalar) -> Contents:
    """Read a specifier such as `>=3.10,<3.13`."""
    try:
        allowed = series_allowed_by(entry.text)
    except InvalidSpecifier:
        allowed = []
    if not allowed:
        cause = f"{quoted(entry.text)} allows no Python from 2.7 on."
        raise entry.error(cause, "Write it like `>=3.10`.")
    return Contents(pythons=(entry.text,) if entry.text else ())


def series_allowed_by(specifier: str) -> list[str]:
    """Return each series of Python, such as `3.11`, with a release that the specifier allows."""
    bounds = SpecifierSet(specifier)
    named = [bound.version.removesuffix(".*") for bound in bounds]
    allowed = []
    for series in PYTHONS:
        patches = [f"{series}.0", f"{series}.99", *(v for v in named if v.startswith(f"{series}."))]
        if any(map(bounds.contains, patches)):
            allowed.append(series)
    return allowed
