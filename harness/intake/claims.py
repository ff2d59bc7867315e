"""Versions as people type them, and what a report says of each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum

from packaging.version import Version

from harness.intake.markup import Line

_NUMBER = r"(?:0|[1-9][0-9]{0,3})"
_VERSION = re.compile(
    rf"(?<![\d.,])(?:(?P<commas>{_NUMBER}(?:,{_NUMBER}[.,]|\.{_NUMBER},){_NUMBER})(?![.,]?\d)"
    r"|(?P<release>[0-9]{1,4}(?:\.[0-9]{1,8}){0,4}+)(?!\d))"
    r"(?P<suffix>(?:[-.]?(?:alpha|beta|rc|a(?=\d)|b(?=\d))\.?[0-9]{0,3}(?![a-f\d]))?"
    r"(?:\.?post[0-9]{1,3})?(?:[-.]?dev[0-9]{0,14})?)"
    r"(?P<series>(?:\.[x*]){1,2}(?!\w))?"
    r"(?P<commits>-[0-9]{1,7}-g[0-9a-f]{5,40})?"
    r"(?:\+(?P<local>\w{1,40}(?:\.\w{1,40}){0,5}))?",
    re.IGNORECASE | re.ASCII,
)


class Stance(Enum):
    USED = "used"
    BAD = "bad"
    GOOD = "good"


class Evidence(IntEnum):
    """Where a version stands, the most trustworthy place first."""

    BUILD = 0
    """What a framework says it was built with."""
    FIELD = 1
    LISTING = 2
    PROSE = 3
    COMMAND = 4
    PATH = 5


@dataclass(frozen=True)
class Typed:
    """A version in a text: `2,16,1` is `2.16.1`, `2.9.x` is `2.9`, and `+cu113` is set apart."""

    version: str
    start: int
    end: int
    local: str | None = None
    is_series: bool = False
    commits_after_tag: int | None = None
    """For the output of `git describe`."""

    @property
    def is_dotted(self) -> bool:
        return "." in self.version or self.is_series


@dataclass(frozen=True)
class Claim:
    subject: str
    version: str
    line: Line
    evidence: Evidence
    stance: Stance = Stance.USED
    local: str | None = None


def versions_in(text: str) -> Iterator[Typed]:
    text = re.sub(r"(?<=\.\d),(?=\d{1,2}\.\d)|(?<=\.\d\d),(?=\d{1,2}\.\d)", " ", text)  # 11.2,8.1
    for match in _VERSION.finditer(text):
        release = match["release"] or match["commas"].replace(",", ".")
        commits = int(match["commits"].split("-")[1]) if match["commits"] else None
        version = release + match["suffix"].lower()
        yield Typed(version, *match.span(), match["local"], bool(match["series"]), commits)


def claim_from(subject: str, text: str, line: Line, evidence: Evidence) -> Iterator[Claim]:
    """The claim, if `text` starts with a version."""
    typed = next(versions_in(text[:120]), None)
    if typed and text[: typed.start].lower() in ("", "v"):
        yield Claim(subject, typed.version, line, evidence, local=typed.local)


def numbers(version: str) -> tuple[int, ...]:
    """(2, 16, 1) for `2.16.1rc0`."""
    return tuple(map(int, re.split(r"[^\d.]", version)[0].strip(".").split(".")))


def series(version: str) -> str:
    return ".".join(map(str, numbers(version)[:2]))


def covers(loose: str, precise: str) -> bool:
    """Whether `precise` is `loose`, or one of that series."""
    if not loose.replace(".", "").isdigit():
        return Version(loose) == Version(precise)
    return numbers(precise)[: len(numbers(loose))] == numbers(loose)


def is_possible(subject: str, version: str) -> bool:
    """Python 1.2 or CUDA 470 is some other number that stands near the name."""
    parts = numbers(version)
    match subject:
        case "python":
            return parts[:2] in ((2,), (3,), (2, 6), (2, 7)) or (3, 0) < parts[:2] < (3, 30)
        case "cuda":
            return 5 <= parts[0] < 20
        case "cudnn":
            return 2 <= parts[0] < 20
        case "driver":
            return 200 <= parts[0] < 2000
    return len(parts) > 1 or parts[0] < 30
