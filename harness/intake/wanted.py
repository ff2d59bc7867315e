"""Reading a report whose bug is that an exception is not raised, or that the wrong one is."""

import builtins
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.intake.markdown import ReportLine
from harness.intake.symptom import ReportedSymptom

# What a library raises to refuse its input, for a report that names no class.
_REFUSALS = "ValueError|TypeError|IndexError|KeyError|OverflowError|RuntimeError"
_RAISE = r"(?:rais(?:e[sd]?|ing)|throw(?:s|n|ing)?|threw|reject(?:s|ed|ing)?|error(?:s|ed)? out)\b"
_NO_WARNING = r"(?! (?:an? |the )?`?\w*[Ww]arning)"
_NOT_RAISED = re.compile(
    rf"(?:\b(?:not|never|no longer|stop(?:s|ped)|fails to|without)|n't) (?:\w+ )?{_RAISE}"
    r"(?: an?y? (?:error|exception))?"
    rf"|\b(?:no \w*(?:error|exception)|nothing)(?: is| was| gets)? {_RAISE}"
    r"|\b(?:no|without(?: an?y?)?) \w*(?:error|exception)\b|\bsilently(?: \w+)?",
    re.IGNORECASE,
)
_RAISED = re.compile(rf"\b{_RAISE}(?: an? (?:error|exception))?", re.IGNORECASE)
_WISH = re.compile(
    r"\b(?:no longer|stop(?:s|ped)|fails to|used to|should|must|ought to|(?:supposed|expected) to"
    rf"|correctly|rightly|properly|expect(?:ed)? \w+ to)(?: still| be| have| being)? {_RAISE}"
    rf"{_NO_WARNING}|(?:\bnot|n't) {_RAISE}(?=.{{0,60}}\bany ?(?:more|longer))"
    r"|\bexpect(?:ed)?:? (?:an? )?(?=`?\w+Error\b)",
    re.IGNORECASE,
)
# "After downgrading it no longer raises" tells of a cure.
_CURE = re.compile(
    r"\b(?:downgrad|revert|roll\w* back|(?:go\w*|went) back|pinn|work-? ?around|fix|patch|nightly"
    r"|(?:if|once|when|after) (?:I|we|you) (?!up|call|pass))",
    re.IGNORECASE,
)
_CLASS = r"`?(?:[a-z_]\w*\.){0,8}([A-Z]\w*(?:Error|Exception)|(?:[A-Z][a-z]+){2,}+)\b"
_NAMED = re.compile(
    rf"(?:{_RAISE}|\b[Ee]xpect(?:ed)?:?) (?:with )?(?:an? |the )?{_CLASS}"
    rf"|\b{_CLASS}`? (?:[a-z']+ ){{0,3}}{_RAISE}"
)


@dataclass(frozen=True)
class WantedError:
    """The exception that the reporter expects, in a report about an error not being raised."""

    name: str
    pattern: str
    """Matches `Class: message`."""


def read_wanted_error(
    text: Sequence[ReportLine], shown: ReportedSymptom | None, expected: Sequence[str]
) -> WantedError | None:
    """Return the expected exception, if the reported bug is that an error is not raised."""
    lines = _prose(text)
    sentences = _sentences(lines)
    wishes = [each for each in sentences if _WISH.search(each)]
    if lines and _NOT_RAISED.search(lines[0]) and _RAISED.search(lines[0]) and not shown:
        wishes.append(lines[0])
    is_expected = shown is not None and any(re.search(shown.pattern, x) for x in expected)
    # "It should say more than this:" also labels what follows as expected.
    is_expected = is_expected and any(re.match(r"\W*Expected", x, re.IGNORECASE) for x in lines)
    if not wishes and not is_expected:
        return None
    names = [a or b for each in (*wishes, *sentences) for a, b in _NAMED.findall(each)]
    if shown is None:
        name = names[0] if names else ""
        return WantedError(name or "An exception", f"^(?:{name or _REFUSALS}):")
    # The report may wish for one exception, and show another or a crash.
    is_missed = shown.is_only_named or any(map(_NOT_RAISED.search, sentences))
    raised = f"{shown.wrapper} {shown.pattern}"
    is_another = shown.pattern.startswith("SIG") or (names and names[0] not in raised)
    if is_expected or (is_missed and not is_another):
        return WantedError(re.findall(r"(?:\\b)?(\w+)", raised)[0], shown.pattern)
    return None


def read_right_error(text: Sequence[ReportLine], shown: ReportedSymptom | None) -> str | None:
    """Return the built-in exception that the reporter wishes for in place of the one shown."""
    raised = re.match(r"(?:\\b)?(\w+Error)", shown.pattern) if shown else None
    wishes = " ".join(filter(_WISH.search, _sentences(_prose(text))))
    for name in (str(a or b) for a, b in _NAMED.findall(wishes)):
        right = getattr(builtins, name, None)
        # Catching a base class of the shown one would hide the bug.
        if raised and right and not issubclass(getattr(builtins, raised[1], object), right):
            return name
    return None


def _prose(text: Sequence[ReportLine]) -> list[str]:
    return [line.text for line in text if line.text and not line.fence and not line.post]


def _sentences(lines: Sequence[str]) -> list[str]:
    """Return the sentences that speak of the bug, as opposed to a cure."""
    return [x for x in re.split(r"(?<=[.!?])\s", " . ".join(lines)) if not _CURE.search(x)]


def with_raising_as_success(line: ReportLine) -> ReportLine:
    """Replace "raises" with "works" and "does not raise" with "fails" in a report's line."""
    return replace(line, text=_RAISED.sub("works", _NOT_RAISED.sub("fails", line.text)))
