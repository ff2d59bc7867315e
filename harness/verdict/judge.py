"""A cell's verdict from its runs and its baseline's, and whether more runs would help."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.failure import Failure
from harness.matrix.model import Expectation, MetricRule, Scenario
from harness.run.observation import Observation
from harness.verdict.finding import Finding, gravest, left_open, untestable
from harness.verdict.looks import QUICK_PAIRS, look_for
from harness.verdict.model import MetricResult, Verdict
from harness.verdict.ratio import Ratio, check_ratio, estimate
from harness.verdict.rules import under_emulation
from harness.verdict.single_run import judge_run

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
