"""Several runs as one. What is absent or in dispute stays in sight."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC
from itertools import islice
from typing import TypeVar

from harness.results import CellResult, EnvironmentRecord, Results, ScenarioRecord, Shard

_DISPUTED_LOCK = (
    "The merged runs built this environment from different locks or code; one is shown."
)
_DISPUTED_SCENARIO = "The merged runs had different scripts, arguments or rules; one is shown."
_WORST_FIRST = ("flaky", "error", "inconclusive", "fail", "pass")
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class _Rival:
    """One run's result for a cell."""

    cell: CellResult
    scenario: ScenarioRecord | None

    def differs_in(self, other: "_Rival") -> str:
        """What makes the two different experiments; empty if nothing does."""
        if self.cell.image != other.cell.image:
            return "images"
        if self.scenario != other.scenario:
            return "scripts, arguments or rules"
        # The libraries are left out, as a run that fails early loads fewer.
        ours, theirs = (gpu and (gpu.cards, gpu.driver) for gpu in (self.cell.gpu, other.cell.gpu))
        return "" if ours == theirs else "GPUs"


def merge(runs: Sequence[Results], unread: Sequence[str] = ()) -> Results:
    """`unread` has a sentence for each input that could not be read."""
    first = runs[0]
    # An earlier merge's missing shards may have arrived since.
    gaps = [gap for run in runs for gap in run.gaps if gap not in missing_shards([run])]
    starts = [run.started for run in runs if run.started]
    return Results(
        host=_host(runs),
        started=min(starts, key=lambda at: at.replace(tzinfo=at.tzinfo or UTC), default=None),
        seconds=max((run.seconds for run in runs if run.seconds is not None), default=None),
        selector=first.selector if all(run.selector == first.selector for run in runs) else (),
        merged_shards=shards_in(runs),
        gaps=tuple(dict.fromkeys([*missing_shards(runs), *unread, *gaps])),
        cells=_cells(runs),
        environments={
            name: _environment(name, runs) for name in _gathered(run.environments for run in runs)
        },
        scenarios={
            name: _scenario(name, runs) for name in _gathered(run.scenarios for run in runs)
        },
    )


def shards_in(runs: Sequence[Results]) -> tuple[Shard, ...]:
    shards = {shard for run in runs for shard in (run.shard, *run.merged_shards) if shard}
    return tuple(sorted(shards, key=lambda shard: (shard.count, shard.index, shard.selection)))


def missing_shards(runs: Sequence[Results]) -> list[str]:
    """A sentence for each split of which some shards are here and others are not."""
    splits: dict[tuple[int, str], set[int]] = {}
    for shard in shards_in(runs):
        splits.setdefault((shard.count, shard.selection), set()).add(shard.index)
    sentences = []
    for (count, _), present in splits.items():
        absent = (f"{at}/{count}" for at in range(1, count + 1) if at not in present)
        if names := list(islice(absent, 21)):
            listed = ", ".join(names[:20]) + (" and more" if names[20:] else "")
            subject = f"shards {listed}" if names[1:] else f"shard {listed}"
            sentences.append(f"The results of {subject} are missing, so cells may be absent.")
    if sentences and len({selection for _, selection in splits}) > 1:
        sentences.append("The shards were split from different sets of cells.")
    return sentences


def _cells(runs: Sequence[Results]) -> tuple[CellResult, ...]:
    rivals: dict[tuple[str, str, str], list[_Rival]] = {}
    for run in runs:
        for cell in run.cells:
            key = (cell.scenario, cell.environment, cell.device)
            rivals.setdefault(key, []).append(_Rival(cell, run.scenarios.get(cell.scenario)))
    # One run is in the matrix's order. Across runs that is lost, and version order is next best.
    keys = sorted(rivals, key=lambda key: list(map(_natural, key))) if runs[1:] else list(rivals)
    return tuple(_settle(rivals[key]) for key in keys)


def _natural(name: str) -> list[tuple[int, str]]:
    """Orders 2.9 before 2.10."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(part) if position % 2 else 0, part) for position, part in enumerate(parts)]


def _settle(rivals: Sequence[_Rival]) -> CellResult:
    """One verdict for a cell that several runs judged: never a better one than any of them."""
    tested = [rival.cell for rival in rivals if rival.cell.status != "skipped"]
    if not tested:
        return rivals[0].cell
    worst = min(tested, key=_severity)
    statuses = sorted({cell.status for cell in tested}, key=_WORST_FIRST.index)
    if len(statuses) == 1:
        return worst
    reason = f"the merged runs disagree ({', '.join(statuses)})"
    passes = [rival for rival in rivals if rival.cell.status == "pass"]
    failures = [rival for rival in rivals if rival.cell.status == "fail"]
    # Only the same experiment, coming out both ways, is flaky.
    repeated = [one.cell for one in failures if not all(map(one.differs_in, passes))]
    if repeated:
        failure = min(repeated, key=_severity)
        flaky = failure.model_copy(update={"status": "flaky", "expected": _strictest(tested)})
        worst = min(flaky, worst, key=_severity)
    elif passes and failures:
        reason += f" and used different {failures[0].differs_in(passes[0])}"
    return worst.model_copy(update={"reason": ": ".join(filter(None, (reason, worst.reason)))})


def _severity(cell: CellResult) -> tuple[bool, bool, int]:
    return not cell.contradicts, not cell.untested, _WORST_FIRST.index(cell.status)


def _strictest(cells: Sequence[CellResult]) -> str:
    return next((cell.expected for cell in cells if cell.expected != "any"), "any")


def _environment(name: str, runs: Sequence[Results]) -> EnvironmentRecord:
    ordered = _failing_first(runs, lambda cell: cell.environment == name)
    records = [run.environments[name] for run in ordered if name in run.environments]
    built = [record for record in records if record.dockerfile] or records
    warnings = [warning for record in built for warning in record.warnings]
    if len({(record.dockerfile, record.checkout) for record in built}) > 1:
        warnings.append(_DISPUTED_LOCK)
    return built[0].model_copy(update={"warnings": tuple(dict.fromkeys(warnings))})


def _scenario(name: str, runs: Sequence[Results]) -> ScenarioRecord:
    ordered = _failing_first(runs, lambda cell: cell.scenario == name)
    records = [run.scenarios[name] for run in ordered if name in run.scenarios]
    is_disputed = any(record.warnings or record != records[0] for record in records)
    return records[0].model_copy(update={"warnings": (_DISPUTED_SCENARIO,) if is_disputed else ()})


def _failing_first(runs: Sequence[Results], matches: Callable[[CellResult], bool]) -> list[Results]:
    """A failure is reproduced from the record that is kept, so that must be its own run's."""

    def has_failure(run: Results) -> bool:
        return any(cell.status in ("fail", "flaky") and matches(cell) for cell in run.cells)

    return sorted(runs, key=has_failure, reverse=True)


def _host(runs: Sequence[Results]) -> dict[str, str | int | list[str]]:
    """What the hosts share stays as it is; what differs becomes a list."""
    host: dict[str, str | int | list[str]] = {}
    for name, values in _gathered(run.host for run in runs).items():
        each = [item for one in values for item in (one if isinstance(one, list) else [str(one)])]
        agreed = all(value == values[0] for value in values)
        host[name] = values[0] if agreed else list(dict.fromkeys(each))
    return host


def _gathered(mappings: Iterable[Mapping[str, _Value]]) -> dict[str, list[_Value]]:
    gathered: dict[str, list[_Value]] = {}
    for mapping in mappings:
        for name, value in mapping.items():
            gathered.setdefault(name, []).append(value)
    return gathered
