"""The few lines of a log that say what went wrong."""

import re

from harness.text import printable, shortened

MAX_LINES = 8
MAX_LINE_LENGTH = 240
OMISSION = "..."

_CHATTER = re.compile(
    r"""
      \d{4}-\d\d-\d\d\ [\d:.]+:\ I\                 # TensorFlow's notes
    | I\d{4}\ [\d:.]+\                              # the same, through glog
    | To\ enable\ the\ following\ instructions
    | WARNING:\ All\ log\ messages\ before
    | [\s^~]*$                                      # blank, or a traceback's underline
    """,
    re.VERBOSE,
)
_TRACEBACK = "Traceback (most recent call last):"
# The fault handler lists frames innermost first, with no comma before `in`.
_FRAME = re.compile(r'  File ".*", line \d+(?!\d| in )')
_LIBRARY_FRAME = re.compile(r'/lib/python\d|File "<')
_PYTEST_FAILURE = re.compile(r"E {3}|(FAILED|ERROR) \S+\.py")


def telling_lines(tail: str, symptom_line: str | None) -> str:
    """The symptom, then a crash, pytest's failures, the last traceback or the output's end."""
    lines = [line.rstrip() for line in printable(tail).split("\n") if not _CHATTER.match(line)]
    chosen = _crash(lines) or _pytest_failures(lines) or _traceback(lines) or lines[-MAX_LINES:]
    symptom = printable(symptom_line or "").strip().partition("\n")[0]
    if symptom and not any(symptom in line for line in chosen):
        chosen = [symptom, OMISSION, *chosen[2 - MAX_LINES :]] if chosen else [symptom]
    return "\n".join(shortened(line, MAX_LINE_LENGTH) for line in chosen)


def _crash(lines: list[str]) -> list[str]:
    starts = [at for at, line in enumerate(lines) if line.startswith("Fatal Python error")]
    return lines[starts[-1] :][:MAX_LINES] if starts else []


def _pytest_failures(lines: list[str]) -> list[str]:
    failures = [line for line in lines if _PYTEST_FAILURE.match(line)]
    if len(failures) <= MAX_LINES:
        return failures
    return [*failures[: MAX_LINES - 3], OMISSION, *failures[-2:]]


def _traceback(lines: list[str]) -> list[str]:
    """The user's last frame, the innermost frame, and the exception."""
    start = max((at for at, line in enumerate(lines) if line.endswith(_TRACEBACK)), default=0)
    frames = [at for at in range(start, len(lines)) if _FRAME.match(lines[at])]
    if not frames:
        return []
    own = [at for at in frames if not _LIBRARY_FRAME.search(lines[at])]
    chosen = lines[frames[-1] :]
    if own and own[-1] != frames[-1]:
        following = frames[frames.index(own[-1]) + 1]
        skipped = [] if following == frames[-1] else [f"  {OMISSION}"]
        chosen = [*lines[own[-1] : following][:2], *skipped, *chosen]
    if len(chosen) <= MAX_LINES:
        return chosen
    # The script may have printed the traceback and gone on, so its last line matters too.
    return [*chosen[: MAX_LINES - 2], OMISSION, chosen[-1]]
