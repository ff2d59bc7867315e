"""The outcome of a cell."""

from typing import Literal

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
    metrics: dict[str, MetricResult] = {}
    broken_rules: tuple[str, ...] = ()
    """The names of the metrics that broke their rule."""
