"""The verdict table for one run: the first line that applies wins."""

from harness.matrix.model import Expectation, Scenario
from harness.run.observation import Observation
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
    if not run.exited_cleanly:
        return _judge_crash(scenario, expected, run.ending, _describe_ending(scenario, run))
    return gravest(check_rule(rule, run, baseline) for rule in scenario.metrics)


def _judge_crash(scenario: Scenario, expected: Expectation, cause: Cause, ending: str) -> Finding:
    """A scenario that says what its bug looks like is not failed by some other fault."""
    if expected == "timeout" or (scenario.symptom is None and not scenario.metrics):
        return Finding("fail", cause, ending)
    if scenario.symptom is not None:
        return Finding("error", cause, f"{ending}, without showing the symptom")
    return Finding("error", cause, f"{ending}, so its metrics do not count")


def _describe_ending(scenario: Scenario, run: Observation) -> str:
    if run.ending == "timeout":
        return f"timed out after {number(scenario.timeout)} s"
    if run.ending == "memory":
        limit = f" (limit {scenario.memory / 2**20:.0f} MiB)" if scenario.memory else ""
        return f"ran out of memory{limit}"
    if run.ending == "signal":
        return f"was killed by {run.signal or 'a signal'}"
    return f"exited with code {run.exit_code}"
