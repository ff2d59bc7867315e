"""Choosing the cells to run, giving them extra arguments, and planning and sharding them."""

import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from harness.errors import UsageError
from harness.matrix.model import (
    SHELL,
    Cell,
    Environment,
    Expectation,
    Matrix,
    Requirement,
    Scenario,
)
from harness.matrix.values import Names
from harness.matrix.yaml import listed, quoted

_FEWEST_TIMED_RUNS = 6
# An escaped character, a quoted string or `$(...)`: the shell splits no command inside these.
_SHELL_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\$\([^()]*\)""", re.DOTALL)
# Group 1 keeps escapes and double-quoted strings, in which a `'` opens nothing.
_SINGLE_QUOTED = re.compile(r"""(\\.|"(?:\\.|[^"\\])*")|'[^']*'""", re.DOTALL)
_ALL_ARGUMENTS = re.compile(r"\$\{?@")
_SEPARATOR = re.compile(r"(&&|\|\||[|;\n]|(?<![<>])&(?!>))")
# An empty last command, a comment, or the end of a block.
_TAKES_NO_ARGUMENTS = re.compile(r"^\s*$|(^|\s)#|\)|^\s*(done|fi|esac|\})(\s|$)")
_TEST_RUNNER = re.compile(r"\b(pytest|py\.test|unittest)\b")


def select_environments(matrix: Matrix, globs: Sequence[str] | None) -> tuple[Environment, ...]:
    """Return the matching environments, or all if there are no globs. Each glob must match."""
    names = _select("environment", matrix.environments, globs)
    return tuple(matrix.environments[name] for name in names)


def select_cells(
    matrix: Matrix, scenarios: Sequence[str] | None, environment_globs: Sequence[str] | None
) -> tuple[Cell, ...]:
    """Return the cells asked for and the baselines and inputs they need, in the matrix's order."""
    names = _select("scenario", matrix.scenarios, scenarios)
    environments = set(_select("environment", matrix.environments, environment_globs))
    asked = [cell for cell in _cells(matrix, names) if cell.environment in environments]
    if names and not asked:
        theirs = dict.fromkeys(cell.environment for cell in _cells(matrix, names))
        raise UsageError(
            f"None of these scenarios runs in the chosen environments: {listed(names)}.",
            f"They run in: {listed(theirs)}.",
        )
    wanted = _with_dependencies(matrix, asked)
    return tuple(cell for cell in _cells(matrix, matrix.scenarios) if cell in wanted)


def _select(kind: str, known: Iterable[str], globs: Sequence[str] | None) -> tuple[str, ...]:
    if not globs:
        return tuple(known)
    names = Names(known)
    globs = [glob.strip() for text in globs for glob in text.split(",")]
    for glob in globs:
        if not names.matching(glob):
            raise UsageError(f"No {kind} matches {quoted(glob)}.", names.remedy(glob))
    return names.in_order(name for glob in globs for name in names.matching(glob))


def _cells(matrix: Matrix, scenarios: Iterable[str]) -> Iterator[Cell]:
    for name in scenarios:
        for environment in matrix.scenarios[name].environments:
            yield Cell(name, environment)


def _with_dependencies(matrix: Matrix, cells: Iterable[Cell]) -> set[Cell]:
    wanted: set[Cell] = set()
    waiting = list(cells)
    while waiting:
        cell = waiting.pop()
        if cell in wanted:
            continue
        wanted.add(cell)
        scenario = matrix.scenarios[cell.scenario]
        if scenario.baseline and scenario.needs_baseline:
            waiting.append(Cell(cell.scenario, scenario.baseline))
        if scenario.input:
            waiting.append(scenario.input)
    return wanted


# Extra arguments, from `-- ARGS` on the command line.


def with_arguments(matrix: Matrix, names: Sequence[str] | None, arguments: Sequence[str]) -> Matrix:
    """Add the arguments to the named scenarios, or all. Those that make an input get none."""
    selected = {cell.scenario for cell in select_cells(matrix, names, None)}
    inputs = (matrix.scenarios[name].input for name in selected)
    selected -= {cell.scenario for cell in inputs if cell}
    scenarios = dict(matrix.scenarios)
    for name, scenario in matrix.scenarios.items():
        if name in selected:
            scenarios[name] = replace(scenario, command=_command_with(scenario, arguments))
    return replace(matrix, scenarios=scenarios)


