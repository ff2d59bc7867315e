"""Knowing the bug: four kinds, each of which reads one run as having it, lacking it, or neither.

A run is clean only on evidence. One that fails in another way, prints a third thing, or never
makes the call in question, is untested.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import unified_diff

from harness.intake.output import ShownOutput, essence, in_both, line_pattern, only_in
from harness.intake.rules import HANG_SECONDS, Check
from harness.search.runs import Run
from harness.text import nearest
from harness.triage.scripts import caught, printed

RERUNS = 3
"""How many runs must print a line before it counts as the stack's output."""

_THIRD_OUTPUT = "it prints neither the right output nor the wrong one"
# These say that the release does not have the call, or not in that form.
_REFUSED_CALL = re.compile(
    r"^(AttributeError|NameError|NotImplementedError)\b|^TypeError.*(keyword|positional|takes "
    r"(no|from|exactly|at|\d)|missing .*required|(incompatible function|combination of) arguments)"
)
_REFUSED_DOWNLOAD = re.compile("asked the Hub for|the network is off")
_WARNING = re.compile(r"\w*Warning: .{1,80}")
_NUMBER = re.compile(r"0x[0-9a-f]+|\d+")


@dataclass(frozen=True)
class Bug:
    """Recognises one reported bug in a run, by its exception, warning or signal."""

    check: Check
    bad: Run
    """The run on which it showed, or may have shown."""
    is_confirmed: bool
    """Whether the report shows that what that run did is wrong. If not, it is only a change."""

    runs_per_look = 1
    """How many runs `look` takes."""
    looks_from_the_bad_side = False
    """Whether the runs for `look` are of the bad stack, with the other as their baseline."""

    def read(self, run: Run) -> Run:
        """Return the run labelled `failed` (has this bug), `clean` (lacks it) or `untested`."""
        ours, theirs = _failed_assert(run), _failed_assert(self.bad)
        if not (run.observation and run.observation.symptom):
            return self._if_it_did_the_work(run)
        if lacks_a_download(run):
            return run.taken_as("untested", run.observation.setup_fault)
        if theirs and ours != theirs:
            return run.taken_as("untested", "another `assert` fails")
        return run.taken_as("failed")

    @property
    def needs_a_good_run(self) -> bool:
        """Whether recognising the bug requires a good environment's run to compare with."""
        return False

    @property
    def is_a_mere_change(self) -> bool:
        """Whether the bug is known only as a change of output, with the correct output unknown."""
        return False

    @property
    def is_all_noise(self) -> bool:
        """Whether there is nothing to go by but output that differs in every run."""
        return False

    def look(self, runs: Sequence[Run]) -> Run:
        """Return one of an environment's runs, labelled with whether the bug is present."""
        return self.read(runs[0])

    def knowing(self, good: Sequence[Run]) -> "Bug":
        """Return this bug, updated with the correct behaviour seen in the `good` runs."""
        return self

    @property
    def published(self) -> Check:
        """The script and its failure criteria, as published in the issue comment."""
        return self.check

    def evidence(self, good: Run | None, bad: Run, labels: tuple[str, str]) -> str:
        """Return text that demonstrates the bug, such as its error or a diff of the outputs."""
        return (bad.observation and bad.observation.symptom) or bad.reason

    def _if_it_did_the_work(self, run: Run) -> Run:
        if not ended_cleanly(run):
            return run.taken_as("untested")
        for error in caught(run):
            if not self._is_harmless(error):
                return run.taken_as("untested", f"the script catches {error}")
        # A release that rewords the reported warning has not fixed it.
        reported = _WARNING.findall((self.bad.observation and self.bad.observation.symptom) or "")
        if reported:
            new_lines = only_in(printed(run, self.check), printed(self.bad, self.check))
            if nearest(reported[0], _WARNING.findall("\n".join(new_lines))):
                return run.taken_as("untested", "it prints a warning much like the reported one")
        return run.taken_as("clean", "")

    def _is_harmless(self, error: str) -> bool:
        """Return whether the script still tests for the bug after it has caught `error`."""
        kind, symptom = error.partition("(")[0], self.check.rules.symptom or ""
        is_in_symptom = kind in symptom
        if _NUMBER.sub("", error) in {_NUMBER.sub("", each) for each in caught(self.bad)}:
            return not is_in_symptom
        if _REFUSED_CALL.search(error):
            return False
        # A crash is often fixed by an exception. Otherwise the script must expect that very kind.
        is_expected = re.search(rf"\b{re.escape(kind)}\b", self.check.code)
        if kind == "ModuleNotFoundError":
            return bool(is_expected) or "ImportError" in self.check.code
        return symptom.startswith("SIG") or bool(is_expected)


def ended_cleanly(run: Run) -> bool:
    """Return whether the run's script finished and exited successfully."""
    return run.observation is not None and run.observation.exited_cleanly


def lacks_a_download(run: Run) -> bool:
    """Return whether the run failed after it was refused a model, or the network."""
    fault = run.observation.setup_fault if run.observation else None
    return bool(fault and _REFUSED_DOWNLOAD.search(fault))


def timed_out(run: Run) -> bool:
    return run.observation is not None and run.observation.ending == "timeout"


def _failed_assert(run: Run) -> str | None:
    """Return the source line of a failed `assert` that has no message, or None."""
    failure = run.observation.failure if run.observation else None
    if not failure or failure.type != "AssertionError" or failure.message:
        return None
    return " ".join(frame.source for frame in failure.frames if not frame.in_library)


@dataclass(frozen=True)
class HangBug(Bug):
    """A bug in which the script hangs until it times out."""

    def read(self, run: Run) -> Run:
        if timed_out(run):
            return run.taken_as("failed")
        if run.observation and run.observation.metrics.get("wall_seconds", 0) > HANG_SECONDS / 3:
            return run.taken_as("untested", "it is too slow to tell a hang from a long run")
        return self._if_it_did_the_work(run)


