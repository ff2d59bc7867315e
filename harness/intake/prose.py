"""Reading versions from a report's sentences and headings, and whether they work or fail."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import accumulate

from harness.intake.markdown import ReportLine
from harness.intake.packages import (
    PLATFORM,
    Bound,
    Claim,
    ReportedStatus,
    VersionMention,
    VersionSource,
    Vocabulary,
    is_bound,
    is_quantity,
    named_versions,
    numbers,
    versions_in,
)
from harness.intake.versions import without_examples

_MAX_SENTENCE = 600
_MAX_NUMBERS = 20
_MAX_ITEM_LENGTH = 60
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
# After these words, a short number is a measurement, or the version of something that is no
# package.
_MEASURE = re.compile(
    r"\b(?:loss|accuracy|acc|rate|lr|score|values?|dropout|threshold|tolerance|epsilon|momentum|mean"
    r"|probability|ratio|scale|returns?|prints?|outputs?|results?|capability|opset|section|takes"
    r"|ubuntu|macos|windows|debian|centos|gcc|clang|bazel|xcode|android|ios|rocm|tensorrt)\b"
    r"(?: [^ ,]+){0,4} ?$",
    re.IGNORECASE,
)
_NOT = r"(?:\b(?:not|no|never|without|cannot|unable to|stopped|stops|dont|doesnt|cant)|n't)\b"
_SUCCESS = (
    r"(?:work(?:s|ed|ing)?|fine|ok(?:ay)?|good|pass(?:es|ed)?(?! to\b)|(?<=are )passing"
    r"|succe(?:ed\w*|ssful\w*)|correct(?:ly)?|properly|normally|as expected|flat"
    r"|stable(?= (?:on|in|with))|fast(?:er)?)"
)
_FAILURE = (
    r"(?:fail\w*|crash\w*|br(?:eak\w*|oken?)|(?:error|bug|issue|problem|warning|exception)s?"
    r"|buggy|regress\w*|wrong|incorrect\w*|bad|slow\w*|hang(?:s|ing)?|leak\w*|segfault\w*"
    r"|rais(?:es?|ed)|throws?|trouble|affected|reproduc(?:e|es|ed|ible)|happen\w*|occur\w*"
    r"|appear(?:s|ed)?|show(?:s|ed)? up|persists?|present|introduced|started|dies|nans?"
    r"|behaves? differently(?= (?:in|on|with|since)\b)"
    r"|(?<!\bI )(?<!\bwe )changed(?=\W*$| (?:in|with|since|after)\b)"
    r"|(?:see|sees|seeing|get|gets|getting) (?:this|it|the same)|same (?:thing|here))"
)
# Words that tell an outcome. Negations come first: "does not work" is bad, and "no error" is good.
_CUE = re.compile(
    rf"(?P<bad>{_NOT}(?: [\w']+){{0,2}}? (?:{_SUCCESS}|runs?|running|load\w*|fix\w*|help\w*)\b"
    r"|\b(?:fail\w*|unable) to (?!repro)\w+)"
    rf"|(?P<good>{_NOT}(?: [\w']+){{0,3}}? {_FAILURE}(?: {_FAILURE})?\b|\bunaffected\b"
    rf"|\b(?:fixed|(?:re)?solved)(?: \w+)? {_FAILURE}\b|\b(?:{_FAILURE} (?:\w+ ){{0,2}})?"
    r"(?:disappear\w*|vanish\w*|(?:go|goes|went) away|gone|fixed|(?:re)?solved)\b"
    rf"|\b(?:fix(?:es)?|(?:re)?solves?|avoids?|cures?)(?: \w+)?(?: {_FAILURE})?\b"
    rf"|\b{_SUCCESS}\b|\bworkaround\b|\bwhat we had\b|\bused to (?!build|be\b)"
    r"|\bexpected (?:result|output)(?= \())"
    rf"|(?P<plain>\b{_FAILURE}\b)",
    re.IGNORECASE,
)
# A sentence splits into clauses at a contrast, and a clause into phrases at a pause.
_CONTRAST = re.compile(r";|\b(?:but|while|whereas|however|although|though|unlike)\b", re.IGNORECASE)
_PAUSE = re.compile(r"[,(]|\band\b| - |\bwhen\b", re.IGNORECASE)
_UNTRIED = re.compile(
    r"(?:\bnot|n't|\bnever|\byet to)(?: \w+){0,2} (?:tr(?:y|ied)|test(?:ed)?|check(?:ed)?|sure)\b"
    r"|\b(?:untested|requires?|required|needs?|will be|should be|planned|deprecated|removed in)\b"
    r"|\b(?:(?:could|can|would) you|please (?:try|use|upgrade)|docs?|documentation|faq)\b"
    r"|(?:\bcannot|\bcan't|\bunable to) (?:up|down)grade|\b(?:plan|want|like) to (?:up|move)",
    re.IGNORECASE,
)
# A change of version. The group `back` is a change to an older one.
_MOVE = re.compile(
    r"\b(?:(?P<back>downgrad|revert|roll(?:ed|ing)? ?back|(?:go|going|went|switch\w*) back"
    r"|pinn?(?:ed|ing)?\b)|upgrad|updat|mov(?:e|ing)|migrat|switch|bump|port(?:ed|ing)"
    r"|(?:going|(?:(?<=\bI )|(?<=\bwe ))went)(?= from))",
    re.IGNORECASE,
)
# What may stand between a word such as "upgraded" and its version, once names are taken out.
_ON_THE_WAY = re.compile(
    r"\w*+(?:[\s\d.>=-]|\b(?:from|to|into|back|the|my|our|it|only|version|package|v)\b|v\d)*+",
    re.IGNORECASE,
)
# A value changes "from 1.5 to 1.9" too, so these words never show that a number is a version.
_MOVE_OR_CHANGE = re.compile(
    rf"{_MOVE.pattern}|\b(?:changed?|differs?|different)(?= from)", re.IGNORECASE
)
_COMPARED = re.compile(
    r"\b(?:than|compared (?:to|with)|in comparison (?:to|with)|versus|vs\.?)(?: [\w-]+){0,3} ?v?$",
    re.IGNORECASE,
)
_OWN_SETUP = re.compile(r"\b(?:I|[Ww]e)(?:'m|'re| am| are| use| have| run)\b")
_BOUND = re.compile(r" ?([<>]=?) ?v?(\d{1,4}(?:\.\d{1,4}){1,3})\b(?!,[<>])")
_ARROW = "->|=>|\u2192"
# `1.2.0 -> 1.3.0` is a change of version with no word for it.
_BEFORE_AN_ARROW = re.compile(rf" ?(?:{_ARROW}) ?v?\d+\.\d+\.\d")
_AFTER_AN_ARROW = re.compile(rf"\d\.\d+\.\d+ ?(?:{_ARROW}) ?v?$")
_FROM_A_TEMPLATE = re.compile(
    r"\b(?:expected|describe|description|if|reproduce|bug|error message)\b"
    r"|^[#* ]+(?:the )?(?:problem|issue):?$",
    re.IGNORECASE,
)
_OPPOSITE = {
    ReportedStatus.GOOD: ReportedStatus.BAD,
    ReportedStatus.BAD: ReportedStatus.GOOD,
    ReportedStatus.USED: ReportedStatus.USED,
}


@dataclass(frozen=True)
class _Cue:
    status: ReportedStatus
    start: int


@dataclass(frozen=True)
class Sentence:
    """A sentence of a bug report, with its position in its paragraph."""

    text: str
    offset: int
    paragraph: tuple[ReportLine, ...]
    line_starts: tuple[int, ...]

    def line_of(self, typed: VersionMention) -> ReportLine:
        return self.paragraph[bisect_right(self.line_starts, self.offset + typed.start) - 1]


def sentences_in(lines: Sequence[ReportLine]) -> Iterator[Sentence]:
    """Yield the report's sentences that contain numbers, skipping rows of numeric data."""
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
    """Yield each package version in a sentence, with whether it is said to work or fail.

    A version with no package name may be assigned to a package in `known`, tried in order.
    `known` maps each package to the version that the report gives elsewhere, or to None.
    """
    text = sentence.text
    if text.endswith("?") and not re.search(r"\b(?:[Ww]hy|I|[Ww]e)\b", text):
        return  # A question to the reporter, such as "Does 2.1 work?"
    subjects = {typed: subject for subject, typed in named_versions(text, vocabulary)}
    words = _without_names(text, vocabulary)
    named = {typed for typed in subjects if not is_bound(text, typed)}
    for typed in versions_in(text):
        if typed not in subjects and _may_be_a_version(text, typed):
            candidates = _possible_owners(text, typed, subjects, vocabulary, known)
            if subject := _owner(words, typed, candidates):
                subjects[typed] = subject
    if not subjects:
        return
    for typed, status in _statuses(words, sorted(subjects, key=lambda x: x.start)):
        if typed in named or status is not ReportedStatus.USED or _is_in_use(text, typed):
            line, subject = sentence.line_of(typed), subjects[typed]
            yield Claim(subject, typed.version, line, VersionSource.PROSE, status, typed.local)


