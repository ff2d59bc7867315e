import pytest

from harness.report.format import headline, label, total
from tests.report.samples import cell, results


@pytest.mark.parametrize(
    ("status", "expected", "short", "long"),
    [
        ("pass", "pass", "pass", "pass"),
        ("pass", "fail", "PASS (unexpected)", "pass, expected fail"),
        ("fail", "fail", "fail (expected)", "fail, as expected"),
        ("fail", "timeout", "FAIL (unexpected)", "fail, expected timeout"),
        ("flaky", "any", "flaky (allowed)", "flaky, which is allowed"),
        ("flaky", "fail", "FLAKY (unexpected)", "flaky, expected fail"),
        ("error", "fail", "ERROR", "error"),
        ("error", "any", "ERROR", "error"),
        ("inconclusive", "fail", "INCONCLUSIVE", "inconclusive"),
        ("skipped", "fail", "skipped", "skipped"),
    ],
)
def test_a_verdict_in_words(status, expected, short, long):
    judged = cell(status=status, expected=expected)
    assert (label(judged), headline(judged)) == (short, long)


@pytest.mark.parametrize(
    ("run", "line"),
    [
        (results(cell()), "As expected: 1 cell, 1 passed"),
        (results(*[cell(expected="fail")] * 2), "Not as expected: 2 cells, 2 unexpected passes"),
        (results(cell(), cell(status="error")), "Not fully tested: 2 cells, 1 error, 1 passed"),
        (results(cell(), gaps=("A shard is lost.",)), "Not fully tested: 1 cell, 1 passed"),
        (results(cell(status="skipped")), "Nothing was tested: 1 cell, 1 skipped"),
        (results(), "Nothing was tested: 0 cells"),
    ],
)
def test_the_total(run, line):
    assert total(run) == line
