"""The parts of an answer that the terminal and Markdown spell alike."""

from harness.bisect.answer import Answer, Pin, Step
from harness.bisect.changes import Change
from harness.bisect.sentence import listed, spell_changes
from harness.report.wording import duration, number
from harness.text import shortened

_LONGEST_REASON = 110
_MOST_MOVED = 3


def step_rows(answer: Answer) -> tuple[list[str], list[list[str]]]:
    """The headings and the rows, less any column that would be empty."""
    headings = ["step", "why", "verdict", "runs", "time", "showed", "also differs"]
    rows = [_row(step) for step in answer.steps]
    filled = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    return [headings[i] for i in filled], [[row[i] for i in filled] for row in rows]


def pin_sentence(pin: Pin) -> str:
    advice = listed([_advice(change, change.name in pin.strict) for change in pin.changes])
    forced = ", as an override of what other packages declare" if pin.forced else ""
    return f"To avoid it, {advice}{forced} (tested: {pin.tested_in})."


def lock_remarks(answer: Answer) -> list[str]:
    """The lock's date and its warnings."""
    dated = [f"Locked as of {answer.as_of}."] if answer.as_of else []
    return [*dated, *(f"Warning: {warning}" for warning in answer.warnings)]


def _advice(change: Change, is_strict: bool) -> str:
    if change.good is None:
        return f"{'unset' if change.kind == 'variable' else 'leave out'} {change.name}"
    if change.kind == "package":
        return f"pin {change.name}{'===' if is_strict else '=='}{change.good}"
    return f"{'set' if change.kind == 'variable' else 'use'} {change.spell(change.good)}"


def _row(step: Step) -> list[str]:
    measured = ", ".join(f"{name} {number(value)}" for name, value in step.metrics.items())
    unsaid = [change for change in step.moved if change.spell(change.bad) not in step.label]
    return [
        step.label,
        step.purpose,
        step.verdict,
        str(step.runs),
        duration(step.seconds),
        shortened(step.reason or measured, _LONGEST_REASON),
        spell_changes(unsaid, _MOST_MOVED) if step.purpose in ("end", "search") else "",
    ]