def bounds_in(line: ReportLine, vocabulary: Vocabulary) -> Iterator[Bound]:
    """Yield each version range in a line, taking `<1.12` as working and `>=1.12` as failing."""
    text = without_examples(line.text)
    if _UNTRIED.search(text):
        return
    for mention in vocabulary.find(text):
        bound = _BOUND.match(text, mention.end)
        if bound and mention.subject not in PLATFORM:
            usual = ReportedStatus.GOOD if "<" in bound[1] else ReportedStatus.BAD
            if {cue.status for cue in _cues(text, 0, len(text))} != {_OPPOSITE[usual]}:
                yield Bound(mention.subject, bound[1], bound[2], usual)


def tells_outcome(line: ReportLine) -> bool:
    """Return whether a line says that something works, fails or was upgraded."""
    text = without_examples(line.text)
    return bool(_CUE.search(text) or _MOVE.search(text))


def says_it_works(text: str) -> bool:
    """Return whether the text says that something works, and mentions no failure."""
    return {cue.status for cue in _cues(text, 0, len(text))} == {ReportedStatus.GOOD}


def _without_names(text: str, vocabulary: Vocabulary) -> str:
    """Blank out package names, so that a package called `fast` is not mistaken for praise."""
    for name in vocabulary.find(text):
        text = text[: name.start] + "0" * (name.end - name.start) + text[name.end :]
    return text


