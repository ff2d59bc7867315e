"""Finding and reading the results files that `report` is given."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.errors import BadFile, Location, Problem
from harness.report.logs import copy_log
from harness.report.merge import merge, missing_shards, shards_in
from harness.results import Results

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
