"""Markdown to paste into an upstream issue: the table, what differs, and how to reproduce it."""

from collections.abc import Iterator, Mapping, Sequence

from harness.matrix.model import Cell
from harness.report import format as gfm
from harness.report.difference import Comparison, Difference, findings_by_scenario
from harness.report.format import (
    Grid,
    Suite,
    failed_tests,
    grids,
    headline,
    host_in_words,
    is_known_failure,
    label,
    needs_attention,
    number,
    provenance,
    ratio_with_interval,
    some_of,
    suites,
    total,
    warnings,
)
from harness.report.reproduce import is_altered, obstacle, recipe
from harness.results import CellResult, Results
from harness.text import counted, shortened

MAX_BYTES = 64_000
"""GitHub takes 65,536 characters in an issue or a comment. The rest is for the sender's words."""

_TABLE_BYTES = 16_000
_FINDING_BYTES = 16_000
_NOTE_BYTES = 4_000
_SUITE_BYTES = 14_000
_MOST_TESTS = 20
_MOST_FAILED_TESTS = 5
_MAX_COLUMNS = 8
_MAX_ROWS = 100
_UNFOLDED_DIFFERENCES = 6
_MAX_EXCERPT = 2_000


def render_markdown(results: Results) -> str:
    scenarios = findings_by_scenario(results)
    findings = [each for findings in scenarios.values() for each in findings]
    notable = sorted(filter(_is_notable, findings), key=lambda each: not needs_attention(each.cell))
    parts = [
        f"## {total(results)}",
        *(f"**Error:** {gfm.code(gap)}" for gap in results.gaps[:10]),
        *_within(_TABLE_BYTES, list(_tables(results.cells)), "table"),
        *_within(_NOTE_BYTES, _notes(results), "note"),
        *_within(_SUITE_BYTES, list(_suite_tables(results.cells)), "test table"),
        *_within(_FINDING_BYTES, [_finding(each) for each in notable], "cell"),
        *_within(_TABLE_BYTES // 8, _skips(results.cells), "reason"),
    ]
    room = MAX_BYTES - sum(map(_size, parts)) - _size(host := _host(results))
    parts += _within(room, list(_reproductions(notable, findings, room - 200)), "reproduction")
    return "\n\n".join(filter(None, [*parts, host])) + "\n"


def _is_notable(finding: Comparison) -> bool:
    return needs_attention(finding.cell) or is_known_failure(finding.cell)


def _size(part: str) -> int:
    return len(part.encode()) + 2


def _within(room: int, parts: Sequence[str], noun: str) -> list[str]:
    """The parts that fit, and a note on those that do not."""
    kept = []
    room -= 100
    for part in parts:
        if _size(part) <= room:
            kept.append(part)
            room -= _size(part)
    if left_out := len(parts) - len(kept):
        kept.append(f"_Left out for length: {counted(left_out, noun)}._")
    return kept


def _tables(cells: Sequence[CellResult]) -> Iterator[str]:
    for grid in grids(cells):
        if len(grid.columns) > max(_MAX_COLUMNS, len(grid.rows)):
            grid = grid.turned()
        for start in range(0, len(grid.columns), _MAX_COLUMNS):
            part = grid.only(grid.columns[start : start + _MAX_COLUMNS])
            for first in range(0, len(part.rows), _MAX_ROWS):
                yield _table(part, part.rows[first : first + _MAX_ROWS])


def _table(grid: Grid, rows: Sequence[str]) -> str:
    return gfm.table(
        ["", *map(gfm.code, grid.columns)],
        ([gfm.code(row), *(_entry(grid.at(row, name)) for name in grid.columns)] for row in rows),
    )


def _entry(cell: CellResult | None) -> str:
    if cell is None:
        return ""
    return label(cell) if cell.status in ("pass", "skipped") else f"**{label(cell)}**"


def _notes(results: Results) -> list[str]:
    """Warnings first, as they must not be what is left out for length."""
    notes = [
        f"**Warning** for {gfm.code(some_of(names))}: {gfm.code(warning)}"
        for warning, names in warnings(results)
    ]
    for fact, names in provenance(results):
        notes.append(f"{gfm.code(some_of(names))}: {gfm.code(fact)}")
    return notes


def _suite_tables(cells: Sequence[CellResult]) -> Iterator[str]:
    for suite in suites(cells).values():
        for columns in suite.column_slices(_MAX_COLUMNS):
            # Long test names must cost rows, and not the whole table.
            shown = _MOST_TESTS
            while shown and _size(_suite_table(suite, columns, shown)) > _SUITE_BYTES // 2:
                shown -= 1
            yield _suite_table(suite, columns, shown)


def _suite_table(suite: Suite, columns: slice, shown: int) -> str:
    rows = [["all tests", *suite.counts[columns], ""]]
    for row in suite.differing[:shown]:
        statuses = (f"**{s}**" if s in ("fail", "error") else s for s in row.statuses[columns])
        rows.append([gfm.code(row.id), *statuses, gfm.code(row.message)])
    headings = [suite.title if suite.differing else "", *map(gfm.code, suite.places[columns]), ""]
    parts = [f"### Tests of {gfm.code(suite.scenario)}", gfm.table(headings, rows)]
    if rest := suite.differing[shown:]:
        parts.append(f"_And {len(rest):,} more that differ._")
    return "\n\n".join(parts)


def _failed_tests(cell: CellResult) -> str:
    return "\n".join(f"- {gfm.code(line)}" for line in failed_tests(cell, _MOST_FAILED_TESTS))


def _finding(finding: Comparison) -> str:
    cell = finding.cell
    parts = [
        f"### {_name(cell)}: {headline(cell)}",
        gfm.code(cell.explanation),
        _failed_tests(cell),
        cell.excerpt and gfm.block(shortened(cell.excerpt, _MAX_EXCERPT)),
        _metrics(finding),
        _differences(finding),
    ]
    return "\n\n".join(filter(None, parts))


def _name(cell: CellResult) -> str:
    device = " on a GPU" if cell.device == "gpu" else ""
    return f"{gfm.code(cell.scenario)} in {gfm.code(cell.environment)}{device}"


def _metrics(finding: Comparison) -> str:
    ruled = {rule.name for rule in finding.scenario.rules}
    rows = [
        [gfm.code(name), number(each.value, 6), ratio_with_interval(each), str(len(each.samples))]
        for name, each in finding.cell.metrics.items()
        if name in ruled
    ]
    return gfm.table(["metric", "median", "ratio (interval)", "runs"], rows) if rows else ""


def _differences(finding: Comparison) -> str:
    found = finding.differences()
    if finding.reference is None or not found:
        return ""
    before, after = finding.reference.cell, finding.cell
    headings = [
        "most suspicious first",
        *(f"{gfm.code(cell.environment)} ({cell.status})" for cell in (before, after)),
    ]
    first = gfm.table(headings, map(_difference, found[:_UNFOLDED_DIFFERENCES]))
    if not (rest := found[_UNFOLDED_DIFFERENCES:]):
        return first
    more = gfm.table(headings, map(_difference, rest[:_MAX_ROWS]))
    return f"{first}\n\n{gfm.folded(counted(len(rest), 'more difference'), more)}"


def _difference(each: Difference) -> list[str]:
    values = (
        "-" if value is None else gfm.code(value) or "empty" for value in (each.before, each.after)
    )
    return [gfm.code(each.title), *values]


def _skips(cells: Sequence[CellResult]) -> list[str]:
    reasons = dict.fromkeys(cell.reason for cell in cells if cell.status == "skipped")
    return [f"Skipped: {gfm.code(reason)}" for reason in reasons if reason]


def _reproductions(
    notable: Sequence[Comparison], findings: Sequence[Comparison], room: int
) -> Iterator[str]:
    """One for each scenario that fails somewhere."""
    by_cell = {each.cell.cell: each for each in findings}
    failures = [each for each in notable if each.cell.status in ("fail", "flaky")]
    chosen: dict[str, Comparison] = {}
    for failure in sorted(failures, key=lambda each: obstacle(each) is not None):
        chosen.setdefault(failure.cell.scenario, failure)
    for failure in chosen.values():
        yield _reproduction(failure, by_cell, room)


def _reproduction(failure: Comparison, by_cell: Mapping[Cell, Comparison], room: int) -> str:
    title = f"### Reproduce {_name(failure.cell)}"
    needed = failure.scenario.input
    producer = by_cell.get(needed) if needed else None
    why_not = obstacle(failure)
    if needed and not why_not and (not producer or producer.scenario.input or obstacle(producer)):
        why_not = "its input comes from a cell that cannot be included"
    if why_not:
        return f"{title}\n\nDocker alone cannot repeat this cell: {why_not}."
    reference = failure.reference
    if reference and not obstacle(reference):
        both = f"{title}\n\n{_instructions([reference, failure], producer)}"
        if _size(both) <= room:
            return both
    return f"{title}\n\n{_instructions([failure], producer)}"


def _instructions(findings: Sequence[Comparison], producer: Comparison | None) -> str:
    order = ", then ".join(gfm.code(each.cell.environment) for each in findings)
    sentences = [f"This needs only Docker. It runs {order}."]
    everything = [*findings, producer] if producer else findings
    if paths := dict.fromkeys(path for each in everything for path in each.scenario.attachments):
        sentences.append(f"Run it in a folder that holds {', '.join(map(gfm.code, paths))}.")
    if any(map(is_altered, everything)):
        sentences.append("Logins or control characters in the script are masked.")
    if findings[-1].cell.cause in ("timeout", "memory"):
        sentences.append("It sets no limit on time or memory.")
    commands = gfm.folded("Commands", gfm.block(recipe(findings, producer), "sh"))
    return f"{' '.join(sentences)}\n\n{commands}"


def _host(results: Results) -> str:
    facts = host_in_words(results.host)
    return f"Host: {gfm.code('; '.join(facts))}" if facts else ""
