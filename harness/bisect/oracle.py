"""Deciding whether a point is good or bad, with as many runs as that takes."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from harness.failure import Failure
from harness.matrix.model import Scenario
from harness.report.excerpt import log_excerpt
from harness.run.observation import Observation
from harness.run.transcript import Symptom
from harness.stored import Record
from harness.verdict.model import Verdict

# How often a bug shows, and so how many clean runs it takes to believe in its absence.


MISS = 0.01
"""The accepted chance of calling a bad step good."""

PATIENCE = 13
"""Runs of a bad end before giving up: enough to see a 30% bug 99 times in 100."""


@dataclass(frozen=True)
class Rate:
    sightings: int = 0
    runs: int = 0

    def __add__(self, other: "Rate") -> "Rate":
        return Rate(self.sightings + other.sightings, self.runs + other.runs)

    @property
    def is_flaky(self) -> bool:
        return 0 < self.sightings < self.runs

    @property
    def runs_for_step(self) -> int:
        """Clean runs that a bug of exactly this rate survives less than `MISS` of the time."""
        if not self.is_flaky:
            return 1
        return math.floor(math.log(MISS) / math.log(1 - self.sightings / self.runs)) + 1

    @property
    def runs_to_confirm(self) -> int:
        """The same, allowing for how little a few runs say about the rate.

        Four sightings in four runs may well come from a bug that shows 70% of the time, so the
        chance of a miss is averaged over the rate's posterior, from a uniform prior.
        """
        count, chance = 0, 1.0
        while chance >= MISS:
            chance *= (self.runs - self.sightings + 1 + count) / (self.runs + 2 + count)
            count += 1
        return count


# From single runs to marks: good, bad or skip, however flaky the bug.


P = TypeVar("P", bound=Hashable)
"""A point that can be run: to the search, anything at all."""

Mark = Literal["good", "bad", "skip"]
Purpose = Literal["end", "search", "confirm", "pair", "pin"]

FAILED_TESTS, SYMPTOM = "failed tests", "symptom"
"""The two signatures under which a search follows single tests."""

_SIGHTINGS_FOR_A_RATE = 3


class FailedTest(Record):
    signature: str
    message: str = ""
    line: str = ""
    """Where in the user's code it failed, if that is known."""

    def is_like(self, other: "FailedTest") -> bool:
        are_apart = self.line and other.line and self.line != other.line
        return self.signature == other.signature and not are_apart


class Run(Record):
    """One run of a point; for a timed scenario, one whole comparison with a baseline."""

    ending: Literal["clean", "failed", "untested"]
    signatures: tuple[str, ...] = ()
    """The ways in which it failed. Two runs failed alike if they share one."""
    passed_tests: frozenset[str] = frozenset()
    failed_tests: dict[str, FailedTest] = {}
    reason: str = ""
    metrics: dict[str, float] = {}
    ratios: dict[str, float] = {}
    excerpt: str = ""
    log: str | None = None
    seconds: float = 0.0

    def passes(self, test: str) -> bool:
        """Whether the test ran and passed."""
        if test in self.failed_tests:
            return False
        if test in self.passed_tests:
            return True
        # A file or class that cannot be loaded fails under its own id. Once it loads, only the
        # tests inside it are reported.
        group = _dotted(test)
        return any(group in _dotted(each)[:-1] for each in self.passed_tests)


def _dotted(test: str) -> str:
    """`.a.b.C.` for `a/b.py::C`, as pytest names it, and for unittest's `setUpClass (a.b.C)`."""
    test = re.sub(r"^(?:setUp|tearDown)\w+ \((.*)\)$", r"\1", test)
    return "." + re.sub(r"\.py::|\.py$|::|/", ".", test).strip(".") + "."


@dataclass(frozen=True)
class Decision(Generic[P]):
    """A mark, and the runs that were made just now to reach it."""

    point: P
    purpose: Purpose
    mark: Mark
    runs: tuple[Run, ...]


