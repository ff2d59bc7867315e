"""The outcome of a cell."""

from typing import Literal

from harness.failure import Failure, TestResult
from harness.stored import Record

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
