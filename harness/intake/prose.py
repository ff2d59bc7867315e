"""Versions in running text: "2.15.1 and earlier are fine"."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from harness.intake.catalogue import PLATFORM, Vocabulary
from harness.intake.claims import Claim, Evidence, Stance, Typed, numbers, versions_in
from harness.intake.fields import without_examples
from harness.intake.markup import Line
from harness.intake.mentions import is_bound, is_quantity, named_versions
from harness.intake.stance import is_about_a_move, stances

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
        is_told = typed in is_named or stance is not Stance.USED or _is_called_one(text, typed)
        if is_told and not is_asked:
            line = sentence.line_of(typed)
            yield Claim(subjects[typed], typed.version, line, Evidence.PROSE, stance, typed.local)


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
