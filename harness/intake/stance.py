"""Whether a sentence says that the versions in it work or fail."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.intake.claims import Stance, Typed

_NOT = r"(?:\b(?:not|no|never|without|cannot|unable to|stopped|stops|dont|doesnt|cant)|n't)\b"
_SUCCESS = (
    r"(?:work(?:s|ed|ing)?|fine|ok(?:ay)?|good|pass(?:es|ed)?|succe(?:ed\w*|ssful\w*)"
    r"|correct(?:ly)?|properly|normally|as expected|flat|stable(?= (?:on|in|with))|fast(?:er)?)"
)
_FAILURE = (
    r"(?:fail\w*|crash\w*|br(?:eak\w*|oken?)|(?:error|bug|issue|problem|warning|exception)s?"
    r"|buggy|regress\w*|wrong|incorrect\w*|bad|slow\w*|hang(?:s|ing)?|leak\w*|segfault\w*"
    r"|rais(?:es?|ed)|throws?|trouble|affected|reproduc(?:e|es|ed|ible)|happen\w*|occur\w*"
    r"|appear(?:s|ed)?|show(?:s|ed)? up|persists?|present|introduced|started|dies|nans?"
    r"|(?:see|sees|seeing|get|gets|getting) (?:this|it|the same)|same (?:thing|here))"
)
_CUE = re.compile(
    rf"(?P<bad>{_NOT}(?: [\w']+){{0,2}}? (?:{_SUCCESS}|runs?|running|load\w*|fix\w*|help\w*)\b"
    r"|\b(?:fail\w*|unable) to (?!repro)\w+)"
    rf"|(?P<good>{_NOT}(?: [\w']+){{0,3}}? {_FAILURE}(?: {_FAILURE})?\b|\bunaffected\b"
    rf"|\b(?:fixed|(?:re)?solved)(?: \w+)? {_FAILURE}\b|\b(?:{_FAILURE} (?:\w+ ){{0,2}})?"
    r"(?:disappear\w*|vanish\w*|(?:go|goes|went) away|gone|fixed|(?:re)?solved)\b"
    rf"|\b(?:fix(?:es)?|(?:re)?solves?|avoids?|cures?)(?: \w+)?(?: {_FAILURE})?\b"
    rf"|\b{_SUCCESS}\b|\bworkaround\b|\bwhat we had\b|\bused to (?!build|be\b))"
    rf"|(?P<plain>\b{_FAILURE}\b)",
    re.IGNORECASE,
)
_CONTRAST = re.compile(r";|\b(?:but|while|whereas|however|although|though|unlike)\b", re.IGNORECASE)
_PAUSE = re.compile(r"[,(]|\band\b| - |\bwhen\b", re.IGNORECASE)
_UNTRIED = re.compile(
    r"(?:\bnot|n't|\bnever|\byet to)(?: \w+){0,2} (?:tr(?:y|ied)|test(?:ed)?|check(?:ed)?|sure)\b"
    r"|\b(?:untested|requires?|required|needs?|will be|should be|planned|deprecated|removed in)\b"
    r"|\b(?:(?:could|can|would) you|please (?:try|use|upgrade)|docs?|documentation|faq)\b"
    r"|(?:\bcannot|\bcan't|\bunable to) (?:up|down)grade|\b(?:plan|want|like) to (?:up|move)",
    re.IGNORECASE,
)
_MOVE = re.compile(
    r"\b(?:(?P<back>downgrad|revert|roll(?:ed|ing)? ?back|(?:go|going|went|switch\w*) back"
    r"|pinn?(?:ed|ing)?\b)|upgrad|updat|mov(?:e|ing)|migrat|switch|bump|port(?:ed|ing)"
    r"|(?:going|went)(?= from))",
    re.IGNORECASE,
)
_COMPARED = re.compile(
    r"\b(?:than|compared (?:to|with)|in comparison (?:to|with)|versus|vs\.?)(?: [\w-]+){0,3} ?v?$",
    re.IGNORECASE,
)
_OWN_SETUP = re.compile(r"\b(?:I|[Ww]e)(?:'m|'re| am| are| use| have| run)\b")
_ARROW = "->|=>|\u2192"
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
        clause = sentence[start:end]
        cues = _cues(sentence, start, end)
        if not cues and re.search(r"\bnot\b|n't\b", clause):
            cues = [_Cue(_OPPOSITE[previous], start)]  # "works in 1.6 but not in 1.7"
        previous = cues[-1].stance if cues else Stance.USED
        within = [typed for typed in versions if start <= typed.start < end]
        found |= dict(_in_clause(sentence, start, end, cues, within))
    return found


def _in_clause(
    sentence: str, start: int, end: int, cues: list[_Cue], versions: list[Typed]
) -> Iterator[tuple[Typed, Stance]]:
    """A phrase with no verdict of its own shares the clause's: "1.4, 1.5 and 1.6 work"."""
    for first, last in _spans(_PAUSE, sentence, start, end):
        here = [typed for typed in versions if first <= typed.start < last]
        if not here or _UNTRIED.search(sentence, start, last):
            continue
        own = [cue for cue in cues if first <= cue.start < last]
        is_aside = here[-1] != versions[-1] and _OWN_SETUP.search(sentence, first, last)
        usable = own or ([] if is_aside else cues)
        opener = here[0] if own else versions[0]
        for typed in here:
            said = _verdict(usable, typed, opener)
            yield typed, _in_context(sentence[start : typed.start], sentence[typed.end :], said)


def _verdict(cues: list[_Cue], typed: Typed, opener: Typed) -> Stance:
    """Verdicts come all before their versions, or all after them, as the first one does."""
    before = [cue for cue in reversed(cues) if cue.start <= typed.start]
    after = [cue for cue in cues if cue.start > typed.start]
    ordered = after + before if cues and opener.start < cues[0].start else before + after
    return ordered[0].stance if ordered else Stance.USED


def _in_context(lead: str, rest: str, said: Stance) -> Stance:
    """Adjust for "slower than X", "upgraded from X" and "went back to X"."""
    if _COMPARED.search(lead[-60:]):
        return _OPPOSITE[said]
    moves = list(_MOVE.finditer(lead))
    since = lead[moves[-1].end() :] if moves else ""
    if not moves or (said is not Stance.USED and _CUE.search(since)):
        return said
    arrival = said if said is not Stance.USED else Stance.GOOD if moves[-1]["back"] else Stance.BAD
    directions = re.findall(rf"\b(?:from|to|into)\b|{_ARROW}", since)
    is_left = (
        directions[-1] == "from" if directions else bool(re.match(rf" ?(?:{_ARROW}|to v?\d)", rest))
    )
    return _OPPOSITE[arrival] if is_left else arrival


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
