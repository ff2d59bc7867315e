"""Joining the results and logs of several shards."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from itertools import islice
from pathlib import Path
from typing import TypeVar

from harness.errors import BadFile, Location, Problem
from harness.files import replacing
from harness.results import CellResult, EnvironmentRecord, Results, ScenarioRecord, Shard

# Several runs as one. What is absent or in dispute stays in sight.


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


# The logs beside a results file. That file may be a stranger's, and so may the paths in it.


def find_log(folder: Path, log: str | None) -> Path | None:
    """The plain file that `log` names, if it lies within `folder` once links are followed."""
    if not log:
        return None
    try:
        path = (folder / log).resolve()
        return path if path.is_relative_to(folder.resolve()) and path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None


def read_log(folder: Path, log: str | None, limit: int) -> str | None:
    """The log, or `limit` bytes from its two ends. None if it cannot be read."""
    path = find_log(folder, log)
    if path is None:
        return None
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            if size <= limit:
                return file.read(limit).decode(errors="replace")
            head = file.read(limit // 4)
            file.seek(size - (limit - len(head)))
            tail = file.read(limit - len(head))
    except OSError:
        return None
    # Cut between lines where there are any: half a URL would keep its login unmasked.
    head, tail = head.rpartition(b"\n")[0] or head, tail.partition(b"\n")[2] or tail
    note = f"\n[... {size - len(head) - len(tail):,} bytes left out ...]\n"
    return head.decode(errors="replace") + note + tail.decode(errors="replace")


def copy_log(cell: CellResult, source: Path, target: Path) -> str | None:
    """Bring the cell's log from one results folder to another, and say where it is there."""
    path = find_log(source, cell.log)
    if path is None:
        return None
    if source.resolve() == target.resolve():
        return cell.log
    try:
        with path.open("rb") as original:
            # Named by content, so that a copy never replaces a log that is already there.
            content = hashlib.file_digest(original, "sha256").hexdigest()[:12]
            stem = re.sub(r"[^\w.-]", "_", f"{cell.scenario}.{cell.environment}", flags=re.ASCII)
            log = f"logs/{stem[:150]}.{content}.log"
            original.seek(0)
            with replacing(target / log) as copy:
                shutil.copyfileobj(original, copy)
    except OSError:
        return None
    return log


# Finding and reading the results files that `report` is given.


RESULTS_FILE = "results.json"


@dataclass(frozen=True)
class Collected:
    results: Results
    """With their logs in the output folder."""
    problems: tuple[Problem, ...]
    """Of shards that could not be read. The results name them among their `gaps`."""


def collect(paths: Sequence[Path], output: Path) -> Collected:
    """Merge the runs under `paths`. A bad input stops it, unless the others are shards."""
    files = {file.resolve(): file for path in paths for file in _files(path, output)}
    runs: dict[Path, Results] = {}
    faults: dict[Path, BadFile] = {}
    for file in files.values():
        try:
            runs[file] = _read(file)
        except BadFile as fault:
            faults[file] = fault
    would_overwrite = files.get((output / RESULTS_FILE).resolve()) in faults
    if faults and (would_overwrite or not shards_in(list(runs.values()))):
        raise BadFile(problem for fault in faults.values() for problem in fault.problems)
    if missing_shards(list(runs.values())):
        # A shard that left no file is missing, which is no fault of the command line.
        faults = {file: fault for file, fault in faults.items() if file.exists()}
    unread = [f"{file} is unreadable: {each.problems[0].cause}" for file, each in faults.items()]
    results = merge([_with_logs(run, file.parent, output) for file, run in runs.items()], unread)
    return Collected(results, tuple(each for fault in faults.values() for each in fault.problems))


def own_folder(paths: Sequence[Path]) -> Path | None:
    """The results folder that `paths` names, if it names just one."""
    file = paths[0] / RESULTS_FILE if paths[0].is_dir() else paths[0]
    return file.parent if len(paths) == 1 and file.name == RESULTS_FILE and file.exists() else None


def _files(path: Path, output: Path) -> list[Path]:
    """A file, a results folder, or a folder of those, as downloaded artifacts are."""
    if not path.is_dir():
        return [path]
    own = path / RESULTS_FILE
    # A merge that was written above its shards is out of date as soon as one is run again.
    if own.exists() and not _is_merge_of_shards(own):
        return [own]
    # An earlier merge into a folder below `path` is no run of its own.
    below = [file for file in path.rglob(RESULTS_FILE) if file.parent.resolve() != output.resolve()]
    if own.exists():
        below = [file for file in below if file != own and _is_shard(file)]
        if len(below) < len(Results.read(own).merged_shards):
            below.append(own)  # It alone holds the cells of the shards that are gone.
    return sorted(below) or [own]


def _is_merge_of_shards(file: Path) -> bool:
    with suppress(BadFile):
        return bool(Results.read(file).merged_shards)
    return False


def _is_shard(file: Path) -> bool:
    with suppress(BadFile):
        return bool(shards_in([Results.read(file)]))
    return True  # so that it is reported as unreadable


def _read(file: Path) -> Results:
    results, where = Results.read(file), Location(str(file))
    try:
        results.to_json()
    except ValueError as error:
        # JSON can spell half of a surrogate pair, which no UTF-8 file can hold.
        raise BadFile.at(where, "Some of its text is not Unicode.", Results.REMEDY) from error
    for shard in shards_in([results]):
        if not 1 <= shard.index <= shard.count:
            cause = f"There is no shard {shard.index}/{shard.count}."
            raise BadFile.at(where, cause, Results.REMEDY)
    return results


def _with_logs(run: Results, source: Path, output: Path) -> Results:
    cells = (cell.model_copy(update={"log": copy_log(cell, source, output)}) for cell in run.cells)
    return run.model_copy(update={"cells": tuple(cells)})
