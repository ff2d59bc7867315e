"""From single runs to marks: good, bad or skip, however flaky the bug."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from harness.bisect.rate import PATIENCE, Rate
from harness.stored import Record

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
class Finding(Generic[P]):
    """A mark, and the runs that were made just now to reach it."""

    point: P
    purpose: Purpose
    mark: Mark
    runs: tuple[Run, ...]


class Examiner(Generic[P]):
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
        on_finding: Callable[[Finding[P]], None] = lambda finding: None,
        patience: int = PATIENCE,
        relative: bool = False,
        timed: bool = False,
        described: bool = False,
    ) -> None:
        self._run, self._canonical, self._on_finding = run, canonical, on_finding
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
        self.findings: list[Finding[P]] = []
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
            self._note(Finding(bad, "pair", self._pairs[pair], tuple(runs)))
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
            self._note(Finding(point, purpose, mark, tuple(fresh)))
        return mark

    def _note(self, finding: Finding[P]) -> None:
        self.findings.append(finding)
        self._on_finding(finding)