def _command_with(scenario: Scenario, arguments: Sequence[str]) -> tuple[str, ...]:
    command = scenario.command
    if command[:-1] not in (SHELL, ("bash", "-c")):
        return (*command, *arguments)
    text = command[-1]
    if _ALL_ARGUMENTS.search(_SINGLE_QUOTED.sub(r"\1", text)):
        return (*command, command[0], *arguments)  # the first word after the text is $0
    if not _ends_in_its_main_program(text):
        cause = (
            f"It is unclear which part of the command of `{scenario.name}` the arguments are for."
        )
        raise UsageError(cause, 'Write "$@" where they belong, as in `pytest "$@" | tee log`.')
    return (*command[:-1], f"{text} {shlex.join(arguments)}")


def _ends_in_its_main_program(text: str) -> bool:
    """Tell whether words added to a shell line would reach the program they are meant for."""
    bare = _SHELL_QUOTED.sub("_", text)
    *before, last = _SEPARATOR.split(bare)
    if "<<" in bare or _TAKES_NO_ARGUMENTS.search(last) or (before and before[-1] in ("|", "||")):
        return False
    return bool(_TEST_RUNNER.search(last)) or not _TEST_RUNNER.search("".join(before))


# The plan.


@dataclass(frozen=True)
class PlannedEnvironment:
    name: str
    python: str | None
    packages: tuple[str, ...]
    cuda: str | None
    cudnn: str | None


@dataclass(frozen=True)
class PlannedCell:
    scenario: str
    environment: str
    expected: Expectation


@dataclass(frozen=True)
class Plan:
    """What a run would do, as far as the files tell with no engine and no network."""

    environments: tuple[PlannedEnvironment, ...]
    cells: tuple[PlannedCell, ...]
    gaps: tuple[str, ...]


def make_plan(matrix: Matrix, cells: Sequence[Cell], also: Sequence[Environment] = ()) -> Plan:
    """Describe the cells and their environments, and `also` environments in which nothing runs."""
    names = {cell.environment for cell in cells} | {environment.name for environment in also}
    environments = [each for each in matrix.environments.values() if each.name in names]
    gaps: list[str] = []
    for environment in environments:
        gaps += environment.gaps
    planned_cells = []
    for cell in cells:
        scenario = matrix.scenarios[cell.scenario]
        gaps += scenario.gaps
        expected = scenario.expected(cell.environment)
        planned_cells.append(PlannedCell(cell.scenario, cell.environment, expected))
    return Plan(
        environments=tuple(_planned(matrix, environment) for environment in environments),
        cells=tuple(planned_cells),
        gaps=tuple(dict.fromkeys(gaps)),
    )


def _planned(matrix: Matrix, environment: Environment) -> PlannedEnvironment:
    return PlannedEnvironment(
        name=environment.name,
        python=environment.python or _locked_python(matrix, environment),
        packages=tuple(map(str, (*environment.packages, *environment.overrides))),
        cuda=environment.cuda,
        cudnn=environment.cudnn,
    )


def _locked_python(matrix: Matrix, environment: Environment) -> str | None:
    """Return the lock's Python version, if any. It is read as plain JSON, to start up quickly."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        lock = matrix.root / "images" / environment.name / "lock.json"
        python = json.loads(lock.read_bytes())["python"]
        return python if isinstance(python, str) else None
    return None


# Splitting cells between machines.


@dataclass(frozen=True)
class _Unit:
    """Environments that one machine must hold, because their cells need each other."""

    environments: tuple[str, ...]
    layers: tuple[str, ...]
    weight: int
    """Its images plus its runs, as an estimate of its work."""
    wants_gpu: bool


_Family = list[_Unit]
"""Units whose images share their lower layers."""


def parse_shard(text: str) -> tuple[int, int]:
    """Read `I/N` as a shard's number and the count of shards."""
    match = re.fullmatch(r"\s*([0-9]{1,4})\s*/\s*([0-9]{1,4})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(
            f"--shard {text} is not a shard.", "Write I/N with I from 1 to N, such as 1/3."
        )
    return int(match[1]), int(match[2])


