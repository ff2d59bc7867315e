"""Reading from a report's sentences and headings which versions work and which fail."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import accumulate

from harness.intake.markdown import Line
from harness.intake.packages import (
    PLATFORM,
    Claim,
    ReportedStatus,
    Typed,
    VersionSource,
    Vocabulary,
    is_bound,
    is_quantity,
    named_versions,
    numbers,
    versions_in,
)
from harness.intake.versions import without_examples

# Whether a sentence says that the versions in it work or fail.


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
_OPPOSITE = {
    ReportedStatus.GOOD: ReportedStatus.BAD,
    ReportedStatus.BAD: ReportedStatus.GOOD,
    ReportedStatus.USED: ReportedStatus.USED,
}


@dataclass(frozen=True)
class _Cue:
    stance: ReportedStatus
    start: int


def stance_of_heading(text: str) -> ReportedStatus:
    """GOOD for "Working environment:"."""
    return next((cue.stance for cue in _cues(text, 0, len(text))), ReportedStatus.USED)


def is_about_a_move(text: str) -> bool:
    return bool(_MOVE.search(text))


def stances(sentence: str, versions: Sequence[Typed]) -> dict[Typed, ReportedStatus]:
    """The stance on each version. One that was only asked about, or not tried, is left out."""
    found: dict[Typed, ReportedStatus] = {}
    previous = ReportedStatus.USED
    for start, end in _spans(_CONTRAST, sentence, 0, len(sentence)):
        clause = sentence[start:end]
        cues = _cues(sentence, start, end)
        if not cues and re.search(r"\bnot\b|n't\b", clause):
            cues = [_Cue(_OPPOSITE[previous], start)]  # "works in 1.6 but not in 1.7"
        previous = cues[-1].stance if cues else ReportedStatus.USED
        within = [typed for typed in versions if start <= typed.start < end]
        found |= dict(_in_clause(sentence, start, end, cues, within))
    return found


def _in_clause(
    sentence: str, start: int, end: int, cues: list[_Cue], versions: list[Typed]
) -> Iterator[tuple[Typed, ReportedStatus]]:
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


def _verdict(cues: list[_Cue], typed: Typed, opener: Typed) -> ReportedStatus:
    """Verdicts come all before their versions, or all after them, as the first one does."""
    before = [cue for cue in reversed(cues) if cue.start <= typed.start]
    after = [cue for cue in cues if cue.start > typed.start]
    ordered = after + before if cues and opener.start < cues[0].start else before + after
    return ordered[0].stance if ordered else ReportedStatus.USED


def _in_context(lead: str, rest: str, said: ReportedStatus) -> ReportedStatus:
    """Adjust for "slower than X", "upgraded from X" and "went back to X"."""
    if _COMPARED.search(lead[-60:]):
        return _OPPOSITE[said]
    moves = list(_MOVE.finditer(lead))
    since = lead[moves[-1].end() :] if moves else ""
    if not moves or (said is not ReportedStatus.USED and _CUE.search(since)):
        return said
    arrival = (
        said
        if said is not ReportedStatus.USED
        else ReportedStatus.GOOD
        if moves[-1]["back"]
        else ReportedStatus.BAD
    )
    directions = re.findall(rf"\b(?:from|to|into)\b|{_ARROW}", since)
    is_left = (
        directions[-1] == "from" if directions else bool(re.match(rf" ?(?:{_ARROW}|to v?\d)", rest))
    )
    return _OPPOSITE[arrival] if is_left else arrival


def _cues(text: str, start: int, end: int) -> list[_Cue]:
    return [
        _Cue(ReportedStatus.GOOD if cue["good"] else ReportedStatus.BAD, cue.start())
        for cue in _CUE.finditer(text, start, end)
    ]


def _spans(mark: re.Pattern[str], text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for match in mark.finditer(text, start, end):
        yield start, match.start()
        start = match.end()
    yield start, end


# Versions in running text: "2.15.1 and earlier are fine".


_MAX_SENTENCE = 600
_MAX_NUMBERS = 20
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Za-z0-9\"'(])")
_WORD_BEFORE = re.compile(r"([A-Za-z][\w+'-]*)[ (=:]*$")
_LEADS_TO_A_VERSION = re.compile(
    r"v|ver|versions?|releases?|on|in|with|since|under|using|use|from|to|into|and|or|but|while"
    r"|whereas|than|vs|that|for|at|of|the|tried|tested|running|installed|until|also|only|both|is|was"
    r"|as|even|however|latest|stable|when|good|bad|works|fails|working|broken|nightly"
    r"|till|after|before|older|newer|previous|earlier|last|new|old|same|this|like|except|my|now"
    r"|then|though|although|yet|so|because|if|unlike|plus|via|by|between|always|still"
    r"|have|had|got|installing|pinning|affects|try|not|fine|ok",
    re.IGNORECASE,
)
_MEASURE = re.compile(
    r"\b(?:loss|accuracy|acc|rate|lr|score|values?|dropout|threshold|tolerance|epsilon|momentum|mean"
    r"|probability|ratio|scale|returns?|prints?|outputs?|results?|capability|opset|section|takes"
    r"|ubuntu|macos|windows|debian|centos|gcc|clang|bazel|xcode|android|ios|rocm|tensorrt)\b"
    r"(?: [^ ,]+){0,4} ?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Sentence:
    text: str
    offset: int
    paragraph: tuple[Line, ...]
    line_starts: tuple[int, ...]

    def line_of(self, typed: Typed) -> Line:
        return self.paragraph[bisect_right(self.line_starts, self.offset + typed.start) - 1]


def sentences_in(lines: Sequence[Line]) -> Iterator[Sentence]:
    """The sentences with numbers, but not rows of data. Hard-wrapped lines are joined again."""
    for paragraph in _paragraphs(lines):
        texts = [without_examples(line.text) + " " for line in paragraph]
        starts = (0, *accumulate(map(len, texts[:-1])))
        whole, offset = "".join(texts), 0
        for end in (*(match.end() for match in _SENTENCE_END.finditer(whole)), len(whole)):
            text = whole[offset:end].rstrip()[:_MAX_SENTENCE]
            if 0 < len(re.findall(r"\d[\d.]*", text)) <= _MAX_NUMBERS:
                yield Sentence(text, offset, paragraph, starts)
            offset = end


def prose_claims(
    sentence: Sentence, vocabulary: Vocabulary, known: Mapping[str, str | None]
) -> Iterator[Claim]:
    """`known` has the packages that a version with no name may belong to, the likeliest first."""
    text = sentence.text
    subjects = {typed: subject for subject, typed in named_versions(text, vocabulary)}
    is_named = {typed for typed in subjects if not is_bound(text, typed)}
    for typed in versions_in(text):
        if typed not in subjects and _may_be_a_version(text, typed):
            nearby = _nearby(text, typed, subjects, vocabulary, known)
            if subject := _owner(text, typed, nearby):
                subjects[typed] = subject
    if not subjects:
        return
    for typed, stance in stances(text, sorted(subjects, key=lambda x: x.start)).items():
        is_asked = text.endswith("?") and not re.search(r"\b(?:[Ww]hy|I|[Ww]e)\b", text)
        is_told = (
            typed in is_named or stance is not ReportedStatus.USED or _is_called_one(text, typed)
        )
        if is_told and not is_asked:
            line = sentence.line_of(typed)
            yield Claim(
                subjects[typed], typed.version, line, VersionSource.PROSE, stance, typed.local
            )


def _paragraphs(lines: Sequence[Line]) -> Iterator[tuple[Line, ...]]:
    paragraph: list[Line] = []
    for line in lines:
        if paragraph and not _is_wrapped(paragraph[-1], line):
            yield tuple(paragraph)
            paragraph = []
        if line.text:
            paragraph.append(line)
    if paragraph:
        yield tuple(paragraph)


def _is_wrapped(above: Line, line: Line) -> bool:
    goes_on = line.text[:1].islower() or above.text[-1].islower() or above.text.endswith(",")
    is_item = re.match(r"[-*#|]|\d\. |[\w ]{1,30}:", line.text) or above.text.startswith("#")
    is_next = line.number == above.number + 1 and bool(line.text)
    return is_next and len(above.text) > 50 and above.number > 1 and goes_on and not is_item


def _may_be_a_version(text: str, typed: Typed) -> bool:
    before = text[: typed.start][-80:]
    if not typed.is_dotted or is_quantity(text, typed) or typed.commits_after_tag is not None:
        return False
    if re.search(r"(?:[^\Wv]|\wv|(?<![-=])[<>]=? ?|\w[-.]|[#$~\[])$", before, re.IGNORECASE):
        return False
    measure = _MEASURE.search(before)
    if measure and not _is_full(typed) and not is_about_a_move(measure[0]):
        return False
    # After any other word, it is the version of something that is not in the vocabulary.
    word = _WORD_BEFORE.search(re.sub(r"(?i:\b(?:version|ver|v))\.?[ :]*$", "", before))
    return not re.search(r"\w ?=+ ?$", before) and (
        not word or bool(_LEADS_TO_A_VERSION.fullmatch(word[1]))
    )


def _is_full(typed: Typed) -> bool:
    return len(numbers(typed.version)) > 2 or typed.is_series


def _is_called_one(text: str, typed: Typed) -> bool:
    lead = text[: typed.start][-30:]
    return bool(re.search(r"\b(?:using|on|have|running|with) (?:version |v)$", lead, re.IGNORECASE))


def _nearby(
    text: str,
    typed: Typed,
    subjects: Mapping[Typed, str],
    vocabulary: Vocabulary,
    known: Mapping[str, str | None],
) -> list[tuple[str, str | None]]:
    """Whose version it may be, each with a version of theirs: this sentence's names come first."""
    by_distance = sorted(
        subjects, key=lambda x: (x.start > typed.start, abs(x.start - typed.start))
    )
    named = [(subjects[other], other.version) for other in by_distance]
    bare = [naming.subject for naming in vocabulary.find(text[: typed.start])]
    recent = [(subject, known.get(subject)) for subject in reversed(bare)]
    return [*named, *(pair for pair in recent if pair[0] not in PLATFORM), *known.items()]