def _paragraphs(lines: Sequence[ReportLine]) -> Iterator[tuple[ReportLine, ...]]:
    paragraph: list[ReportLine] = []
    for line in lines:
        if paragraph and not _is_wrapped(paragraph[-1], line):
            yield tuple(paragraph)
            paragraph = []
        if line.text:
            paragraph.append(line)
    if paragraph:
        yield tuple(paragraph)


def _is_wrapped(above: ReportLine, line: ReportLine) -> bool:
    """Return whether `line` continues a sentence that was hard-wrapped on the line `above`."""
    goes_on = line.text[:1].islower() or above.text[-1].islower() or above.text.endswith(",")
    is_item = re.match(r"[-*#|]|\d\. |[\w ]{1,30}:", line.text) or above.text.startswith("#")
    is_next = line.number == above.number + 1 and bool(line.text)
    return is_next and len(above.text) > 50 and above.number > 1 and goes_on and not is_item


# Which numbers are versions, and whose


def _may_be_a_version(text: str, typed: VersionMention) -> bool:
    before = text[: typed.start][-80:]
    if not typed.is_dotted or is_quantity(text, typed) or typed.commits_after_tag is not None:
        return False
    # Part of a word, a strict bound, a price or a list.
    if re.search(r"(?:[^\Wv]|\wv|(?<![-=])[<>]=? ?|\w[-.]|[#$~\[])$", before, re.IGNORECASE):
        return False
    measure = _MEASURE.search(before)
    if measure and not _is_full(typed) and not _MOVE.search(measure[0]):
        return False
    # After any other word, it is the version of something that is not in the vocabulary.
    word = _WORD_BEFORE.search(re.sub(r"(?i:\b(?:version|ver|v))\.?[ :]*$", "", before))
    return not word or bool(_LEADS_TO_A_VERSION.fullmatch(word[1]))


def _is_full(typed: VersionMention) -> bool:
    """Return whether a number is clearly a version, like `2.1.0` or `2.1.x` but unlike `2.1`."""
    return len(numbers(typed.version)) > 2 or typed.is_series


