"""Versions that stand beside a name: "Keras 3.4.1", "python3.10", "version 2.1 of torch"."""

import re
from collections.abc import Iterator

from harness.intake.catalogue import PLATFORM, Naming, Vocabulary
from harness.intake.claims import Typed, is_possible, versions_in

_LINK = re.compile(
    r"(?:\[[\w,-]+\])?(?: version(?: that)? (?:I|we)(?:'m|'re| am| are)? (?:use|using|have|run))?"
    r"(?:[\s:=(@'\"_-]|[<>]=|\b(?:(?:version|ver|release)\b\.?|(?:is|was)\b|v\.?)){0,8}+",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r"%|[a-z]|-bit| ?(?:[kmgt]i?b|[mnu]?s|x|sec(?:ond)?s?|min(?:ute)?s?|hours?|days?|weeks?|months?"
    r"|years?|times|epochs?|steps?|gpus|percent)\b",
    re.IGNORECASE,
)


def named_versions(text: str, vocabulary: Vocabulary) -> Iterator[tuple[str, Typed]]:
    versions = {typed.start: typed for typed in versions_in(text) if not is_quantity(text, typed)}
    if not versions:
        return
    by_end = {typed.end: typed for typed in versions.values()}
    for naming in vocabulary.find(text):
        typed = _after(text, naming, versions) or _before(text, naming, by_end)
        if typed and is_possible(naming.subject, typed.version):
            yield naming.subject, typed


def is_bound(text: str, typed: Typed) -> bool:
    """`>=2.16` may say what fails, but not what is installed."""
    return bool(re.search(r"[<>]=? ?v?$", text[: typed.start][-4:]))


def is_quantity(text: str, typed: Typed) -> bool:
    return bool(_UNIT.match(text, typed.end))


def _after(text: str, naming: Naming, versions: dict[int, Typed]) -> Typed | None:
    link = _LINK.match(text, naming.end)
    typed = versions.get(link.end()) if link else None
    if not link or not typed or typed.commits_after_tag:
        return None
    if typed.is_dotted:
        return typed
    # "Keras 3" and "CUDA 11" are versions; `cuda:0` and "numpy is 5 ..." are not.
    is_major = link[0].lower() in ("", " ", " v") or naming.subject in PLATFORM
    is_major = is_major and text[naming.start : typed.end].lower() not in ("python3", "py3")
    return typed if is_major and typed.version != "0" else None


def _before(text: str, naming: Naming, by_end: dict[int, Typed]) -> Typed | None:
    start = max(0, naming.start - 20)
    link = re.search(r"(?: version| release)? of $", text[start : naming.start])
    typed = by_end.get(start + link.start()) if link else None
    return typed if typed and typed.is_dotted else None
