"""The tests that a scenario's cells ran: their counts, and those that differ by environment."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from harness.failure import TestResult
from harness.report.grid import place_namer
from harness.report.wording import one_line
from harness.results import CellResult
from harness.text import counted, shortened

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
