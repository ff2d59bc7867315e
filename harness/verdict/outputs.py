"""Comparing the outputs that a scenario's `compare` names with the baseline's."""

import filecmp
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from harness.matrix.model import CompareRule, Scenario, Tolerance
from harness.run.job import STDOUT, STDOUT_FILE
from harness.run.observation import Observation, storable_name
from harness.verdict import documents
from harness.verdict.model import OutputComparison, OutputDifference
from harness.verdict.tally import Tally, Undecided, Unreadable, changed, extra, missing

Comparer = Callable[[str, Path, Path, Tolerance], Iterator[OutputDifference]]

_ARRAYS = (".npy", ".npz", ".safetensors")
_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt")
_DOCUMENTS: dict[str, Comparer] = {
    ".csv": documents.compare_table,
    ".tsv": documents.compare_table,
    ".json": documents.compare_json,
    ".jsonl": documents.compare_json_lines,
    ".ndjson": documents.compare_json_lines,
}
_REMEDY = "save it as .npy, .npz, .safetensors, CSV, JSON or text"
_SNIFFED_BYTES = 8192


def compare_runs(
    scenario: Scenario, runs: Sequence[Observation], baseline_runs: Sequence[Observation]
) -> dict[str, OutputComparison]:
    """Compare each run that ended well with the baseline's first, and return that by run id.

    The baseline's own runs are compared too, which shows whether it agrees with itself. A cell
    that has no baseline is one.
    """
    reference = next(iter(baseline_runs or runs), None)
    if not scenario.compare or reference is None or not reference.exited_cleanly:
        return {}
    return {
        run.id: _compare(scenario.compare, run.folder, reference.folder, reference.outputs)
        for run in (*baseline_runs, *runs)
        if run.exited_cleanly
    }


@lru_cache(maxsize=64)  # Stored runs never change, and every cell asks about the baseline's.
def _compare(
    rules: tuple[CompareRule, ...], ours: Path, theirs: Path, saved_order: tuple[str, ...]
) -> OutputComparison:
    """Compare two runs' folders."""
    if not ours.is_dir() or not theirs.is_dir():
        return OutputComparison(
            problem="the stored outputs are gone; run it again without `--resume`"
        )
    for rule in rules:
        if not _matching(theirs, rule):
            problem = f"`{rule.output}` matches nothing that the baseline saved in $HARNESS_OUTPUT"
            return OutputComparison(problem=f"{problem}; save it there, or correct `compare`")
    our_files, their_files = _outputs(ours, rules), _outputs(theirs, rules)
    position = {name: at for at, name in enumerate(saved_order)}
    differences: list[OutputDifference] = []
    for name in sorted(
        their_files, key=lambda name: position.get(storable_name(name), len(position))
    ):
        path, tolerance = their_files[name]
        if name not in our_files:
            differences.append(missing(name, tolerance))
            continue
        try:
            differences += _compare_file(name, our_files[name][0], path, tolerance)
        except Unreadable as error:
            if ours == theirs or isinstance(error, Undecided):
                return OutputComparison(problem=f"{name} {error}")
            # The baseline's file could be read, or comparing it with itself is an error anyway.
            differences.append(changed(name, tolerance, f"it {error}"))
        except OSError as error:
            return OutputComparison(problem=f"{name} could not be read: {error.strerror}")
    differences += [
        extra(name, our_files[name][1]) for name in our_files if name not in their_files
    ]
    if not any(each.size or each.differs for each in differences):
        names = ", ".join(f"`{rule.output}`" for rule in rules)
        return OutputComparison(problem=f"the baseline left no value to compare in {names}")
    return OutputComparison(tuple(differences))


def _outputs(folder: Path, rules: Sequence[CompareRule]) -> dict[str, tuple[Path, Tolerance]]:
    """Return each output's file and tolerance. Its own name beats a glob; else the first wins."""
    found: dict[str, tuple[Path, Tolerance]] = {}
    for rule in rules:
        for name, path in _matching(folder, rule).items():
            if name not in found or name == rule.output:
                found[name] = path, rule.tolerance
    return found


def _matching(folder: Path, rule: CompareRule) -> dict[str, Path]:
    """Return the files that a rule names in a run's folder. A folder stands for all in it."""
    if rule.output == STDOUT:
        return {STDOUT: folder / STDOUT_FILE} if (folder / STDOUT_FILE).exists() else {}
    output, found = folder / "output", {}
    exact = output / rule.output  # a name such as `layer[0].npy` is no glob
    for match in [exact] if exact.exists() else sorted(output.glob(rule.output)):
        for path in filter(Path.is_file, [match, *sorted(match.rglob("*"))]):
            name = path.relative_to(output).as_posix()
            found[f"./{name}" if name == STDOUT else name] = path
    return found


def _compare_file(
    name: str, ours: Path, theirs: Path, tolerance: Tolerance
) -> list[OutputDifference]:
    suffix = theirs.suffix.lower()
    comparer = _DOCUMENTS.get(suffix, documents.compare_text)
    if suffix in _PICKLES:
        raise Unreadable(f"is a pickle, which is never loaded; {_REMEDY}")
    if suffix in _ARRAYS:
        from harness.verdict.arrays import compare_arrays  # NumPy is slow to import.

        comparer = compare_arrays
    elif name != STDOUT and suffix not in _DOCUMENTS and _is_binary(theirs):
        # Such files often hold a date or a version, so other bytes need not mean other values.
        if not filecmp.cmp(ours, theirs, shallow=False):
            raise Undecided(f"has other bytes, in a format that cannot be compared; {_REMEDY}")
        return [Tally(name, tolerance, size=1).result()]
    try:
        return list(comparer(name, ours, theirs, tolerance))
    except RecursionError as error:
        raise Undecided("is nested too deeply to compare") from error


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
    return b"\0" in start or start.startswith(b"\x80")  # as a pickle does
