"""The verdict table for one run: the first line that applies wins."""

from harness.matrix.model import Expectation, Scenario
from harness.run.observation import Observation
from harness.text import counted
from harness.verdict.finding import Finding, gravest, number, one_line, quoted, untestable
from harness.verdict.model import Cause
from harness.verdict.rules import check_rule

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
