"""The words, numbers and grids that all report formats share."""

import html
import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from harness.failure import TestResult
from harness.matrix.model import MetricRule
from harness.results import CellResult, EnvironmentRecord, Results, ScenarioRecord
from harness.text import counted, printable, shortened, without_logins
from harness.verdict.model import MetricResult

# Numbers and foreign text, spelled the same way in every report.


def safe(text: str) -> str:
    """Text from a log or a matrix file, with no control character and no login."""
    return without_logins(printable(text))


def one_line(text: str) -> str:
    return " ".join(safe(text).split())


def number(value: float, digits: int = 3) -> str:
    """Rounded to significant digits, with an exponent only for the very large or small."""
    if math.isnan(value):
        return "NaN"
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value:,.{digits}g}"


def distinct_numbers(values: Sequence[float]) -> list[str]:
    """With enough digits to tell the least from the greatest, as a tolerance of 1e-6 needs."""
    finite = list(filter(math.isfinite, values)) or [0.0]
    size, spread = max(map(abs, finite)), max(finite) - min(finite)
    digits = math.ceil(math.log10(size / spread)) + 2 if 0 < spread < size else 3
    return [number(value, min(max(digits, 3), 15)) for value in values]


def times(ratio: float) -> str:
    return f"{number(ratio)}x" if math.isfinite(ratio) else number(ratio)


def ratio_with_interval(metric: MetricResult) -> str:
    """Such as `41.2x (30.1 to 56.4)`; empty where nothing was compared."""
    if metric.ratio is None:
        return ""
    if metric.interval is None:
        return times(metric.ratio)
    low, high = metric.interval
    return f"{times(metric.ratio)} ({number(low)} to {number(high)})"


def duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"


def rule_in_words(rule: MetricRule) -> str:
    """Such as `at most 3x the baseline`."""
    bounds = (
        ("at least {}", rule.min),
        ("at most {}", rule.max),
        ("at least {}x the baseline", rule.min_ratio),
        ("at most {}x the baseline", rule.max_ratio),
    )
    phrases = [phrase.format(number(value, 6)) for phrase, value in bounds if value is not None]
    if rule.tolerance:
        slack = f"abs {number(rule.tolerance.abs)}, rel {number(rule.tolerance.rel)}"
        phrases.append(f"close to the baseline ({slack})")
    return " and ".join(phrases) or "is reported"


def host_in_words(host: Mapping[str, str | int | list[str]]) -> list[str]:
    return [
        f"{name.replace('_', ' ')}: {', '.join(value) if isinstance(value, list) else value}"
        for name, value in host.items()
        if value not in ("", [])
    ]


# A run in words: each verdict against what the matrix expects, and what the run rests on.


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


# Cells laid out as a few dense tables, where one table would be mostly blank.


MIN_DENSITY = 0.6


@dataclass(frozen=True)
class Grid:
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Mapping[tuple[str, str], CellResult]
    """By row and column."""

    def at(self, row: str, column: str) -> CellResult | None:
        return self.cells.get((row, column))

    def turned(self) -> "Grid":
        cells = {(column, row): cell for (row, column), cell in self.cells.items()}
        return Grid(self.columns, self.rows, cells)

    def only(self, columns: Sequence[str]) -> "Grid":
        """These columns, and the rows that have a cell in one of them."""
        rows = [row for row in self.rows if any(self.at(row, column) for column in columns)]
        return Grid(rows, columns, self.cells)


def place_namer(cells: Sequence[CellResult]) -> Callable[[CellResult], str]:
    """Names a cell's environment, with the device wherever that ran on both kinds."""
    kinds = Counter(name for name, _ in {(cell.environment, cell.device) for cell in cells})

    def place(cell: CellResult) -> str:
        on_both = kinds[cell.environment] > 1
        return f"{cell.environment} on {cell.device}" if on_both else cell.environment

    return place


def grids(cells: Sequence[CellResult]) -> list[Grid]:
    """Scenarios by environments. Scenarios that mostly share environments share a grid."""
    place = place_namer(cells)
    scenarios: dict[str, dict[str, CellResult]] = {}
    for cell in cells:
        scenarios.setdefault(cell.scenario, {})[place(cell)] = cell
    groups: list[_Group] = []
    latest_with: dict[str, _Group] = {}
    for scenario, row in scenarios.items():
        neighbours = dict.fromkeys(latest_with[name] for name in row if name in latest_with)
        group = max(neighbours, key=lambda other: other.density_with(row), default=None)
        if group is None or group.density_with(row) < MIN_DENSITY:
            groups.append(group := _Group())
        group.add(scenario, row)
        latest_with.update(dict.fromkeys(row, group))
    return [Grid(group.rows, list(group.columns), group.cells) for group in groups]


