from xml.etree import ElementTree

import pytest

from harness.report.junit import render_junit
from tests.report.samples import cell, hostile, regression, results


def parsed(run):
    return ElementTree.fromstring(render_junit(run).encode())


@pytest.mark.parametrize(
    ("status", "expected", "tags"),
    [
        ("pass", "pass", []),
        ("pass", "any", []),
        ("pass", "fail", ["failure"]),
        ("fail", "pass", ["failure"]),
        ("fail", "fail", ["skipped"]),
        ("flaky", "fail", ["failure"]),
        ("flaky", "any", ["skipped"]),
        ("error", "any", ["error"]),
        ("inconclusive", "pass", ["error"]),
        ("inconclusive", "any", ["skipped"]),
        ("skipped", "pass", ["skipped"]),
    ],
)
def test_only_a_pass_reads_as_passed_and_only_a_surprise_as_failed(status, expected, tags):
    case = parsed(results(cell(status=status, expected=expected))).find("*/testcase")
    assert [child.tag for child in case if child.tag != "system-out"] == tags


def test_suites_count_their_cases():
    root = parsed(regression())
    counts = [root.get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["5", "1", "0", "2"]
    failure = root.find("testsuite[@name='load']/testcase[@name='tf-2.16.1']/failure")
    assert failure.get("message") == "fail (exit), expected pass: exit code 1"
    assert failure.text == "TypeError: Could not locate function 'mse'."


@pytest.mark.parametrize(
    "run", [results(), results(cell(status="skipped")), results(cell(), gaps=("Lost.",))]
)
def test_an_incomplete_run_is_an_error(run):
    assert parsed(run).get("errors") == "1"


def test_foreign_text_stays_text():
    root = parsed(hostile())
    assert "</pre></details><script>" in root.find(".//failure").text
    assert "]]> &amp; red  \\x00\\x08\\u202e https://***@" in root.find(".//failure").text
    assert root.find(".//script") is None