def shard_cells(matrix: Matrix, cells: Sequence[Cell], index: int, count: int) -> tuple[Cell, ...]:
    """Return the cells of shard `index`, which counts from 1."""
    return split_cells(matrix, cells, count)[index - 1]


def split_cells(matrix: Matrix, cells: Sequence[Cell], count: int) -> list[tuple[Cell, ...]]:
    """Return `count` shards: those for a CPU, those for a GPU, and then any empty ones.

    Every machine works the split out for itself, so it depends on the matrix alone: not on locks,
    which a nightly run renews, nor on the hardware.
    """
    units = _units(matrix, cells)
    on_cpu = [unit for unit in units if not unit.wants_gpu]
    on_gpu = [unit for unit in units if unit.wants_gpu]
    if count > 1 and on_cpu and on_gpu:
        share = round(count * _weight(on_gpu) / _weight(units))
        # Each kind gets at least one shard, and no more shards than it has units.
        fewest = max(1, count - len(on_cpu))
        most = min(len(on_gpu), count - 1)
        for_gpu = min(max(share, fewest), most)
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
        runs = sum(_expected_runs(matrix.scenarios[cell.scenario]) for cell in own)
        units.append(_Unit(names, layers, len(names) + runs, wants_gpu(matrix, own)))
    return sorted(units, key=lambda unit: (unit.layers, unit.environments))


def _tied_environments(matrix: Matrix, cells: Sequence[Cell]) -> set[tuple[str, ...]]:
    """Group the environments that a baseline or an input ties together."""
    groups = {cell.environment: {cell.environment} for cell in cells}
    for cell in cells:
        scenario = matrix.scenarios[cell.scenario]
        baseline = scenario.baseline if scenario.needs_baseline else None
        for needed in (baseline, scenario.input and scenario.input.environment):
            if needed in groups and needed not in groups[cell.environment]:
                joined = groups[cell.environment] | groups[needed]
                groups.update(dict.fromkeys(joined, joined))
    return {tuple(sorted(group)) for group in groups.values()}


def _pins(environment: Environment) -> set[Requirement]:
    return {*environment.packages, *environment.overrides}


def _layers(environment: Environment, popularity: Counter[Requirement]) -> tuple[str, ...]:
    """Return an image's layers from the bottom up, as far as they are known without a lock."""
    from harness.frameworks import is_large  # Imports pydantic, which would slow every `plan`.

    # Frameworks go lowest, and then the packages that most environments share.
    pins = sorted(
        _pins(environment), key=lambda pin: (not is_large(pin.name), -popularity[pin], str(pin))
    )
    return (
        f"{environment.base} {environment.platform} {environment.python}",
        f"{environment.conda} {environment.apt} {environment.cuda} {environment.cudnn}",
        *map(str, pins),
        str(environment.as_of),
        environment.name,
    )


def _expected_runs(scenario: Scenario) -> int:
    return max(scenario.repeat, _FEWEST_TIMED_RUNS if scenario.is_timed else 1)


def _weight(units: Iterable[_Unit]) -> int:
    return sum(unit.weight for unit in units)


def _pack(units: list[_Unit], count: int) -> list[_Family]:
    """Fill at most `count` shards, giving the heaviest family to the lightest shard each time."""
    shards: list[_Family] = [[] for _ in range(min(count, len(units)))]
    for family in sorted(_families(units, count), key=_weight, reverse=True):
        min(shards, key=_weight).extend(family)
    return shards


def _families(units: list[_Unit], count: int) -> list[_Family]:
    """Keep units that share layers together, unless that leaves a shard empty or overloaded.

    A shard is overloaded when it has more than twice its share of the work.
    """
    families = [units] if units else []
    while divisible := [family for family in families if len(family) > 1]:
        heaviest = max(divisible, key=_weight)
        if len(families) >= count and _weight(heaviest) * count <= 2 * _weight(units):
            break
        families.remove(heaviest)
        families += _split_family(heaviest)
    return families


def _split_family(family: _Family) -> list[_Family]:
    """Split a family at the lowest layer in which its units differ."""
    depth = 1
    while len({unit.layers[:depth] for unit in family}) == 1:
        depth += 1
    branches = defaultdict(list)
    for unit in family:
        branches[unit.layers[:depth]].append(unit)
    return list(branches.values())