def _is_in_use(text: str, typed: VersionMention) -> bool:
    lead = text[: typed.start][-30:]
    words = r"\b(?:using|on|have|running|with|since) (?:version |v)$|\b(?:release|version) \($"
    return bool(re.search(words, lead, re.IGNORECASE))


def _possible_owners(
    text: str,
    typed: VersionMention,
    subjects: Mapping[VersionMention, str],
    vocabulary: Vocabulary,
    known: Mapping[str, str | None],
) -> list[tuple[str, str | None]]:
    """List the packages that the version number `typed` may belong to, nearest in `text` first."""
    by_distance = sorted(
        subjects, key=lambda x: (x.start > typed.start, abs(x.start - typed.start))
    )
    named = [(subjects[other], other.version) for other in by_distance]
    bare = [mention.subject for mention in vocabulary.find(text[: typed.start])]
    recent = [(subject, known.get(subject)) for subject in reversed(bare)]
    owners = [*named, *(pair for pair in recent if pair[0] not in PLATFORM), *known.items()]
    released = {name for name, _ in owners if vocabulary.has_release(name, typed.version)}
    # If none has it, it may be a development build of any.
    return [pair for pair in owners if not released or pair[0] in (*released, *PLATFORM)]


def _owner(
    text: str, typed: VersionMention, candidates: list[tuple[str, str | None]]
) -> str | None:
    """Choose which of the candidate packages a bare version number belongs to, if any."""
    lead = text[: typed.start]
    moves = list(_MOVE.finditer(lead))
    is_certain = (
        _is_full(typed)
        or re.search(r"(?i:\b(?:(?:version|release) \(?|v))$", lead[-10:])
        or (moves and _ON_THE_WAY.fullmatch(lead, moves[-1].end()))
    )
    if not is_certain and re.search(r"\b(?:from|to|is|was|of|at|now|got|by) $", lead[-10:]):
        return None  # It is a value: "goes from 2.5 to 2.9", "was 2.5".
    for subject, version in candidates:
        if version and _is_near(typed, version, majors_apart=0):
            return subject
    for subject, version in candidates:
        if version and subject not in PLATFORM and _is_near(typed, version, majors_apart=1):
            return subject
    if candidates and (is_certain or re.search(r"(?i:\b(?:in|on|since)) $", lead[-10:])):
        subject, version = candidates[0]
        return None if version else subject
    return None


def _is_near(typed: VersionMention, version: str, majors_apart: int) -> bool:
    """Return whether two version numbers are close enough to belong to the same package."""
    ours, theirs = (*numbers(typed.version), 0), (*numbers(version), 0)
    if ours[0] == theirs[0]:
        return abs(ours[1] - theirs[1]) <= (30 if _is_full(typed) else 12)
    return abs(ours[0] - theirs[0]) <= majors_apart and (_is_full(typed) or ours[0] > 0)


# Whether a version works or fails


def _statuses(
    sentence: str, versions: Sequence[VersionMention]
) -> Iterator[tuple[VersionMention, ReportedStatus]]:
    """Yield each version in a sentence with its status: said to work, to fail, or only used."""
    previous = ReportedStatus.USED
    for start, end in _spans(_CONTRAST, sentence, 0, len(sentence)):
        cues = _cues(sentence, start, end)
        if not cues and re.search(r"\bnot\b|n't\b", sentence[start:end]):
            cues = [_Cue(_OPPOSITE[previous], start)]  # "works in 1.6 but not in 1.7"
        previous = cues[-1].status if cues else ReportedStatus.USED
        within = [typed for typed in versions if start <= typed.start < end]
        yield from _in_clause(sentence, start, end, cues, within)


def _in_clause(
    sentence: str, start: int, end: int, cues: list[_Cue], versions: list[VersionMention]
) -> Iterator[tuple[VersionMention, ReportedStatus]]:
    """Yield each version in a clause like "1.4 and 1.5 work", with whether it works or fails."""
    for first, last in _spans(_PAUSE, sentence, start, end):
        here = [typed for typed in versions if first <= typed.start < last]
        if not here or _UNTRIED.search(sentence, start, last):
            continue
        own = [cue for cue in cues if first <= cue.start < last]
        is_aside = here[-1] != versions[-1] and _OWN_SETUP.search(sentence, first, last)
        usable = own or ([] if is_aside else cues)
        opener = here[0] if own else versions[0]
        for typed in here:
            said = _nearest_cue(usable, typed, opener)
            yield typed, _adjusted(sentence[start : typed.start], sentence[typed.end :], said)