def _owner(text: str, typed: Typed, nearby: list[tuple[str, str | None]]) -> str | None:
    lead = text[: typed.start]
    is_certain = _is_full(typed) or bool(re.search(r"(?i:\b(?:version |v))$", lead[-10:]))
    if not is_certain and re.search(r"\b(?:from|to) $", lead[-10:]) and not is_about_a_move(lead):
        return None
    for reach in (0, 1):
        for subject, version in nearby:
            if (
                version
                and _is_near(typed, version, reach)
                and (reach == 0 or subject not in PLATFORM)
            ):
                return subject
    is_certain |= is_about_a_move(lead) or bool(re.search(r"(?i:\b(?:in|on|since)) $", lead[-10:]))
    return next((subject for subject, version in nearby[:1] if is_certain and not version), None)


def _is_near(typed: Typed, version: str, reach: int) -> bool:
    """Whether one project could have both: the same major version, or with `reach` the next."""
    ours, theirs = (*numbers(typed.version), 0), (*numbers(version), 0)
    if ours[0] == theirs[0]:
        return abs(ours[1] - theirs[1]) <= (30 if _is_full(typed) else 12)
    return abs(ours[0] - theirs[0]) <= reach and (_is_full(typed) or ours[0] > 0)


# The stance that a heading such as "Works with:" gives to the versions beneath it.


