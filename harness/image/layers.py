"""Which packages share a layer. It depends on one lock alone, so that all runs share layers."""

from collections.abc import Iterable

from harness.lock.model import Distribution, Lock

HUGE_BYTES = 30_000_000
# A RUN line is one argument to the shell, and Linux caps that at 128 KiB.
MAX_HASHES_IN_LAYER = 600

Layer = tuple[Distribution, ...]


def layers_of(lock: Lock) -> list[Layer]:
    """Each huge wheel alone, by size; the other dependencies; what the matrix varies."""
    with_cuda = {wheel.name for wheel in lock.cuda.wheels} if lock.cuda else set()
    packages = [package for package in lock.packages if package.name not in with_cuda]
    huge = sorted(filter(_is_huge, packages), key=lambda wheel: (-wheel.size, wheel.name))
    small = [package for package in packages if not _is_huge(package)]
    last = _last_layer_names(lock)
    groups = [
        *([wheel] for wheel in huge),
        [package for package in small if package.name not in last],
        [package for package in small if package.name in last],
    ]
    return [layer for group in groups for layer in _split(group)]


def _is_huge(package: Distribution) -> bool:
    return package.size >= HUGE_BYTES and not package.from_source


def _last_layer_names(lock: Lock) -> set[str]:
    """The small named packages, and what nothing else needs."""
    requires = {package.name: package.requires for package in lock.packages}
    named = {p.name for p in lock.packages if p.name in lock.named and not _is_huge(p)}

    def reach(names: Iterable[str], barrier: set[str]) -> set[str]:
        found: set[str] = set()
        pending = list(names)
        while pending:
            if (name := pending.pop()) not in found and name not in barrier:
                found.add(name)
                pending += requires.get(name, ())
        return found

    theirs = reach(named, barrier=set())
    others = (requires.keys() - theirs) | {p.name for p in lock.packages if _is_huge(p)}
    return theirs - reach(others, barrier=named)


def _split(group: list[Distribution]) -> list[Layer]:
    layers: list[list[Distribution]] = []
    room = 0
    for package in sorted(group, key=lambda package: package.name):
        if len(package.hashes) > room:
            layers.append([])
            room = MAX_HASHES_IN_LAYER
        layers[-1].append(package)
        room -= len(package.hashes)
    return [tuple(layer) for layer in layers]
