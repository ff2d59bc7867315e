"""Guessing what to try first. A guess only orders the steps, and never counts as evidence."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

from harness.frameworks import FRAMEWORKS, family
from harness.lock.difference import ChangedPart, module_of, size_of
from harness.model import Scenario
from harness.run.attachments import scenario_files
from harness.search.candidates import Change
from harness.search.runs import Run

_MOST_GUESSES = 2
"""Each wrong guess costs one step more than halving alone would."""

_IMPORT = re.compile(r"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)


def imported_by(scenario: Scenario) -> set[str]:
    """Return the top-level modules that the scenario's script or command imports."""
    text = "\n".join(scenario.command).replace(";", "\n")
    if scenario.script:
        script = scenario_files(scenario)[scenario.script.target]
        text += "\n" + script.read_text("utf-8", "replace")
    return {name.lower() for name in _IMPORT.findall(text)}


def likeliest(
    suspects: Sequence[Change], bug: Run | None, imported: set[str], named: Collection[str]
) -> list[Change]:
    """Pick the suspects likeliest to cause the bug, from clues such as its traceback.

    The `suspects` are in order of size.
    """
    in_traceback = [name.lower() for name in bug.modules] if bug else []
    in_output = set(re.findall(r"\w+", bug.excerpt.lower())) if bug else set()

    def score(change: Change) -> int:
        module = module_of(change.name)
        signs = (
            (3, module in in_traceback[-1:]),
            (3, module in in_traceback or module in in_output),
            (2, change.name in named),
            (2, module in imported),
            (3, size_of(ChangedPart("package", change.name, change.good, change.bad)) == "major"),
        )
        return sum(weight for weight, holds in signs if holds)

    packages = [change for change in suspects if change.kind == "package" and score(change)]
    packages.sort(key=score, reverse=True)
    # Numbers that move leave no traceback, and the largest framework does the arithmetic.
    if bug and bug.only_outputs_differ:
        packages[:0] = [each for each in suspects if family(each.name) in FRAMEWORKS][-1:]
    return list(dict.fromkeys(packages))[:_MOST_GUESSES]


def lagging(suspects: Sequence[Change], run: Run) -> list[Change]:
    """Pick the suspects that an error names, as when a newer package imports what they lack."""
    failure = run.observation.failure if run.observation else None
    words = set(re.findall(r"\w+", failure.message.lower())) if failure else set()
    return [each for each in suspects if each.kind == "package" and module_of(each.name) in words]


def around_major_releases(versions: Sequence[str | None]) -> list[int]:
    """Return the list positions on either side of each major version bump; [] if too many."""
    majors = [(version or "").partition(".")[0] for version in versions]
    changes = [index for index, (one, other) in enumerate(pairwise(majors)) if one != other]
    if len(changes) > _MOST_GUESSES:
        return []
    return [position for index in changes for position in (index + 1, index)]