_SHORT = 60
_FROM_A_TEMPLATE = re.compile(r"\b(?:expected|describe|if|reproduce|bug)\b", re.IGNORECASE)


def with_headings(claims: Sequence[Claim], lines: Sequence[Line]) -> list[Claim]:
    items = {claim.line.number for claim in claims if _is_an_item(claim)}
    stances = dict(_stances(lines, items))
    return [
        replace(claim, stance=stances[claim.line.number]) if _is_an_item(claim) else claim
        for claim in claims
    ]


def _is_an_item(claim: Claim) -> bool:
    is_brief = len(claim.line.text) <= _SHORT and not claim.line.text.endswith((":", "."))
    is_listed = claim.evidence is not VersionSource.PROSE or is_brief
    return (
        claim.stance is ReportedStatus.USED
        and claim.evidence is not VersionSource.PATH
        and is_listed
    )


def _stances(lines: Sequence[Line], items: Set[int]) -> Iterator[tuple[int, ReportedStatus]]:
    """A heading holds until the next one, or the end of its list."""
    stance, has_begun = ReportedStatus.USED, False
    for line in lines:
        text = line.text.rstrip("*")
        if line.number in items:
            has_begun = True
            yield line.number, stance
        elif text.endswith(":") or (text.startswith("#") and not line.fence):
            stance, has_begun = _stance_of(without_examples(text)), False
        elif not line.fence and (len(text) > _SHORT or (has_begun and not text)):
            stance = ReportedStatus.USED


def _stance_of(heading: str) -> ReportedStatus:
    last_clause = heading.rpartition(". ")[2].rpartition(" but ")[2]
    if len(last_clause) > 80 or _FROM_A_TEMPLATE.search(last_clause):
        return ReportedStatus.USED
    return stance_of_heading(last_clause)
