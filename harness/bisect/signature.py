"""Telling one failure from another, so that an unrelated crash is never taken for the bug."""

import re

from harness.run.observation import Observation
from harness.text import without_colour
from harness.verdict.model import Verdict

_FRAME = re.compile(r'\s+File "[^"]*", line \d+')
_RAISED = re.compile(r"(?:[\w<>]+\.)*(?P<type>[A-Za-z_]\w*)(?P<colon>:(?P<message>.*))?")
_RAISED_IN_PYTEST = re.compile(r"^E {3}\s*(?:\w+\.)*([A-Z]\w*: .*|assert .*)$", re.MULTILINE)
# NumPy's assertions start with a line break, and Keras wraps every error of a layer alike.
_MERE_HEADING = re.compile(r"|.*:|Exception encountered .*")
_SUGGESTION = re.compile(r"\.? Did you (mean|forget).*")
_PATH = re.compile(r"""(?<![\w)\]])[\w.~-]*(?:/[^\s/'"(),:]+)+/?""")
_NUMBER = re.compile(
    r"\b0x[0-9a-f]+|\b(?=[a-f]*\d)[0-9a-f]{8,}\b|-?\b(?:nan|inf)\b"
    r"|[-+]?\d+(?:\.\d*)*(?:(?:e[-+]?|rc|a|b|post|dev)\d+)?"
)
_NUMBERS = re.compile(r"#(?:[\s,]*#)+")
_LONGEST_MESSAGE = 500


def signatures(verdict: Verdict, observation: Observation) -> tuple[str, ...]:
    """The ways in which a run failed. Two runs failed alike if they share one."""
    match verdict.cause:
        case "metric":
            return tuple(f"the rule on {name}" for name in verdict.broken_rules)
        case "signal":
            return (observation.signal or "a signal",)
        case "exit":
            return (_exit_signature(observation),)
        case cause:
            return (str(cause),)


def last_exception(output: str) -> str | None:
    """`Type: message` of the exception that ended a script, or failed its last test."""
    output = without_colour(output)
    if in_tests := _RAISED_IN_PYTEST.findall(output):
        return str(in_tests[-1])
    lines = [line.rstrip() for line in output.splitlines() if line.strip()]
    found, after_frame, ignored = None, False, False
    for number, line in enumerate(lines):
        if line.startswith("Exception ignored"):
            ignored = True
        elif _FRAME.match(line):
            after_frame = True
        elif after_frame and (raised := _RAISED.fullmatch(line)):
            if not ignored:
                found = f"{raised['type']}: {_message(raised, lines, number)}"
            after_frame = ignored = False
    return found


def _message(raised: re.Match[str], lines: list[str], number: int) -> str:
    if raised["colon"]:
        message = raised["message"].strip()
        following = lines[number + 1 : number + 2] if _MERE_HEADING.fullmatch(message) else []
        return " ".join([message, *map(str.strip, following)]).strip()
    # Only the source line tells one bare `assert` from another.
    source = next(line for line in reversed(lines[:number]) if line.strip(" ^~"))
    return source.strip()


def _exit_signature(observation: Observation) -> str:
    if exception := last_exception(observation.tail):
        kind, _, message = exception.partition(" ")
        return f"{kind} {_masked(message)}".strip()
    last_line = "".join(without_colour(observation.tail).strip().splitlines()[-1:])
    return f"exit {observation.exit_code} {_masked(last_line)}".strip()


def _masked(message: str) -> str:
    message = _SUGGESTION.sub("", message[:_LONGEST_MESSAGE])
    message = _NUMBER.sub("#", _PATH.sub("PATH", message))
    return " ".join(_NUMBERS.sub("#", message).split()).rstrip(".:!")