def _nearest_cue(cues: list[_Cue], typed: VersionMention, opener: VersionMention) -> ReportedStatus:
    """Return good or bad for a version, from the nearest word such as "works" or "fails"."""
    before = [cue for cue in reversed(cues) if cue.start <= typed.start]
    after = [cue for cue in cues if cue.start > typed.start]
    ordered = after + before if cues and opener.start < cues[0].start else before + after
    return ordered[0].status if ordered else ReportedStatus.USED


def _adjusted(lead: str, rest: str, said: ReportedStatus) -> ReportedStatus:
    """Correct a version's works/fails status for phrases like "slower than" or "went back to"."""
    if _COMPARED.search(lead[-60:]):
        return _OPPOSITE[said]
    moves = list(_MOVE_OR_CHANGE.finditer(lead))
    if not moves and not _BEFORE_AN_ARROW.match(rest) and not _AFTER_AN_ARROW.search(lead[-30:]):
        return said
    since_move = lead[moves[-1].end() :] if moves else lead[-5:]
    destination = said
    if said is ReportedStatus.USED:
        # With no cue, people go back to what works and complain of what they upgraded to.
        destination = ReportedStatus.GOOD if moves and moves[-1]["back"] else ReportedStatus.BAD
    if directions := re.findall(rf"\b(?:from|to|into)\b|{_ARROW}", since_move):
        is_origin = directions[-1] == "from"
    else:
        is_origin = bool(re.match(rf" ?(?:{_ARROW}|to v?\d)", rest))
    return _OPPOSITE[destination] if is_origin else destination


def _cues(text: str, start: int, end: int) -> list[_Cue]:
    cues = []
    for match in _CUE.finditer(text, start, end):
        status = ReportedStatus.GOOD if match["good"] else ReportedStatus.BAD
        cues.append(_Cue(status, match.start()))
    return cues


def _spans(mark: re.Pattern[str], text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for match in mark.finditer(text, start, end):
        yield start, match.start()
        start = match.end()
    yield start, end


# Headings


def with_headings(claims: Sequence[Claim], lines: Sequence[ReportLine]) -> list[Claim]:
    """Mark versions as working or failing according to a heading above, such as "Works with:"."""
    items = {claim.line.number for claim in claims if _is_an_item(claim)}
    statuses = dict(_item_statuses(lines, items))
    return [
        replace(claim, status=statuses[claim.line.number]) if _is_an_item(claim) else claim
        for claim in claims
    ]


def _is_an_item(claim: Claim) -> bool:
    if claim.status is not ReportedStatus.USED or claim.source is VersionSource.PATH:
        return False
    text = claim.line.text
    is_brief = len(text) <= _MAX_ITEM_LENGTH and not text.endswith((":", "."))
    return is_brief or claim.source is not VersionSource.PROSE


def _item_statuses(
    lines: Sequence[ReportLine], items: Set[int]
) -> Iterator[tuple[int, ReportedStatus]]:
    """Yield each list item's line number, with whether its heading says it works or fails."""
    status, has_begun = ReportedStatus.USED, False
    for line in lines:
        text = line.text.rstrip("*")
        if line.number in items:
            has_begun = True
            yield line.number, status
        elif text.endswith(":") or (text.startswith("#") and not line.fence):
            status, has_begun = _heading_status(without_examples(text)), False
        elif not line.fence and (len(text) > _MAX_ITEM_LENGTH or (has_begun and not text)):
            status = ReportedStatus.USED


def _heading_status(heading: str) -> ReportedStatus:
    last_clause = heading.rpartition(". ")[2].rpartition(" but ")[2]
    if len(last_clause) > 80 or _FROM_A_TEMPLATE.search(last_clause):
        return ReportedStatus.USED
    cues = _cues(last_clause, 0, len(last_clause))
    return cues[0].status if cues else ReportedStatus.USED
