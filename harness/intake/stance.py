"""Whether a sentence says that the versions in it work or fail."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.intake.claims import Stance, Typed

_NOT = r"(?:\b(?:not|no|never|without|cannot|unable to|stopped|stops|dont|doesnt|cant)|n'?t)\b"
_SUCCESS = (
    r"(?:work(?:s|ed|ing)?|fine|ok(?:ay)?|good|pass(?:es|ed)?|succe(?:ed\w*|ssful\w*)|correct(?:ly)?"
    r"|properly|normally|as expected|flat|fast(?:er)?)"
)
_FAILURE = (
    r"(?:fail\w*|crash\w*|br(?:eak\w*|oken?)|(?:error|bug|issue|problem|warning|exception)s?|buggy"
    r"|regress\w*|wrong|incorrect\w*|bad|slow\w*|hang(?:s|ing)?|leak\w*|segfault\w*|rais(?:es|ed)"
    r"|throws?|trouble|affected|reproduc(?:e|es|ed|ible)|happen\w*|occur\w*|appear(?:s|ed)?"
    r"|show(?:s|ed)? up|persists?|present|introduced|(?:see|sees|seeing|get|gets) (?:this|it)"
    r"|(?:sees?|seeing|gets?|getting) the same|same (?:thing|here))"
)
_CUE = re.compile(
    rf"(?P<bad>{_NOT}(?: [\w']+){{0,2}}? (?:{_SUCCESS}|runs?|running|load(?:s|ing)?|fix\w*|help\w*)\b"
    r"|\b(?:fail\w*|unable) to (?!repro)\w+)"
    rf"|(?P<good>{_NOT}(?: [\w']+){{0,3}}? {_FAILURE}(?: {_FAILURE})?\b|\bunaffected\b"
    rf"|\b(?:{_FAILURE} (?:\w+ )?)?(?:disappear\w*|(?:go|goes|went) away|gone|fixed|(?:re)?solved)\b"
    rf"|\b(?:fix(?:es)?|(?:re)?solves?|avoids?)(?: \w+)?(?: {_FAILURE})?\b|\b{_SUCCESS}\b"
    r"|\bworkaround\b|\bwhat we had\b|\bused to (?!build|be\b))"
    rf"|(?P<plain>\b{_FAILURE}\b)",
    re.IGNORECASE,
)
_CONTRAST = re.compile(r";|\b(?:but|while|whereas|however|although|though|unlike)\b", re.IGNORECASE)
_PAUSE = re.compile(r",|\band\b| - |\bwhen\b", re.IGNORECASE)
_UNTRIED = re.compile(
    r"(?:\bnot|n't|\bnever|\byet to)(?: \w+){0,2} (?:tr(?:y|ied)|test(?:ed)?|check(?:ed)?|sure|know)\b"
    r"|\b(?:untested|requires?|required|needs?|will be|should be|planned|deprecated|removed in)\b"
    r"|\b(?:(?:could|can|would) you|please (?:try|use|upgrade)|docs?|documentation|supports? up to)\b"
    r"|(?:\bcannot|\bcan't|\bunable to) (?:up|down)grade",
    re.IGNORECASE,
)
_MOVE = re.compile(
    r"\b(?:(?P<back>downgrad|revert|roll(?:ed|ing)? ?back|(?:go|going|went) back|pinn?(?:ed|ing)?\b)"
    r"|upgrad|updat|mov(?:e|ing)|migrat|switch|bump|port(?:ed|ing)|going|went(?= from))",
    re.IGNORECASE,
)
_COMPARED = re.compile(
    r"\b(?:than|compared (?:to|with)|in comparison (?:to|with)|versus|vs\.?)(?: [\w-]+){0,3} ?v?$",
    re.IGNORECASE,
)
_OPPOSITE = {Stance.GOOD: Stance.BAD, Stance.BAD: Stance.GOOD, Stance.USED: Stance.USED}


@dataclass(frozen=True)
class _Cue:
    stance: Stance
    start: int


def stance_of_heading(text: str) -> Stance:
    """GOOD for "Working environment:"."""
    return next((cue.stance for cue in _cues(text, 0, len(text))), Stance.USED)


def is_about_a_move(text: str) -> bool:
    return bool(_MOVE.search(text))


def stances(sentence: str, versions: Sequence[Typed]) -> dict[Typed, Stance]:
    """The stance on each version. One that was only asked about, or not tried, is left out."""
    found: dict[Typed, Stance] = {}
    previous = Stance.USED
    for start, end in _spans(_CONTRAST, sentence, 0, len(sentence)):
        cues = _cues(sentence, start, end)
        if not cues and re.search(r"\bnot\b|n't\b", sentence[start:end]):
            cues = [_Cue(_OPPOSITE[previous], start)]  # "works in 1.6 but not in 1.7"
        previous = cues[-1].stance if cues else Stance.USED
        for first, last in _spans(_PAUSE, sentence, start, end):
            here = [typed for typed in versions if first <= typed.start < last]
            if here and not _UNTRIED.search(sentence[start:last]):
                own = [cue for cue in cues if first <= cue.start < last]
                leads = bool(own) and here[0].start < own[0].start
                for typed in here:
                    said = _nearest(
                        own or cues, typed, leads=leads or not _led(cues, versions, start)
                    )
                    found[typed] = _in_context(sentence[start : typed.start], said, bool(own))
    return found


def _led(cues: list[_Cue], versions: Sequence[Typed], start: int) -> bool:
    """Whether the clause puts its verdicts before their versions."""
    return bool(cues) and not any(start <= typed.start < cues[0].start for typed in versions)


def _nearest(cues: list[_Cue], typed: Typed, *, leads: bool) -> Stance:
    before = [cue for cue in reversed(cues) if cue.start <= typed.start]
    after = [cue for cue in cues if cue.start > typed.start]
    ordered = after + before if leads else before + after
    return ordered[0].stance if ordered else Stance.USED


def _in_context(lead: str, said: Stance, is_direct: bool) -> Stance:
    """Adjust for "slower than X", "upgraded from X" and "went back to X"."""
    if _COMPARED.search(lead[-60:]):
        return _OPPOSITE[said]
    moves = list(_MOVE.finditer(lead))
    if not moves:
        return said
    since = lead[moves[-1].end() :]
    direction = re.findall(r"\b(from|to|into)\b|(->|=>|\u2192)", since)
    if said is not Stance.USED and is_direct and _CUE.search(since):
        return said
    arrival = said if said is not Stance.USED else Stance.GOOD if moves[-1]["back"] else Stance.BAD
    return _OPPOSITE[arrival] if direction and direction[-1][0] == "from" else arrival


def _cues(text: str, start: int, end: int) -> list[_Cue]:
    return [
        _Cue(Stance.GOOD if cue["good"] else Stance.BAD, cue.start())
        for cue in _CUE.finditer(text, start, end)
    ]


def _spans(mark: re.Pattern[str], text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for match in mark.finditer(text, start, end):
        yield start, match.start()
        start = match.end()
    yield start, end
