"""A sweep, drawn: bars for a terminal, and SVG for everywhere else."""

import math
from collections.abc import Sequence

from harness.bisect.answer import Step
from harness.matrix.model import MetricRule
from harness.report.plot import Limit, Plot, Point
from harness.report.wording import number, times

_BAR_WIDTH = 40


def sweep_plot(steps: Sequence[Step], rules: Sequence[MetricRule]) -> Plot:
    """The metric that moved most, or else just where the bug shows."""
    drawable = [rule for rule in rules if any(rule.name in step.metrics for step in steps)]
    if not drawable:
        heights = {"good": 0.0, "bad": 1.0, "skip": math.nan}
        return Plot("the bug shows", [_point(s, heights[s.verdict], s.verdict) for s in steps])
    rule = max(drawable, key=lambda rule: _spread([s.metrics.get(rule.name) for s in steps]))
    if not rule.is_ratio:
        values = [(step, step.metrics.get(rule.name, math.nan)) for step in steps]
        points = [
            _point(step, value, _caption(step, value, number(value))) for step, value in values
        ]
        return Plot(rule.name, points, _limits(rule.min, rule.max, ""))
    # Only the baseline is good and has no ratio.
    ratios = [(s, s.ratios.get(rule.name, 1.0 if s.verdict == "good" else math.nan)) for s in steps]
    points = [_point(step, ratio, _caption(step, ratio, times(ratio))) for step, ratio in ratios]
    limits = _limits(rule.min_ratio, rule.max_ratio, "x")
    return Plot(f"{rule.name}, against the good end", points, limits, unit="x")


def bars(plot: Plot) -> list[list[str]]:
    """A row for each point: its label, its caption, and a bar from zero."""
    sizes = [abs(point.value) if math.isfinite(point.value) else 0.0 for point in plot.points]
    scale = _BAR_WIDTH / (max(sizes) or 1)
    return [
        [point.label, point.caption, "#" * round(size * scale)]
        for point, size in zip(plot.points, sizes, strict=True)
    ]


def _point(step: Step, value: float, caption: str) -> Point:
    return Point(step.label, value, caption=caption, alarming=step.verdict == "bad")


def _caption(step: Step, value: float, spelled: str) -> str:
    return step.verdict if math.isnan(value) else f"{step.verdict} {spelled}"


def _spread(values: Sequence[float | None]) -> float:
    finite = [value for value in values if value is not None and math.isfinite(value)] or [0.0]
    return (max(finite) - min(finite)) / (max(map(abs, finite)) or 1)


def _limits(least: float | None, most: float | None, unit: str) -> list[Limit]:
    bounds = (bound for bound in (least, most) if bound is not None)
    return [Limit(bound, f"limit {number(bound)}{unit}") for bound in bounds]
