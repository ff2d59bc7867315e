"""Which images to remove, given an age and a size budget. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Layer:
    """An image or a layer between two images. Removing one frees what nothing else stands on."""

    id: str
    parent: str
    own_bytes: int
    used: datetime
    is_named: bool
    """False for a step between two others, which goes when the last image on top of it does."""
    is_protected: bool


@dataclass(frozen=True)
class Removal:
    doomed: tuple[str, ...]
    """Children before their parents."""
    freed_bytes: int
    kept_bytes: int


def choose(nodes: Sequence[Layer], unused_since: datetime | None, budget: int | None) -> Removal:
    """All that is not protected; or, given limits, the least recently used until both hold."""
    by_id = {node.id: node for node in nodes}
    chains = {node.id: _chain(node.id, by_id) for node in nodes if node.is_named}
    # An image is in use whenever one that stands on it is.
    used = {id_: max(by_id[top].used for top in chains if id_ in chains[top]) for id_ in chains}
    protected = {id_ for top, chain in chains.items() if by_id[top].is_protected for id_ in chain}

    def size(tops: Iterable[str]) -> int:
        return sum(by_id[id_].own_bytes for id_ in {id_ for top in tops for id_ in chains[top]})

    kept, doomed = set(chains), []
    for id_ in sorted(kept - protected, key=lambda id_: (used[id_], -len(chains[id_]), id_)):
        is_old = unused_since is not None and used[id_] < unused_since
        is_over = budget is not None and size(kept) > budget
        if is_old or is_over or (unused_since is None and budget is None):
            kept.remove(id_)
            doomed.append(id_)
    return Removal(tuple(doomed), size(chains) - size(kept), size(kept))


def _chain(id_: str, by_id: Mapping[str, Layer]) -> list[str]:
    chain = []
    while id_ in by_id:
        chain.append(id_)
        id_ = by_id[id_].parent
    return chain
