"""Versions in forms: `label: value` on a line, or a label with its value beneath."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.intake.catalogue import Vocabulary
from harness.intake.claims import Claim, Evidence, Typed, is_possible, versions_in
from harness.intake.markup import Line
from harness.intake.mentions import is_bound, named_versions

_LABEL_WORDS = re.compile(
    r"(?:\W|\b(?:versions?|ver|v|my|our|the|installed|used|using|what|which|are|is|you|do|use|of"
    r"|and|or|commit|id|package|library|release|number|current|runtime|tested|on|info)\b)*+",
    re.IGNORECASE,
)
_ASIDE = re.compile(r"\([^()]{0,200}\)")
_EXAMPLE = re.compile(
    r"\((?:e\.? ?g\b|for example|example|ex[.:]|such as|use command|if )[^()]{0,200}\)"
    r"|\[e\.? ?g\b[^\[\]]{0,200}\]|\be\.g\b[^:;]{0,80}"
    r"|\bTF [12]\.0: *`?python.*|^.*python3? -c .*(?:VERSION|__version__).*",
    re.IGNORECASE,
)
_LABEL_END = re.compile(r":(?!//)|\|| [-=] ")
_BLANK = re.compile(r"(?:no response|n/?a|none|no|nil|unknown|could not collect|not .*|)", re.I)


@dataclass(frozen=True)
class Field:
    label: str
    value: str
    line: Line
    """Where the value stands."""

    @property
    def is_blank(self) -> bool:
        return bool(_BLANK.fullmatch(self.value.strip("_-. ")))


def without_examples(text: str) -> str:
    """A template's own examples are not data, and its emphasis is not text."""
    text = re.sub(r"\[([^\[\]]{1,200})\]\(http[^()\s]{1,500}\)", r"\1", _EXAMPLE.sub("", text))
    return re.sub(r"\*\*|`|https?://\S+", "", text)


def fields_in(lines: Sequence[Line]) -> Iterator[Field]:
    lines = [line for line in lines if line.text]
    texts = [without_examples(line.text).strip("#*-+| ") for line in lines]
    sections: list[tuple[int, str]] = []
    for index, (line, text) in enumerate(zip(lines, texts, strict=True)):
        label, value = _split(text)
        sections = [section for section in sections if section[0] < line.indentation]
        if label.lower() == "version" and sections:
            label = sections[-1][1]  # An indented `version:` under `CUDA:`.
        if not value and text.endswith(":"):
            sections.append((line.indentation, label))
        if len(label) > 120:
            continue
        if value:
            yield Field(label, value, line)
        elif re.search(r"\d\.\d", label):
            continue
        elif index + 1 < len(lines) and not lines[index + 1].text.startswith("#"):
            below = texts[index + 1]
            if not _LABEL_END.search(below) or not _LABEL_END.search(text):
                yield Field(label, below, lines[index + 1])


def field_claims(field: Field, vocabulary: Vocabulary) -> list[Claim]:
    """`CUDA/cuDNN version: 10.0 / 7.6.4` gives its versions to its names in turn."""
    subjects = _subjects(field.label, vocabulary)
    if not subjects or field.is_blank:
        return []
    named = [x for x in named_versions(field.value, vocabulary) if not is_bound(field.value, x[1])]
    taken = {typed.start for _, typed in named}
    loose = [typed for typed in _own_versions(field.value) if typed.start not in taken]
    for subject in subjects:
        if all(subject != other for other, _ in named):
            typed = next((x for x in loose if is_possible(subject, x.version)), None)
            if typed:
                loose.remove(typed)
                named.append((subject, typed))
    return [
        Claim(subject, typed.version, field.line, Evidence.FIELD, local=typed.local)
        for subject, typed in named
    ]


def _split(text: str) -> tuple[str, str]:
    masked = _ASIDE.sub(lambda aside: "_" * len(aside[0]), text)
    if end := _LABEL_END.search(masked):
        return text[: end.start()].strip(), text[end.end() :].strip(" |")
    return text, ""


def _subjects(label: str, vocabulary: Vocabulary) -> list[str]:
    """What a label asks for, if it asks for nothing but versions."""
    label = _ASIDE.sub("", label)
    if subject := vocabulary.subject(re.sub(r"(?i:[ _.]version)$", "", label.strip())):
        return [subject]
    namings = list(vocabulary.find(label))
    for naming in reversed(namings):
        label = f"{label[: naming.start]} {label[naming.end :]}"
    return [naming.subject for naming in namings] if _LABEL_WORDS.fullmatch(label) else []


def _own_versions(value: str) -> list[Typed]:
    """The versions in a value that are not something else's, such as `[GCC 9.4.0]`."""
    found = [typed for typed in versions_in(value) if _stands_alone(value, typed)]
    releases = [typed for typed in found if typed.commits_after_tag is None]
    return releases or [release for typed in found if (release := _described_release(typed))]


def _stands_alone(value: str, typed: Typed) -> bool:
    before, after = value[: typed.start][-40:], value[typed.end :][:12]
    if re.search(r"(?i:gcc|clang|msc|ubuntu|windows|macos|anaconda|gtx|rtx)\W*v?\.?$", before):
        return False
    if re.search(r"(?:[^\Wv]|\wv|[<>]=? ?)$", before, re.I) or re.match(r" ?[GM]i?B", after, re.I):
        return False
    return typed.is_dotted or (not re.search(r"[a-uw-z]", before, re.I) and not after[:1].isalpha())


def _described_release(typed: Typed) -> Typed | None:
    """A release is cut a few commits after its last candidate; a nightly is far from any tag."""
    if typed.commits_after_tag == 0:
        return typed
    release, is_candidate, _ = typed.version.partition("rc")
    return Typed(release.rstrip("-."), typed.start, typed.end) if is_candidate else None
