"""Judging a cell from its runs and its baseline's."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.failure import Failure
from harness.matrix.model import Expectation, MetricRule, Scenario, Tolerance
from harness.run.observation import Observation
from harness.text import counted
from harness.verdict.model import (
    PASSED,
    Cause,
    Finding,
    MetricResult,
    Verdict,
    broken,
    gravest,
    left_open,
    number,
    one_line,
    quoted,
    untestable,
)
from harness.verdict.ratio import QUICK_PAIRS, Ratio, check_ratio, estimate, look_for

# The metric rules that a single run can keep or break.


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


# The verdict table for one run: the first line that applies wins.


_SHELL_STATUS_FOR_SIGILL = 132


def judge_run(
    scenario: Scenario, expected: Expectation, run: Observation, baseline: Observation | None = None
) -> Finding:
    if run.ending == "fault":
        return untestable(one_line(run.fault or "the scenario could not be run"))
    if run.emulated and (run.signal == "SIGILL" or run.exit_code == _SHELL_STATUS_FOR_SIGILL):
        return untestable("illegal instruction under emulation; run it on a native host")
    if run.symptom is not None:
        return Finding("fail", "symptom", f"the symptom appeared: {quoted(run.symptom)}")
    if run.setup_fault is not None:
        return untestable(one_line(run.setup_fault))
    if run.emulated and run.ending == "timeout":
        ending = _describe_ending(scenario, run)
        return untestable(f"{ending} under emulation, which is slow; run it on a native host")
    if not run.exited_cleanly:
        return _judge_crash(scenario, expected, run.ending, _describe_ending(scenario, run))
    return gravest(check_rule(rule, run, baseline) for rule in scenario.metrics)


def _judge_crash(scenario: Scenario, expected: Expectation, cause: Cause, ending: str) -> Finding:
    """A scenario that says what its bug looks like is not failed by some other fault."""
    if expected == "timeout":
        return Finding("fail", cause, ending)
    if scenario.symptom is not None:
        return Finding("error", cause, f"{ending}, without showing the symptom")
    if scenario.metrics:
        return Finding("error", cause, f"{ending}, so its metrics do not count")
    if expected == "fail":
        return Finding("fail", cause, f"{ending} (taken for the bug, as there is no `symptom`)")
    return Finding("fail", cause, ending)


def _describe_ending(scenario: Scenario, run: Observation) -> str:
    if run.ending == "timeout":
        return f"timed out after {number(scenario.timeout)} s"
    if run.ending == "memory":
        limit = f" (limit {scenario.memory / 2**20:.0f} MiB)" if scenario.memory else ""
        return f"ran out of memory{limit}"
    if run.ending == "signal":
        return f"was killed by {run.signal or 'a signal'}"
    if run.failure is None:  # Earlier releases stored none.
        return f"exited with code {run.exit_code}"
    summary = quoted(run.failure.summary).rstrip(".")
    if failed := [test for test in run.tests if test.failed]:
        share = f"{len(failed):,} of {counted(len(run.tests), 'test')} failed"
        return ": ".join(filter(None, [share, quoted(failed[0].id), summary]))
    return summary


# A cell's verdict from its runs and its baseline's, and whether more runs would help.


Runs = Sequence[Observation]


def judge(
    scenario: Scenario, expected: Expectation, runs: Runs, baseline_runs: Runs = ()
) -> Verdict:
    """`runs[i]` and `baseline_runs[i]` are a pair. The baseline's own cell has no baseline."""
    findings = _judge_runs(scenario, expected, runs, baseline_runs)
    ratios = _ratios(scenario, runs, baseline_runs)
    finding = _conclude(findings, _check_ratios(ratios, _emulated(runs, baseline_runs)))
    run = _deciding_run(finding, findings, runs)
    return Verdict(
        status=finding.status,
        cause=finding.cause,
        reason=finding.reason or "; ".join(f"{rule.name} is {r}" for rule, r in ratios.items()),
        failure=_failure(finding, run),
        tests=run.tests if run else (),
        metrics=_summarise(runs, baseline_runs, ratios),
        broken_rules=finding.broken_rules,
    )


def wants_more(
    scenario: Scenario, expected: Expectation, runs: Runs, baseline_runs: Runs = ()
) -> bool:
    """Whether to add one run (one pair, if the scenario is timed) and ask again."""
    if not runs:
        return True
    findings = _judge_runs(scenario, expected, runs, baseline_runs)
    if any(finding.status == "error" for finding in findings):
        return False
    if len(runs) < scenario.repeat:
        return True
    ratios = _ratios(scenario, runs, baseline_runs)
    if not ratios or _emulated(runs, baseline_runs):
        return False
    look = look_for(scenario, len(runs))
    if len(runs) < look.pairs:
        return True
    if look.is_last or _check_ratios(ratios, emulated=False).status != "inconclusive":
        return False
    # A cell that has failed anyway gets a few pairs for its ratio, and not the whole budget.
    return len(runs) < QUICK_PAIRS or all(finding.status != "fail" for finding in findings)


