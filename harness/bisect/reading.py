"""What the pipeline's verdicts and errors mean to a search."""

from harness.bisect.examiner import Run
from harness.bisect.signature import last_exception, signatures
from harness.errors import HarnessError, HostError
from harness.matrix.model import Scenario
from harness.pipeline import Trial
from harness.report.excerpt import telling_lines

_TAIL_OF_DETAILS = 8000
# These would come back at every resumption. Any other fault is the host's, and may pass.
_FAULTS_OF_A_RELEASE = ("the framework", "the scenario", "the command", "an illegal instruction")


def untested(what: str, error: HarnessError) -> Run:
    excerpt = telling_lines(error.details[-_TAIL_OF_DETAILS:], None)
    return Run(ending="untested", reason=f"{what}: {error.cause}", excerpt=excerpt)


def read_trial(scenario: Scenario, trial: Trial, log: str | None) -> Run:
    result, telling = trial.result, trial.telling
    _stop_at_a_host_fault(trial)
    crashed = result.cause in ("exit", "signal", "memory")
    # Where a hang is expected, any crash is a `fail`, but only a hang is the bug.
    is_other_crash = crashed and "timeout" in scenario.expect.values()
    failed = result.status in ("fail", "flaky") and not is_other_crash
    exception = last_exception(telling.tail) if telling and result.cause == "exit" else None
    ruled = {rule.name for rule in scenario.metrics}
    metrics = {name: metric for name, metric in result.metrics.items() if name in ruled}
    return Run(
        ending="failed" if failed else "clean" if result.status == "pass" else "untested",
        signatures=signatures(result, telling) if failed and telling else (),
        reason=exception or result.reason,
        metrics={name: metric.value for name, metric in metrics.items()},
        ratios={name: each.ratio for name, each in metrics.items() if each.ratio is not None},
        excerpt=result.excerpt,
        log=log,
    )


def _stop_at_a_host_fault(trial: Trial) -> None:
    for run in (*trial.observations, *trial.baseline_observations):
        if run.ending == "fault" and not (run.fault or "").startswith(_FAULTS_OF_A_RELEASE):
            cause = f"A step got no fair run: {run.fault}."
            raise HostError(cause, "Once that is mended, the same command resumes the search.")
