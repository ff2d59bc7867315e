"""Knowing the bug: four kinds, each of which says whether another stack has it.

A stack is `good` only on evidence. One that fails in another way, or prints a third thing, is
`skip`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from harness.bisect.oracle import Mark
from harness.intake.output import ShownOutput, essence, in_both, line_pattern, only_in
from harness.intake.rules import HANG_SECONDS, Check
from harness.triage.runner import Probe, StackRunner
from harness.triage.stacks import Stack

RERUNS = 3
"""How many runs must print a line before it counts as the stack's output."""

_THIRD_OUTPUT = "it prints neither the right output nor the wrong one"


@dataclass(frozen=True)
class Bug(ABC):
    """A check, and the run on which it showed, or may have shown, the bug."""

    check: Check
    bad: Probe
    is_confirmed: bool
    """Whether the report shows that what the run did is wrong. If not, it is only a change."""
    said_to_work: Stack | None = None
    good: Probe | None = None

    @abstractmethod
    def test(self, runner: StackRunner, stack: Stack) -> tuple[Mark, Probe]:
        """Run the check on another stack, and say whether that has the bug."""

    def knowing(self, good: Probe) -> "Bug":
        """Return the bug with what a good run adds to the knowledge of it."""
        return replace(self, good=good)


@dataclass(frozen=True)
class SymptomBug(Bug):
    """An exception, a warning or a signal."""

    runs: int = 1
    """How many clean runs make a stack good. A flaky bug needs several."""

    def test(self, runner: StackRunner, stack: Stack) -> tuple[Mark, Probe]:
        probe = runner.run(self.check, stack, repeat=self.runs)
        ours, theirs = _failed_assert(probe), _failed_assert(self.bad)
        if probe.symptom and theirs and ours != theirs:
            return "skip", replace(probe, reason="another `assert` fails")
        if probe.symptom:
            return "bad", probe
        return "good" if probe.status == "pass" else "skip", probe


def _failed_assert(probe: Probe) -> str | None:
    """Return the script's line that failed, if that is all that tells its error from others."""
    failure = probe.failure
    if not failure or failure.type != "AssertionError" or failure.message:
        return None
    return " ".join(frame.source for frame in failure.frames if not frame.in_library)


@dataclass(frozen=True)
class HangBug(Bug):
    """A script that does not end."""

    def test(self, runner: StackRunner, stack: Stack) -> tuple[Mark, Probe]:
        probe = runner.run(self.check, stack)
        if probe.timed_out:
            return "bad", probe
        if probe.is_clean and probe.seconds > HANG_SECONDS / 3:
            return "skip", replace(probe, reason="it is too slow to tell a hang from a long run")
        return "good" if probe.is_clean else "skip", probe


@dataclass(frozen=True)
class CostBug(Bug):
    """Too much time or memory. Only a cheaper stack can confirm it."""

    def test(self, runner: StackRunner, stack: Stack) -> tuple[Mark, Probe]:
        probe = runner.run(self.check, stack)
        if not probe.is_clean:
            return "skip", probe
        if self.good is None:
            compared = runner.run(self.check, self.bad.stack, baseline=stack)
            marks: dict[str, Mark] = {"fail": "good", "pass": "bad"}
        elif stack == self.good.stack:
            return "good", probe
        else:
            compared = runner.run(self.check, stack, baseline=self.good.stack)
            marks = {"fail": "bad", "pass": "good"}
        # A run that crashed is a `fail` too, and says nothing about the ratio.
        mark = marks.get(compared.status, "skip") if compared.is_clean else "skip"
        return mark, replace(probe, reason=compared.reason)

    def knowing(self, good: Probe) -> Bug:
        return replace(self, good=good, is_confirmed=True)


@dataclass(frozen=True)
class OutputBug(Bug):
    """Wrong output, or output that differs between two stacks."""

    shown: ShownOutput = ShownOutput()  # noqa: RUF009, it is frozen
    wrong: tuple[str, ...] = ()
    right: tuple[str, ...] = ()
    """With `wrong`, the lines that tell the two stacks apart, once a good one is known."""

    def test(self, runner: StackRunner, stack: Stack) -> tuple[Mark, Probe]:
        # Without the search's symptom, the same runs serve before and after it is known.
        check = replace(self.check, rules=replace(self.check.rules, symptom=None))
        probe = runner.run(check, stack, repeat=RERUNS)
        if not probe.is_clean:
            return "skip", probe
        if self.good is None:
            wrong, right = self._difference(probe)
            if not wrong and not right:
                return "bad", probe
            # It may be the same bug printed in another way.
            is_in_doubt = self.is_confirmed and self.shown.expected and stack != self.said_to_work
            if is_in_doubt and not in_both(right, self.shown.expected):
                return "skip", replace(probe, reason=_THIRD_OUTPUT)
            return "good", probe
        lines = (*probe.output, _whole(probe))
        has_wrong, has_right = in_both(self.wrong, lines), in_both(self.right, lines)
        if len(has_wrong) == len(self.wrong) and not has_right:
            return "bad", probe
        if len(has_right) == len(self.right) and not has_wrong:
            return "good", probe
        return "skip", replace(probe, reason=_THIRD_OUTPUT)

    def knowing(self, good: Probe) -> Bug:
        wrong, right = self._difference(good)
        is_shown = in_both(wrong, self.shown.actual) or in_both(right, self.shown.expected)
        rules = self.check.rules
        if in_both(wrong, self.bad.output):
            # With a symptom, other lines may change on the way and not mislead the search.
            rules = replace(rules, symptom=line_pattern(wrong, good.output), compares_output=False)
        return replace(
            self,
            check=replace(self.check, rules=rules),
            is_confirmed=bool(is_shown),
            good=good,
            wrong=tuple(wrong),
            right=tuple(right),
        )

    def _difference(self, other: Probe) -> tuple[list[str], list[str]]:
        """Return the lines that only the bad run has, and those that only the other has.

        Those that the report quotes come first. While its wrong output stays, no other counts.
        """
        wrong = only_in(self.bad.output, other.output)
        right = only_in(other.output, self.bad.output)
        if not wrong and not right:  # The lines may still differ in order or in number.
            ours, theirs = [_whole(self.bad)], [_whole(other)]
            return only_in(ours, theirs), only_in(theirs, ours)
        if not right and len(other.output) >= len(self.bad.output):
            right = [_whole(other)]  # The right line repeats another, as in `nan` and `nan`.
        quoted_wrong, quoted_right = (in_both(x, self.shown.quoted) for x in (wrong, right))
        if quoted_wrong or quoted_right:
            return quoted_wrong or wrong, quoted_right or right
        return ([], []) if self.is_confirmed else (wrong, right)


def _whole(probe: Probe) -> str:
    """Return the output as one line, which equals none of its own even if there is just one."""
    return " | ".join(["all lines", *map(essence, probe.output)])
