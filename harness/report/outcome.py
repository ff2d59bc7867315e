"""A run in words: each verdict against what the matrix expects, and what the run rests on."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

from harness.report.wording import times
from harness.results import CellResult, EnvironmentRecord, Results, ScenarioRecord
from harness.text import counted

_MOST_NAMES = 6
_TOTAL_ORDER = (
    *("unexpected failure", "unexpected pass", "flaky", "error", "inconclusive"),
    *("passed", "expected failure", "allowed failure", "skipped"),
)


def needs_attention(cell: CellResult) -> bool:
    """Whether it makes the exit code other than 0."""
    return cell.contradicts or cell.untested


def surprises(results: Results) -> list[CellResult]:
    """The cells that need attention, with wrong outcomes before those that were not tested."""
    return sorted(filter(needs_attention, results.cells), key=lambda cell: not cell.contradicts)


def is_known_failure(cell: CellResult) -> bool:
    """Whether it did not pass, and `expect` says that this is in order."""
    return cell.status not in ("pass", "skipped") and not needs_attention(cell)


def remark(cell: CellResult) -> str:
    """What `expect` makes of the status; empty where the status says it all."""
    if cell.contradicts:
        return "unexpected"
    if is_known_failure(cell):
        return "allowed" if cell.expected == "any" else "expected"
    return ""


def ratio_of(cell: CellResult) -> str:
    """The ratio that stands for the cell in a table: a broken rule's before any other."""
    names = [name for name in cell.broken_rules if name in cell.metrics] or list(cell.metrics)
    ratios = (cell.metrics[name].ratio for name in names)
    return next((times(ratio) for ratio in ratios if ratio is not None), "")


def label(cell: CellResult) -> str:
    """Such as `pass`, `fail 41x (expected)` or `ERROR`: capitals ask for attention."""
    status = cell.status.upper() if needs_attention(cell) else cell.status
    note = remark(cell)
    return " ".join(filter(None, (status, ratio_of(cell), note and f"({note})")))


def headline(cell: CellResult) -> str:
    """Such as `fail (symptom), expected pass`."""
    status = f"{cell.status} ({cell.cause})" if cell.cause else cell.status
    if cell.contradicts:
        return f"{status}, expected {cell.expected}"
    if is_known_failure(cell):
        return f"{status}, " + ("which is allowed" if cell.expected == "any" else "as expected")
    return status


def tally(results: Results) -> list[tuple[str, CellResult]]:
    """Phrases such as `2 expected failures`, the worst first, each with a cell of its kind."""
    counts = Counter(map(_kind, results.cells))
    examples = {_kind(cell): cell for cell in results.cells}
    return [(_phrase(counts[kind], kind), examples[kind]) for kind in _TOTAL_ORDER if counts[kind]]


def conclusion(results: Results) -> str:
    if results.exit_code == 1:
        return "Not as expected"
    if results.exit_code == 0:
        return "As expected"
    if any(cell.status != "skipped" for cell in results.cells):
        return "Not fully tested"
    return "Nothing was tested"


def total(results: Results) -> str:
    """Such as `As expected: 3 cells, 2 passed, 1 expected failure`."""
    phrases = [counted(len(results.cells), "cell"), *(phrase for phrase, _ in tally(results))]
    return f"{conclusion(results)}: {', '.join(phrases)}"


def provenance(results: Results) -> list[tuple[str, list[str]]]:
    """Each date and checkout, with the environments that share it, and what narrowed the run."""
    records = results.environments.items()
    facts = [(fact, name) for name, record in records for fact in origins(record)]
    if results.shard:
        facts.append((f"only shard {results.shard.index}/{results.shard.count}", "this run"))
    if "--" in results.selector:
        arguments = results.selector[results.selector.index("--") :]
        facts.append((f"with {shlex.join(arguments)}", "this run"))
    return _grouped(facts)


def origins(record: EnvironmentRecord) -> list[str]:
    """Where an environment's packages came from, such as `packages as of 2024-03-20`."""
    facts = [f"packages as of {record.as_of}"] if record.as_of else []
    if record.checkout:
        facts.append(str(record.checkout))
    elif record.has_project:
        facts.append("a local checkout")
    return facts


def warnings(results: Results) -> list[tuple[str, list[str]]]:
    """Each warning, with the environments or scenarios that it is about."""
    records: list[tuple[str, EnvironmentRecord | ScenarioRecord]]
    records = [*results.environments.items(), *results.scenarios.items()]
    return _grouped((warning, name) for name, record in records for warning in record.warnings)


def some_of(names: Sequence[str]) -> str:
    """The first few names, and a count of the rest."""
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest:,} more" if rest > 0 else "")


def _grouped(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, list[str]]]:
    groups: dict[str, list[str]] = {}
    for text, name in pairs:
        groups.setdefault(text, []).append(name)
    return list(groups.items())


def _kind(cell: CellResult) -> str:
    if cell.status == "pass":
        return "unexpected pass" if cell.contradicts else "passed"
    return f"{remark(cell)} failure" if cell.status == "fail" else cell.status


def _phrase(count: int, kind: str) -> str:
    if kind.endswith(("failure", "error")):
        return counted(count, kind)
    return f"{count:,} {kind}" + ("es" if kind.endswith("pass") and count > 1 else "")
