"""The metric rules that a single run can keep or break."""

import math
import re

from harness.matrix.model import MetricRule, Tolerance
from harness.run.observation import Observation
from harness.verdict.finding import (
    PASSED,
    Finding,
    broken,
    gravest,
    left_open,
    number,
    quoted,
    untestable,
)

_TIMING = re.compile(
    r"(?:^|[_.-])(?:s|secs?|seconds?|ms|us|ns|time|duration|elapsed|latency|throughput)$", re.I
)


def check_rule(rule: MetricRule, run: Observation, baseline: Observation | None) -> Finding:
    """`baseline` is a run that passed, so it holds a finite value for the rule."""
    value = run.metrics.get(rule.name)
    if value is None:
        return _missing(rule, run)
    reference = baseline.metrics[rule.name] if baseline else None
    if rule.is_ratio and reference is not None and reference <= 0:
        return _no_ratio(rule, f"the baseline's {rule.name} is {number(reference)}")
    if not math.isfinite(value):
        return broken(rule, f"{rule.name} is {'NaN' if math.isnan(value) else 'infinite'}")
    if rule.is_ratio and reference is not None and value < 0:
        return _no_ratio(rule, f"{rule.name} is {number(value)}")
    has_limits = rule.max is not None or rule.min is not None
    compares = rule.tolerance is not None and reference is not None
    emulated = run.emulated or (compares and baseline is not None and baseline.emulated)
    if emulated and (has_limits or compares) and _TIMING.search(rule.name):
        return under_emulation(rule)
    findings = [_check_limits(rule, value)]
    if rule.tolerance is not None and reference is not None:
        findings.append(_check_tolerance(rule, rule.tolerance, value, reference))
    return gravest(findings)


def under_emulation(rule: MetricRule) -> Finding:
    return left_open(f"{rule.name} cannot be judged under emulation; run it on a native host")


def _missing(rule: MetricRule, run: Observation) -> Finding:
    if (printed := run.unreadable_metrics.get(rule.name)) is not None:
        problem = f"the last value of {rule.name} is not one number: `{quoted(printed)}`"
        return untestable(f"{problem}; print it with `float(value)`, and no unit")
    if rule.pattern is not None:
        return untestable(f"{rule.name} is missing: its pattern matched no number in the output")
    return untestable(f"{rule.name} is missing: no line `metric {rule.name}=NUMBER` was printed")


def _no_ratio(rule: MetricRule, fact: str) -> Finding:
    return untestable(f"{fact}, which makes no ratio; give {rule.name} a max, min or tolerance")


def _check_limits(rule: MetricRule, value: float) -> Finding:
    if rule.max is not None and value > rule.max:
        return broken(rule, f"{rule.name} is {_apart(value, rule.max)} (limit {number(rule.max)})")
    if rule.min is not None and value < rule.min:
        shown = _apart(value, rule.min)
        return broken(rule, f"{rule.name} is {shown} (at least {number(rule.min)})")
    return PASSED


def _check_tolerance(
    rule: MetricRule, tolerance: Tolerance, value: float, reference: float
) -> Finding:
    allowed = tolerance.abs + tolerance.rel * abs(reference)
    distance = abs(value - reference)
    # 1.1 - 1.0 exceeds 0.1 in binary. A tolerance of zero still asks for the very same number.
    rounding = 2 * math.ulp(max(abs(value), abs(reference))) if allowed else 0.0
    if distance <= allowed + rounding:
        return PASSED
    return broken(
        rule,
        f"{rule.name} is {_apart(value, reference)}, {number(distance, 3)} away from "
        f"the baseline's {_apart(reference, value)} (tolerance {number(allowed, 3)})",
    )


def _apart(value: float, other: float) -> str:
    """`value`, with enough digits to tell it from `other`."""
    return number(value) if number(value) != number(other) else repr(value)
