"""The outcome of a run, and of a cell."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from harness.failure import Failure, TestResult
from harness.matrix.model import MetricRule
from harness.stored import Record
from harness.text import printable, shortened

# The outcome of a cell.


Status = Literal["pass", "fail", "flaky", "inconclusive", "error", "skipped"]
Cause = Literal["symptom", "exit", "signal", "timeout", "memory", "metric"]


class MetricResult(Record):
    value: float
    """The median of `samples`."""
    samples: tuple[float, ...] = ()
    baseline_samples: tuple[float, ...] = ()
    ratio: float | None = None
    interval: tuple[float, float] | None = None


class Verdict(Record):
    status: Status
    cause: Cause | None = None
    reason: str = ""
    failure: Failure | None = None
    tests: tuple[TestResult, ...] = ()
    metrics: dict[str, MetricResult] = {}
    broken_rules: tuple[str, ...] = ()
    """The names of the metrics that broke their rule."""


# What one check concluded. A verdict is the gravest of many findings.


_GRAVEST_FIRST: tuple[Status, ...] = ("error", "fail", "inconclusive", "pass")
_QUOTE_LENGTH = 200


@dataclass(frozen=True)
class Finding:
    status: Status
    cause: Cause | None = None
    reason: str = ""
    broken_rules: tuple[str, ...] = ()


PASSED = Finding("pass")


def broken(rule: MetricRule, reason: str) -> Finding:
    return Finding("fail", "metric", reason, (rule.name,))


def untestable(reason: str) -> Finding:
    return Finding("error", reason=reason)


def left_open(reason: str) -> Finding:
    return Finding("inconclusive", reason=reason)


def gravest(findings: Iterable[Finding]) -> Finding:
    """Merge the findings of the gravest status; the first of them gives the cause."""
    findings = list(findings) or [PASSED]
    status = min((finding.status for finding in findings), key=_GRAVEST_FIRST.index)
    alike = [finding for finding in findings if finding.status == status]
    reasons = dict.fromkeys(finding.reason for finding in alike if finding.reason)
    rules = dict.fromkeys(name for finding in alike for name in finding.broken_rules)
    return Finding(status, alike[0].cause, "; ".join(reasons), tuple(rules))


def number(value: float, digits: int = 6) -> str:
    """Round to significant digits, without turning 1234 into 1.23e+03."""
    return f"{value:.0f}" if 10**digits / 2 <= abs(value) < 1e12 else f"{value:.{digits}g}"


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def quoted(text: str) -> str:
    """A line of a log, made fit to stand in a reason."""
    return shortened(one_line(text), _QUOTE_LENGTH)
