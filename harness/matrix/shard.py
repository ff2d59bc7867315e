"""Splitting cells between machines.

Every machine works the split out for itself, so it depends on the matrix alone: not on locks,
which a nightly run renews, nor on the hardware.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.errors import UsageError
from harness.matrix.model import Cell, Environment, Matrix, Scenario

_FEWEST_TIMED_RUNS = 6
_FRAMEWORKS = re.compile(r"tensorflow|tf-nightly|torch(?!\w)|jax|mxnet|paddlepaddle|cntk")


@dataclass(frozen=True)
class _Unit:
    """Environments that one machine must hold, because their cells need each other."""

    environments: tuple[str, ...]
    layers: tuple[str, ...]
    weight: int
    wants_gpu: bool


_Family = list[_Unit]


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,4})\s*/\s*([0-9]{1,4})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(
            f"--shard {text} is not a shard.", "Write I/N with I from 1 to N, such as 1/3."
        )
    return int(match[1]), int(match[2])


def shard_cells(matrix: Matrix, cells: Sequence[Cell], index: int, count: int) -> tuple[Cell, ...]:
    """The cells of shard `index`, which counts from 1."""
    return split_cells(matrix, cells, count)[index - 1]


def split_cells(matrix: Matrix, cells: Sequence[Cell], count: int) -> list[tuple[Cell, ...]]:
    """Every shard: those for a CPU, those for a GPU, then any for which no cells are left."""
    units = _units(matrix, cells)
    on_cpu = [unit for unit in units if not unit.wants_gpu]
    on_gpu = [unit for unit in units if unit.wants_gpu]
    if count > 1 and on_cpu and on_gpu:
        share = round(count * _weight(on_gpu) / _weight(units))
        for_gpu = min(max(share, count - len(on_cpu), 1), len(on_gpu), count - 1)
        shards = _pack(on_cpu, count - for_gpu) + _pack(on_gpu, for_gpu)
    else:
        shards = _pack(units, count)
    names = [{name for unit in shard for name in unit.environments} for shard in shards]
    names += [set()] * (count - len(names))
    return [tuple(cell for cell in cells if cell.environment in held) for held in names]


def wants_gpu(matrix: Matrix, cells: Iterable[Cell]) -> bool:
    return any(matrix.environments[cell.environment].cuda for cell in cells)


def _units(matrix: Matrix, cells: Sequence[Cell]) -> list[_Unit]:
    used = {cell.environment for cell in cells}
    popularity = Counter(pin for name in used for pin in _pins(matrix.environments[name]))
    units = []
    for names in _tied_environments(matrix, cells):
        own = [cell for cell in cells if cell.environment in names]
        layers = min(_layers(matrix.environments[name], popularity) for name in names)
        runs = sum(_runs(matrix.scenarios[cell.scenario]) for cell in own)
        units.append(_Unit(names, layers, len(names) + runs, wants_gpu(matrix, own)))
    return sorted(units, key=lambda unit: (unit.layers, unit.environments))


def _tied_environments(matrix: Matrix, cells: Sequence[Cell]) -> set[tuple[str, ...]]:
    groups = {cell.environment: {cell.environment} for cell in cells}
    for cell in cells:
        scenario = matrix.scenarios[cell.scenario]
        baseline = scenario.baseline if scenario.needs_baseline else None
        for needed in (baseline, scenario.input and scenario.input.environment):
            if needed in groups and needed not in groups[cell.environment]:
                joined = groups[cell.environment] | groups[needed]
                groups.update(dict.fromkeys(joined, joined))
    return {tuple(sorted(group)) for group in groups.values()}


def _pins(environment: Environment) -> set[str]:
    return {str(pin) for pin in (*environment.packages, *environment.overrides)}


def _layers(environment: Environment, popularity: Counter[str]) -> tuple[str, ...]:
    """What its image is made of, from the bottom up, as far as that is known without a lock."""
    pins = sorted(
        _pins(environment), key=lambda pin: (not _FRAMEWORKS.match(pin), -popularity[pin], pin)
    )
    return (
        f"{environment.base} {environment.platform} {environment.python}",
        f"{environment.conda} {environment.apt} {environment.cuda} {environment.cudnn}",
        *pins,
        str(environment.as_of),
        environment.name,
    )


def _runs(scenario: Scenario) -> int:
    return max(scenario.repeat, _FEWEST_TIMED_RUNS if scenario.is_timed else 1)


def _weight(units: Iterable[_Unit]) -> int:
    return sum(unit.weight for unit in units)


def _pack(units: list[_Unit], count: int) -> list[_Family]:
    """At most `count` shards, none empty: the heaviest family goes to the lightest shard."""
    shards: list[_Family] = [[] for _ in range(min(count, len(units)))]
    for family in sorted(_families(units, count), key=_weight, reverse=True):
        min(shards, key=_weight).extend(family)
    return shards


def _families(units: list[_Unit], count: int) -> list[_Family]:
    """Part units with common layers only to fill a shard, or to spare one twice its share."""
    families = [units] if units else []
    while divisible := [family for family in families if len(family) > 1]:
        heaviest = max(divisible, key=_weight)
        if len(families) >= count and _weight(heaviest) * count <= 2 * _weight(units):
            break
        families.remove(heaviest)
        families += _branches(heaviest)
    return families


def _branches(family: _Family) -> list[_Family]:
    """Divide it at the lowest layer in which its units differ."""
    depth = 1
    while len({unit.layers[:depth] for unit in family}) == 1:
        depth += 1
    branches = defaultdict(list)
    for unit in family:
        branches[unit.layers[:depth]].append(unit)
    return list(branches.values())
