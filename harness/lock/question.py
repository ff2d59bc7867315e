"""What a PyPI resolver is asked, whichever one answers."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from datetime import date

from harness.matrix.model import Index, Requirement

# Building these takes minutes and a toolchain, so only their releases with wheels count.
ONLY_WHEELS = (
    *("numpy", "scipy", "pandas", "h5py", "grpcio", "scikit-learn", "matplotlib", "pillow"),
    *("ml-dtypes", "dm-tree", "optree", "pyarrow", "tokenizers", "safetensors"),
)


@dataclass(frozen=True)
class Question:
    requirements: tuple[Requirement, ...]
    as_of: date | None = None
    undated: frozenset[str] = frozenset()
    """The packages that `as_of` does not bind."""
    constraints: tuple[Requirement, ...] = ()
    overrides: tuple[Requirement, ...] = ()
    omit: tuple[str, ...] = ()
    indexes: tuple[Index, ...] = ()
    preferences: Mapping[str, str] = field(default_factory=dict)

    def index_of(self, name: str) -> Index | None:
        return next((index for index in self.indexes if name in index.packages), None)

    def forbidding(self, names: Set[str]) -> "Question":
        """Take them off their index, without letting the default index stand in for it."""
        return replace(
            self,
            constraints=(*self.constraints, *(Requirement(name, "<0") for name in sorted(names))),
            indexes=tuple(
                replace(index, packages=tuple(n for n in index.packages if n not in names))
                for index in self.indexes
            ),
        )


class Unsatisfiable(Exception):
    """The resolver's own account of why there is no answer."""


class UnbuildableSource(Unsatisfiable):
    """A source release had to be run to learn its dependencies, and that failed."""
