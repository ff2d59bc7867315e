"""The answer in one sentence."""

from collections.abc import Sequence

from harness.bisect.answer import Culprit, Outcome
from harness.bisect.candidate import Candidate
from harness.bisect.changes import Change
from harness.bisect.search import Refusal
from harness.text import counted


def blame_sentence(outcome: Outcome, culprits: Sequence[Culprit]) -> str:
    if not culprits:
        return (
            "The ends differ, but moving every package, variable and setting from the good one "
            "to the bad one does not reproduce it."
        )
    spans = listed([f"{c.spell(c.good)} and {c.bad}" for c in culprits])
    if outcome == "gradual":
        return f"The change is gradual: it crosses the limit between {spans}, by a step within it."
    if outcome == "range" and not any(culprit.untested for culprit in culprits):
        return f"The limit is crossed between {spans}, but that step alone may be within it."
    names = [culprit.name for culprit in culprits]
    if len(set(names)) < len(names) or len(names) == 1:
        return "; ".join(map(_about_one, culprits)) + "."
    together = listed([culprit.spell(culprit.bad) for culprit in culprits])
    instead = listed([culprit.spell(culprit.good) for culprit in culprits])
    doubt = ", and the releases between could not be judged" if outcome == "range" else ""
    return f"{together} bring the bug together: it is absent with {instead}{doubt}."


def refusal_sentence(refusal: Refusal[Candidate], runs: int, reason: str) -> str:
    """`runs` and `reason` are those of the point that the refusal names."""
    label = refusal.point.label
    match refusal.why:
        case "no bug":
            return f"Nothing to search: {label} does not show the bug in {counted(runs, 'run')}."
        case "bug at both ends":
            return f"Nothing to search: {label} is not good ({reason})."
        case "swapped":
            return f"The ends look swapped: the bad end is clean, and {label} is not ({reason})."
        case "untestable":
            return f"No answer: {label} could not be tested ({reason}), nor anything nearer."
        case "unknown bug":
            return (
                f"No answer: the bad end, {label}, could not be tested ({reason}), "
                "so nothing says what the bug looks like."
            )
        case "no dates":
            return (
                f"No answer: the index has no dates for {listed(refusal.packages, most=6)}, "
                "so a search by days cannot tell their releases apart."
            )


def spell_changes(changes: Sequence[Change], most: int = 6) -> str:
    """Such as `numpy 1.26.4 -> 2.0.0, +optree 0.11.0, -wrapt`, with changed versions first."""
    ordered = sorted(changes, key=lambda change: (change.bad is None, change.good is None))
    words = [_spell_change(change) for change in ordered]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if words[most:] else "")


def listed(words: Sequence[str], most: int | None = None) -> str:
    """Such as `a, b and c`, or `a, b and 7 more`."""
    if most is not None and len(words) > most:
        words = [*words[:most], f"{len(words) - most} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def _spell_change(change: Change) -> str:
    if change.bad is None:
        return f"-{change.name}"
    if change.good is None:
        return f"+{change.spell(change.bad)}"
    return f"{change.spell(change.good)} -> {change.bad}"


def _about_one(culprit: Culprit) -> str:
    name, good, bad = culprit.name, culprit.good, culprit.bad
    if not culprit.untested and not (culprit.has_releases and culprit.kind == "package"):
        return f"The bug comes with {culprit.spell(bad)}, and is absent with {culprit.spell(good)}"
    if culprit.untested:
        what, old, new = ("fix", bad, good) if culprit.is_fix else ("bug", good, bad)
        skipped = counted(len(culprit.untested), "release")
        return (
            f"The {what} came after {name} {old} and no later than {new}: "
            f"{skipped} between them could not be judged"
        )
    if culprit.is_fix:
        return f"{name} {good} fixes the bug: {bad} is the last bad release"
    return f"{name} {bad} brings the bug: {good} is the last good release"