@dataclass(eq=False)
class _Group:
    rows: list[str] = field(default_factory=list)
    columns: dict[str, None] = field(default_factory=dict)
    cells: dict[tuple[str, str], CellResult] = field(default_factory=dict)

    def density_with(self, row: Mapping[str, CellResult]) -> float:
        width = len(self.columns) + sum(name not in self.columns for name in row)
        return (len(self.cells) + len(row)) / (width * (len(self.rows) + 1))

    def add(self, scenario: str, row: Mapping[str, CellResult]) -> None:
        self.rows.append(scenario)
        self.columns.update(dict.fromkeys(row))
        self.cells.update({(scenario, name): cell for name, cell in row.items()})


# GitHub's Markdown. Foreign text goes in code, where it cannot link, mention or format.


_MAX_SPAN = 400


def code(text: str) -> str:
    text = shortened(one_line(text), _MAX_SPAN)
    if not text:
        return ""
    ticks = _backticks(text, least=1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def block(text: str, language: str = "text") -> str:
    text = safe(text)
    fence = _backticks(text, least=3)
    return f"{fence}{language}\n{text}\n{fence}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (headings, ["---"] * len(headings), *rows)
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def folded(summary: str, body: str) -> str:
    """`summary` is the report's own text."""
    return f"<details><summary>{html.escape(summary)}</summary>\n\n{body}\n\n</details>"


def _backticks(text: str, least: int) -> str:
    return "`" * max(least, *(len(run) + 1 for run in re.findall("`*", text)))


# The tests that a scenario's cells ran: their counts, and those that differ by environment.


NOT_RUN = "not run"
_WORST_FIRST = ("fail", "error", "pass", "skipped")
_MAX_MESSAGE = 200


@dataclass(frozen=True)
class Row:
    """One test, in each of a suite's environments."""

    id: str
    statuses: tuple[str, ...]
    message: str
    """Why it failed, or else why it was skipped, in the first environment that says."""


@dataclass(frozen=True)
class Suite:
    """The cells of one scenario that reported tests."""

    scenario: str
    places: tuple[str, ...]
    counts: tuple[str, ...]
    differing: tuple[Row, ...]
    """Tests that pass somewhere and fail elsewhere come first."""

    @property
    def title(self) -> str:
        """Such as `2 tests differ`."""
        count = len(self.differing)
        return f"{counted(count, 'test')} {'differs' if count == 1 else 'differ'}"

    def column_slices(self, width: int) -> list[slice]:
        """The environments, at most `width` to a table."""
        return [slice(start, start + width) for start in range(0, len(self.places), width)]


def suites(cells: Sequence[CellResult]) -> dict[str, Suite]:
    """By scenario, for those that ran tests."""
    place = place_namer(cells)
    by_scenario: dict[str, list[CellResult]] = {}
    for cell in cells:
        if cell.tests:
            by_scenario.setdefault(cell.scenario, []).append(cell)
    return {
        name: Suite(name, tuple(map(place, own)), tuple(map(counts, own)), _differing(own))
        for name, own in by_scenario.items()
    }


def counts(cell: CellResult) -> str:
    """Such as `2 failed, 310 passed, 4 skipped`; empty if it reported no test."""
    found = Counter(test.status for test in cell.tests)
    phrases = (
        (found["fail"], f"{found['fail']:,} failed"),
        (found["error"], counted(found["error"], "error")),
        (found["pass"], f"{found['pass']:,} passed"),
        (found["skipped"], f"{found['skipped']:,} skipped"),
    )
    return ", ".join(phrase for count, phrase in phrases if count)


def failed_tests(cell: CellResult, limit: int) -> list[str]:
    """A line for each of the first failed tests, and one that counts the rest."""
    failed = [test for test in cell.tests if test.failed]
    lines = [
        ": ".join(filter(None, (one_line(test.id), _message(test)))) for test in failed[:limit]
    ]
    if len(failed) > limit:
        lines.append(f"and {len(failed) - limit:,} more")
    return lines


def _differing(cells: Sequence[CellResult]) -> tuple[Row, ...]:
    columns = [_by_id(cell.tests) for cell in cells]
    rows = []
    for id_ in dict.fromkeys(id_ for column in columns for id_ in column):
        statuses = tuple(column[id_].status if id_ in column else NOT_RUN for column in columns)
        if len(set(statuses)) > 1:
            explained = [column[id_] for column in columns if id_ in column and column[id_].message]
            message = _message(min(explained, key=_severity)) if explained else ""
            rows.append(Row(id_, statuses, message))
    return tuple(sorted(rows, key=_interest))


def _by_id(tests: Sequence[TestResult]) -> dict[str, TestResult]:
    """A test that ran twice counts by its worse result."""
    found: dict[str, TestResult] = {}
    for test in tests:
        found[test.id] = min(found.get(test.id, test), test, key=_severity)
    return found


def _severity(test: TestResult) -> int:
    return _WORST_FIRST.index(test.status)


def _interest(row: Row) -> tuple[bool, bool]:
    never_fails = "fail" not in row.statuses and "error" not in row.statuses
    return never_fails, "pass" not in row.statuses


def _message(test: TestResult) -> str:
    return shortened(one_line(test.message), _MAX_MESSAGE)