class Oracle(Generic[P]):
    """Runs points as often as it takes to mark them, and remembers what it saw.

    `run(point, baseline)` makes a fresh run. `canonical` maps points that are really the same to
    one of them. A `relative` scenario is judged against the first good point. A `timed` one does
    its own sampling, so that one `Run` settles a point. A `described` one says what its bug looks
    like, so that any point may be the first to show it.
    """

    def __init__(
        self,
        run: Callable[[P, P | None], Run],
        *,
        canonical: Callable[[P], P] = lambda point: point,
        on_decision: Callable[[Decision[P]], None] = lambda decision: None,
        patience: int = PATIENCE,
        relative: bool = False,
        timed: bool = False,
        described: bool = False,
    ) -> None:
        self._run, self._canonical, self._on_decision = run, canonical, on_decision
        self._patience, self._timed = 1 if timed else patience, timed
        self.relative, self.described = relative, described
        self.baseline: P | None = None
        self.bug: set[str] = set()
        """The signatures of the bad end's failures."""
        self.followed: dict[str, set[FailedTest]] = {}
        """The tests that stand for the bug, each with how it failed at the bad end."""
        self.not_followed: list[str] = []
        """The bad end's other failed tests."""
        self._has_chosen_tests = False
        self.decisions: list[Decision[P]] = []
        self._bad_end: P | None = None
        self._runs: dict[P, list[Run]] = defaultdict(list)
        self._flukes: set[P] = set()
        self._confirmed: set[P] = set()
        self._pairs: dict[tuple[P, P], Mark] = {}

    @property
    def rate(self) -> Rate:
        """Over the bad end's runs, and other bad points' but for the sighting that picked them."""
        total = Rate()
        for point, runs in self._runs.items():
            if self._known(point) == "bad":
                marks = [mark for mark in map(self.read, runs) if mark != "skip"]
                picked = int(point != self._bad_end)
                total += Rate(marks.count("bad") - picked, len(marks) - picked)
        return total

    def mark(self, point: P, purpose: Purpose = "search") -> Mark:
        """Run the point until it has a mark."""
        point = self._canonical(point)
        return self._settle(point, purpose, len(self._runs[point]))

    def known(self, point: P) -> Mark:
        """The mark of a point that has been run, with no new run."""
        return self._known(self._canonical(point))

    def seek_good(self, point: P, purpose: Purpose = "end") -> Mark:
        """Mark a point that is said to be good, and learn from it which tests to follow."""
        point = self._canonical(point)
        before = len(self._runs[point])
        if self.followed and not self._has_chosen_tests:
            if not before:
                self._run_while_clean(point, 1)
            self._choose_tests(self._runs[point])
        return self._settle(point, purpose, before)

    def seek_bug(self, point: P) -> Mark:
        """Mark a point that is said to be bad, and learn from it how the bug shows, how often."""
        if self.bug:
            return self.mark(point, "end")
        point = self._canonical(point)
        runs = self._runs[point]
        before = len(runs)
        if self._known(point) == "good":
            self._run_while_clean(point, self._patience - len(runs))
        if self._known(point) == "bad" and not self._timed and not self._fails_again(point):
            self._flukes.add(point)
        if self._known(point) == "bad":
            self._learn_bug(point)
        return self._found(point, "end", before)

    def showing(self, run: Run) -> list[str]:
        """The followed tests that failed in this run as they did at the bad end."""
        return [
            test
            for test, failures in self.followed.items()
            if test in run.failed_tests and any(map(run.failed_tests[test].is_like, failures))
        ]

    def confirm(self, good: P, bad: P) -> bool:
        """Whether both marks hold on fresh runs. One that does not is corrected."""
        if self._timed and self.compare(good, bad) == "bad":
            return True
        return self._confirm(bad, "bad") and self._confirm(good, "good")

    def compare(self, good: P, bad: P) -> Mark:
        """The mark of `bad` with `good` for its baseline: does this one step exceed the limit?"""
        pair = good, bad = self._canonical(good), self._canonical(bad)
        if pair not in self._pairs:
            runs = [self._run(bad, good)]
            while self.read(runs[-1]) == "good" and len(runs) < self._runs_to_confirm():
                runs.append(self._run(bad, good))
            self._pairs[pair] = self.read(runs[-1])
            self._note(Decision(bad, "pair", self._pairs[pair], tuple(runs)))
        return self._pairs[pair]

    def read(self, run: Run) -> Mark:
        """What one run says about the bug."""
        if self.followed:
            if self.showing(run):
                return "bad"
            return "good" if all(map(run.passes, self.followed)) else "skip"
        if run.ending == "failed" and (not self.bug or self.bug.intersection(run.signatures)):
            return "bad"
        return "good" if run.ending == "clean" else "skip"

    def _settle(self, point: P, purpose: Purpose, before: int) -> Mark:
        if self._known(point) == "good":
            self._run_while_clean(point, self.rate.runs_for_step - len(self._runs[point]))
        if self.relative and self.baseline is None and self._known(point) == "good":
            self.baseline = point
        return self._found(point, purpose, before)

    def _learn_bug(self, point: P) -> None:
        self._bad_end = point
        runs = self._runs[point]
        seen = Counter(signature for run in runs for signature in run.signatures)
        # A failure that showed once, beside one that keeps coming, is an accident.
        self.bug = {signature for signature, count in seen.items() if count > 1} or set(seen)
        for run in runs:
            if self.bug.intersection(run.signatures) & {FAILED_TESTS, SYMPTOM}:
                for test, failure in run.failed_tests.items():
                    self.followed.setdefault(test, set()).add(failure)

    def _choose_tests(self, good_runs: Sequence[Run]) -> None:
        """Follow only the tests that pass in these runs, if any does."""
        passing = [test for test in self.followed if all(run.passes(test) for run in good_runs)]
        if not passing or self._bad_end is None:
            return
        # A flaky test would lead the search astray, so it counts only if there is no other.
        bad_runs = self._runs[self._bad_end]
        steady = [test for test in passing if not any(run.passes(test) for run in bad_runs)]
        chosen = {test: self.followed[test] for test in steady or passing}
        self.not_followed = [test for test in self.followed if test not in chosen]
        self.followed, self._has_chosen_tests = chosen, True

    def _confirm(self, point: P, mark: Mark) -> bool:
        point = self._canonical(point)
        if point not in self._confirmed:
            before = len(self._runs[point])
            tries = max(self._runs_to_confirm(), self._patience if mark == "bad" else 1)
            if self._run_while_clean(point, tries) != "bad" and mark == "bad":
                self._flukes.add(point)
            if self._found(point, "confirm", before) == mark:
                self._confirmed.add(point)
        return self._known(point) == mark

    def _runs_to_confirm(self) -> int:
        return 1 if self._timed else self.rate.runs_to_confirm

    def _fails_again(self, point: P) -> bool:
        """Sample a rate. A failure that never comes back is no bug to search for."""
        for sightings in range(1, _SIGHTINGS_FOR_A_RATE):
            if self._run_while_clean(point, 2 * self._patience) != "bad":
                return sightings > 1
        return True

    def _run_while_clean(self, point: P, limit: int) -> Mark:
        for _ in range(limit):
            run = self._run(point, None if point == self.baseline else self.baseline)
            self._runs[point].append(run)
            if (mark := self.read(run)) != "good":
                return mark
        return "good"

    def _known(self, point: P) -> Mark:
        """What the runs so far say: one sighting is bad, and only clean runs are good."""
        marks = set(map(self.read, self._runs[point]))
        if "bad" in marks and point not in self._flukes:
            return "bad"
        return "good" if marks <= {"good"} else "skip"

    def _found(self, point: P, purpose: Purpose, before: int) -> Mark:
        mark = self._known(point)
        if fresh := self._runs[point][before:]:
            self._note(Decision(point, purpose, mark, tuple(fresh)))
        return mark

    def _note(self, decision: Decision[P]) -> None:
        self.decisions.append(decision)
        self._on_decision(decision)


# What a verdict means to a search, and how one failure is told from another.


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


def read_verdict(scenario: Scenario, verdict: Verdict, shown: Observation) -> Run:
    """Reduce a verdict, and the run that stands for it, to what the search needs."""
    # Where a hang is expected, any crash is a `fail`, but only a hang is the bug.
    is_other_crash = verdict.cause in ("exit", "signal", "memory") and expects_hang(scenario)
    ruled = {rule.name for rule in scenario.metrics}
    metrics = {name: metric for name, metric in verdict.metrics.items() if name in ruled}
    run = Run(
        ending="clean" if verdict.status == "pass" else "untested",
        passed_tests=frozenset(test.id for test in shown.tests if test.status == "pass"),
        reason=verdict.reason,
        metrics={name: metric.value for name, metric in metrics.items()},
        ratios={name: each.ratio for name, each in metrics.items() if each.ratio is not None},
        excerpt=log_excerpt(shown.tail, shown.symptom),
    )
    if verdict.status not in ("fail", "flaky") or is_other_crash:
        return run
    failure = {
        "ending": "failed",
        "signatures": signatures(verdict, shown),
        "failed_tests": _failed_tests(scenario, shown),
    }
    return run.model_copy(update=failure)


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