@dataclass(frozen=True)
class CostBug(Bug):
    """A bug in which the script takes more time or memory than in a good environment."""

    looks_from_the_bad_side = True

    def read(self, run: Run) -> Run:
        return run if run.ending == "clean" or ended_cleanly(run) else run.taken_as("untested")

    @property
    def needs_a_good_run(self) -> bool:
        return not self.is_confirmed

    def look(self, runs: Sequence[Run]) -> Run:
        run = self.read(runs[0])
        if run.ending == "untested":
            return run
        if run.ending == "clean":
            return run.taken_as("failed", "it costs about as much as the reported stack")
        return run.taken_as("clean")

    def knowing(self, good: Sequence[Run]) -> Bug:
        return replace(self, is_confirmed=True)


@dataclass(frozen=True)
class OutputBug(Bug):
    """A bug in which the output is wrong, or differs between two environments."""

    output: tuple[str, ...] = ()
    """The lines that every run of the bad stack printed."""
    shown: ShownOutput = ShownOutput()  # noqa: RUF009, it is frozen
    said_to_work: frozenset[tuple[str, str]] = frozenset()
    """The releases that are said to work. Whatever they print is right."""
    good_output: tuple[str, ...] | None = None
    wrong: tuple[str, ...] = ()
    right: tuple[str, ...] = ()
    """With `wrong`, the lines that tell the two stacks apart, once a good one is known."""

    runs_per_look = RERUNS

    def read(self, run: Run) -> Run:
        run = self._if_it_did_the_work(run)
        if run.ending == "untested" or self.good_output is None:
            return run
        output = printed(run, self.check)
        lines = (*output, _whole(in_both(output, (*self.output, *self.good_output))))
        has_wrong, has_right = in_both(self.wrong, lines), in_both(self.right, lines)
        if len(has_wrong) == len(self.wrong) and not has_right:
            return run.taken_as("failed", "it prints what the reported stack does")
        if len(has_right) == len(self.right) and not has_wrong:
            return run
        return run.taken_as("untested", _THIRD_OUTPUT)

    @property
    def needs_a_good_run(self) -> bool:
        return self.good_output is None

    @property
    def is_a_mere_change(self) -> bool:
        return not self.is_confirmed and not self.shown.expected

    @property
    def is_all_noise(self) -> bool:
        return self.is_a_mere_change and not self.output and bool(printed(self.bad, self.check))

    def look(self, runs: Sequence[Run]) -> Run:
        for run in map(self._if_it_did_the_work, runs):
            if run.ending == "untested":
                return run
        wrong, right = self._difference(steady_output(runs, self.check))
        if not wrong and not right:
            return run.taken_as("failed", "it prints what the reported stack does")
        # It may be the same bug printed in another way.
        is_vouched_for = self.said_to_work and self.said_to_work <= run.versions.items()
        is_in_doubt = self.is_confirmed and self.shown.expected and not is_vouched_for
        if is_in_doubt and not in_both(right, self.shown.expected):
            return run.taken_as("untested", _THIRD_OUTPUT)
        return run.taken_as("clean", "it prints something else")

    def knowing(self, good: Sequence[Run]) -> Bug:
        output = steady_output(good, self.check)
        wrong, right = map(tuple, self._difference(output))
        is_shown = in_both(wrong, self.shown.actual) or in_both(right, self.shown.expected)
        known = replace(self, good_output=output, wrong=wrong, right=right)
        return replace(known, is_confirmed=bool(is_shown))

    @property
    def published(self) -> Check:
        if not in_both(self.wrong, self.output):
            return self.check
        # With a symptom, other lines may differ and not mislead the reader.
        symptom = line_pattern(self.wrong, self.good_output or ()).replace("VERSION", r"\S+")
        rules = replace(self.check.rules, symptom=symptom, compares_output=False)
        return replace(self.check, rules=rules)

    def evidence(self, good: Run | None, bad: Run, labels: tuple[str, str]) -> str:
        if good is None or self.good_output is None:
            return "\n".join(self.output)
        steady = (*self.output, *self.good_output)
        before, after = (in_both(printed(run, self.check), steady) for run in (good, bad))
        return "\n".join(unified_diff(before, after, *labels, lineterm=""))

    def _difference(self, other: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the lines found only in the buggy output, and the lines found only in `other`.

        Each list is narrowed to the lines that the bug report quotes, if it has any. For a
        confirmed bug, a difference in unquoted lines alone is ignored.
        """
        wrong, right = only_in(self.output, other), only_in(other, self.output)
        if not wrong and not right:  # The lines may still differ in order or in number.
            ours, theirs = [_whole(self.output)], [_whole(other)]
            return only_in(ours, theirs), only_in(theirs, ours)
        if not right and len(other) >= len(self.output):
            right = [_whole(other)]  # The right line repeats another, as in `nan` and `nan`.
        quoted_wrong, quoted_right = (in_both(x, self.shown.quoted) for x in (wrong, right))
        if quoted_wrong or quoted_right:
            return quoted_wrong or wrong, quoted_right or right
        return ([], []) if self.is_confirmed else (wrong, right)


def steady_output(runs: Sequence[Run], check: Check) -> tuple[str, ...]:
    """Return the lines that all the runs printed."""
    steady = printed(runs[0], check)
    for run in runs[1:]:
        steady = in_both(steady, printed(run, check))
    return tuple(steady)


def _whole(output: Sequence[str]) -> str:
    """Join output lines into one string, for a comparison that is sensitive to line order."""
    return " | ".join(["all lines", *map(essence, output)])
