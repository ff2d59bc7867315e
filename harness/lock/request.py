"""What a PyPI resolver is asked, whichever one answers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date

from packaging.utils import canonicalize_name

from harness.lock.model import Distribution
from harness.matrix.model import Index, Requirement

# Building these takes minutes and a toolchain, so only their releases with wheels count.
ONLY_WHEELS = (
    *("numpy", "scipy", "pandas", "h5py", "grpcio", "scikit-learn", "matplotlib", "pillow"),
    *("ml-dtypes", "dm-tree", "optree", "pyarrow", "tokenizers", "safetensors"),
)
# uv's wording, which resolve_with_pip.py repeats. The group is the name in a file's name.
_NO_DATE = re.compile(r"^warning: `?(\S+?)-v?\d\S* is missing an upload date", re.MULTILINE)


@dataclass(frozen=True)
class ResolveRequest:
    requirements: tuple[Requirement, ...]
    as_of: date | None = None
    pinned: frozenset[str] = frozenset()
    """The packages with an exact version, which `as_of` does not bind."""
    dateless: frozenset[str] = frozenset()
    """The packages whose files with no upload date may be taken."""
    constraints: tuple[Requirement, ...] = ()
    overrides: tuple[Requirement, ...] = ()
    omit: tuple[str, ...] = ()
    indexes: tuple[Index, ...] = ()
    preferences: Mapping[str, str] = field(default_factory=dict)

    @property
    def undated(self) -> frozenset[str]:
        """The packages for which the resolver must apply no cut-off."""
        return self.pinned | self.dateless

    def index_of(self, name: str) -> Index | None:
        return next((index for index in self.indexes if name in index.packages), None)

    @property
    def tied(self) -> dict[str, str]:
        """Each package that is tied to an index, with that index's address."""
        return {name: index.url for index in self.indexes for name in index.packages}

    def bounded_by(self, constraint: Requirement) -> "ResolveRequest":
        return replace(self, constraints=(*self.constraints, constraint))


@dataclass(frozen=True)
class ResolvedPackages:
    packages: tuple[Distribution, ...]
    source_urls: Mapping[str, str] = field(default_factory=dict)
    """Where each release that has no wheel lies. Addresses stay out of the lock."""
    missing_dates: frozenset[str] = frozenset()
    """The packages that had files passed over for want of an upload date."""
    warnings: tuple[str, ...] = ()

    @property
    def versions(self) -> dict[str, str]:
        return {package.name: package.version for package in self.packages}


class Unsatisfiable(Exception):
    """The resolver's own account of why there is no answer."""

    def __init__(self, output: str) -> None:
        self.missing_dates = missing_dates(output)
        lines = (line for line in output.splitlines() if not _NO_DATE.search(line))
        super().__init__("\n".join(lines))


class UnbuildableSource(Unsatisfiable):
    """A source release had to be run to learn its dependencies, and that failed."""


def missing_dates(output: str) -> frozenset[str]:
    """Return the packages whose files a resolver says that it passed over, for having no date."""
    return frozenset(canonicalize_name(match[1]) for match in _NO_DATE.finditer(output))
