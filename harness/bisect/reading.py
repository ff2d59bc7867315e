"""What a verdict means to a search, and how one failure is told from another."""

import re

from harness.bisect.examiner import FAILED_TESTS, SYMPTOM, FailedTest, Run
from harness.errors import HarnessError, HostError
from harness.failure import Failure
from harness.matrix.model import Scenario
from harness.pipeline import Trial
from harness.report.excerpt import telling_lines
from harness.run.observation import Observation
from harness.run.transcript import Symptom
from harness.verdict.model import Verdict

_TAIL_OF_DETAILS = 8000
_WORKING_FOLDER = "/work/"
_SUGGESTION = re.compile(r"\.? Did you (mean|forget).*")
_PATH = re.compile(r"""(?<![\w)\]])[\w.~-]*(?:/[^\s/'"(),:]+)+/?""")
# Digits that follow a letter belong to a name: `conv1d` is not `conv2d`.
_NUMBER = re.compile(
    r"\b0x[0-9a-f]+|\b(?=[a-f]*\d)[0-9a-f]{8,}\b|-?\b(?:nan|inf)\b"
    r"|[-+]?(?<![A-Za-z\d])\d+(?:\.\d*)*(?:(?:e[-+]?|rc|a|b|post|dev)\d+)?"
)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_NUMBERS = re.compile(r"#(?:[\s,]*#)+")


def describes_bug(scenario: Scenario) -> bool:
    """Whether the scenario says what its bug looks like, so that no other failure counts."""
    return bool(scenario.symptom or scenario.metrics) or expects_hang(scenario)


def expects_hang(scenario: Scenario) -> bool:
    return "timeout" in scenario.expect.values()


def untested(what: str, error: HarnessError) -> Run:
    """The run of a step that could not be locked or built."""
    excerpt = telling_lines(error.details[-_TAIL_OF_DETAILS:], None)
    return Run(ending="untested", reason=f"{what}: {error.cause}", excerpt=excerpt)


def read_trial(scenario: Scenario, trial: Trial, log: str | None) -> Run:
    """Reduce a trial to what the search needs. Raises `HostError` if the host spoiled a run."""
    for run in (*trial.observations, *trial.baseline_observations):
        if run.host_fault:
            cause = f"A step got no fair run: {run.fault}."
            raise HostError(cause, "Once that is mended, the same command resumes the search.")
    result, telling = trial.result, trial.telling
    # Where a hang is expected, any crash is a `fail`, but only a hang is the bug.
    is_other_crash = result.cause in ("exit", "signal", "memory") and expects_hang(scenario)
    failed = result.status in ("fail", "flaky") and not is_other_crash
    ruled = {rule.name for rule in scenario.metrics}
    metrics = {name: metric for name, metric in result.metrics.items() if name in ruled}
    tests = telling.tests if telling else ()
    return Run(
        ending="failed" if failed else "clean" if result.status == "pass" else "untested",
        signatures=signatures(result, telling) if failed and telling else (),
        passed_tests=frozenset(test.id for test in tests if test.status == "pass"),
        failed_tests=_failed_tests(scenario, telling) if failed and telling else {},
        reason=result.reason,
        metrics={name: metric.value for name, metric in metrics.items()},
        ratios={name: each.ratio for name, each in metrics.items() if each.ratio is not None},
        excerpt=result.excerpt,
        log=log,
    )


def signatures(verdict: Verdict, observation: Observation) -> tuple[str, ...]:
    """The ways in which a run failed, less all that may vary while the bug stays the same."""
    if verdict.cause == "symptom":
        return (SYMPTOM,)
    if verdict.cause == "metric":
        return tuple(f"the rule on {name}" for name in verdict.broken_rules)
    failure = observation.failure
    if failure is None:
        return (str(verdict.cause),)
    match failure.kind:
        case "tests":
            return (FAILED_TESTS,)
        case "exception":
            return (f"{_masked(failure.summary)} at {_own_lines(failure)}",)
        case "exit":
            return (f"exit {observation.exit_code} {_masked(failure.summary)}",)
        case "signal":
            return (failure.type,)
        case kind:
            return (kind,)


def _failed_tests(scenario: Scenario, observation: Observation) -> dict[str, FailedTest]:
    """The tests that failed. With a symptom, only those whose message shows it."""
    symptom = Symptom(scenario.symptom) if scenario.symptom else None
    failed = [test for test in observation.tests if test.failed]
    failure, found = observation.failure, {}
    for test in failed:
        if symptom is None:
            # A run's failure holds the traceback of its first failed test only.
            is_listed = test is failed[0] and failure and failure.kind == "tests"
            line = _own_lines(failure) if failure and is_listed else ""
            found[test.id] = FailedTest(
                signature=_test_signature(test.message), message=test.message, line=line
            )
        elif symptom.search(test.message):
            found[test.id] = FailedTest(signature=SYMPTOM, message=test.message)
    return found


def _test_signature(message: str) -> str:
    """A test's masked message. A subtest's parameters stay, since they say which case failed."""
    exception, _, subtest = message.partition(" [subtest ")
    return f"{_masked(exception)} {_ADDRESS.sub('', subtest)}"


def _own_lines(failure: Failure) -> str:
    """The traceback's lines in the user's code, which tell apart two checks that are worded alike.

    A library's lines move between releases, and code that it generates has no stable name.
    """
    lines = []
    for frame in failure.frames:
        is_attached = frame.file.startswith(_WORKING_FOLDER) or not frame.file.startswith("/")
        if is_attached and frame.file.endswith(".py") and not frame.in_library:
            lines.append(f"{frame.file.rpartition('/')[2]}:{frame.line}")
    return " ".join(dict.fromkeys(lines))


def _masked(message: str) -> str:
    """The message without its numbers, paths and suggestions."""
    message = _NUMBER.sub("#", _PATH.sub("PATH", _SUGGESTION.sub("", message)))
    return " ".join(_NUMBERS.sub("#", message).split()).rstrip(".:!")