def _judge_runs(
    scenario: Scenario, expected: Expectation, runs: Runs, baseline_runs: Runs
) -> list[Finding]:
    """One finding a run, or a single error where there is nothing sound to judge."""
    baseline = _check_baseline(scenario, baseline_runs)
    if baseline.status == "error":
        return [baseline]
    if not runs:
        return [untestable("the scenario was not run")]
    findings = []
    for index, run in enumerate(runs):
        partner = baseline_runs[min(index, len(baseline_runs) - 1)] if baseline_runs else None
        finding = judge_run(scenario, expected, run, partner)
        findings.append(baseline if finding.status == "pass" else finding)
    return findings


def _check_baseline(scenario: Scenario, baseline_runs: Runs) -> Finding:
    name = f"the baseline {scenario.baseline}" if scenario.baseline else "the baseline"
    findings = [judge_run(scenario, "pass", run) for run in baseline_runs]
    for finding in findings:
        if finding.status in ("error", "fail"):
            return untestable(f"{name} did not pass: {finding.reason}")
    finding = gravest(findings)
    return finding if finding.status == "pass" else left_open(finding.reason)


def _conclude(findings: Sequence[Finding], of_ratios: Finding) -> Finding:
    failed = [finding for finding in findings if finding.status == "fail"]
    errors = [finding for finding in findings if finding.status == "error"]
    some_passed = any(finding.status == "pass" for finding in findings)
    if failed and some_passed and of_ratios.status != "fail":
        reason = f"{len(failed)} of {len(findings)} runs failed: {failed[0].reason}"
        return replace(gravest(failed), status="flaky", reason=reason)
    if errors:
        return errors[0]
    if failed:
        return gravest([replace(gravest(failed), reason=failed[0].reason), of_ratios])
    return gravest([*findings, of_ratios])


def _deciding_run(verdict: Finding, findings: Sequence[Finding], runs: Runs) -> Observation | None:
    """The first run that had the cell's status. A flaky cell shows its first failure."""
    status = "fail" if verdict.status == "flaky" else verdict.status
    # An error of the baseline is one finding for all the runs.
    alike = [run for run, finding in zip(runs, findings, strict=False) if finding.status == status]
    return next(iter(alike or runs), None)


def _failure(verdict: Finding, run: Observation | None) -> Failure | None:
    if verdict.cause == "metric":
        return Failure(kind="rule", type=verdict.broken_rules[0], message=verdict.reason)
    return run.failure if run else None


def _emulated(runs: Runs, baseline_runs: Runs) -> bool:
    return any(run.emulated for run in (*runs, *baseline_runs))


def _ratios(scenario: Scenario, runs: Runs, baseline_runs: Runs) -> dict[MetricRule, Ratio]:
    """The ratios that can be formed. `judge_run` has a finding against each of the others."""
    count = min(len(runs), len(baseline_runs))
    if not count or not all(run.exited_cleanly for run in (*runs, *baseline_runs)):
        return {}
    ratios = {}
    for rule in scenario.metrics:
        ours = [run.metrics.get(rule.name, math.nan) for run in runs[:count]]
        theirs = [run.metrics.get(rule.name, math.nan) for run in baseline_runs[:count]]
        usable = all(map(math.isfinite, ours + theirs)) and min(ours) >= 0 and min(theirs) > 0
        if rule.is_ratio and usable:
            ratios[rule] = estimate(ours, theirs, look_for(scenario, count))
    return ratios


def _check_ratios(ratios: Mapping[MetricRule, Ratio], emulated: bool) -> Finding:
    return gravest(
        under_emulation(rule) if emulated else check_ratio(rule, ratio)
        for rule, ratio in ratios.items()
    )


def _summarise(
    runs: Runs, baseline_runs: Runs, ratios: Mapping[MetricRule, Ratio]
) -> dict[str, MetricResult]:
    by_name = {rule.name: ratio for rule, ratio in ratios.items()}
    results = {}
    for name in dict.fromkeys(name for run in runs for name in run.metrics):
        samples, ratio = _samples(runs, name), by_name.get(name)
        results[name] = MetricResult(
            value=math.nan if any(map(math.isnan, samples)) else statistics.median(samples),
            samples=samples,
            baseline_samples=_samples(baseline_runs, name),
            ratio=ratio.value if ratio else None,
            interval=ratio.interval if ratio else None,
        )
    return results


def _samples(runs: Runs, name: str) -> tuple[float, ...]:
    return tuple(run.metrics[name] for run in runs if name in run.metrics)
