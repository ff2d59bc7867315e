"""A metric of judged cells, as a plot."""

import math
from collections.abc import Sequence

from harness.matrix.model import MetricRule
from harness.report.plot import Limit, Plot, Point
from harness.report.wording import number, times
from harness.results import CellResult
from harness.verdict.model import MetricResult


def metric_plot(
    name: str,
    cells: Sequence[tuple[str, CellResult]],
    rule: MetricRule | None = None,
    baseline: str | None = None,
) -> Plot:
    """`cells` are labelled, and `baseline` is one of the labels. Ratios are drawn as ratios."""
    rule = rule or MetricRule(name)
    measured = [
        (label, cell.metrics[name], name in cell.broken_rules)
        for label, cell in cells
        if name in cell.metrics
    ]
    centre = next((metric.value for label, metric, _ in measured if label == baseline), None)
    if rule.is_ratio and any(metric.ratio is not None for _, metric, _ in measured):
        points = [
            _baseline_point(label, metric) if label == baseline else _ratio(label, metric, broken)
            for label, metric, broken in measured
        ]
        limits = _limits(rule.min_ratio, rule.max_ratio, "x")
        reference = "the baseline" + ("" if centre is None else f" ({number(centre)})")
        return Plot(f"{name} against {reference}", points, limits, unit="x")
    points = [
        Point(label, metric.value, metric.samples, alarming=broken)
        for label, metric, broken in measured
    ]
    return Plot(name, points, _limits(rule.min, rule.max, "") + _tolerance(rule, centre))


def _ratio(label: str, metric: MetricResult, broken: bool) -> Point:
    if metric.ratio is None:
        return Point(label, math.nan, caption="no ratio", alarming=broken)
    pairs = zip(metric.samples, metric.baseline_samples, strict=False)
    samples = [sample / base for sample, base in pairs if base]
    return Point(label, metric.ratio, samples, metric.interval, times(metric.ratio), broken)


def _baseline_point(label: str, metric: MetricResult) -> Point:
    samples = [sample / metric.value for sample in metric.samples if metric.value]
    return Point(label, 1.0, samples, caption="baseline")


def _limits(least: float | None, most: float | None, unit: str) -> list[Limit]:
    bounds = (("min", least), ("max", most))
    return [
        Limit(value, f"{word} {number(value, 6)}{unit}")
        for word, value in bounds
        if value is not None
    ]


def _tolerance(rule: MetricRule, centre: float | None) -> list[Limit]:
    if rule.tolerance is None or centre is None:
        return []
    slack = rule.tolerance.abs + rule.tolerance.rel * abs(centre)
    return [Limit(centre - slack, ""), Limit(centre + slack, f"±{number(slack)}")]
