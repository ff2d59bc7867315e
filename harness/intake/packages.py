"""Recognising the names of packages in text, and versions as people type them.

A *subject* is anything that has a version: a package, Python, CUDA, cuDNN or the GPU driver.
A *family* is a package with its other builds. A *claim* is one version given for one subject.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum

from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.frameworks import catalogue
from harness.intake.markdown import ReportLine

PYTHON, CUDA, CUDNN, DRIVER = "python", "cuda", "cudnn", "driver"
# The subjects that are not packages.
PLATFORM = (PYTHON, CUDA, CUDNN, DRIVER)

_PLATFORM_SPELLINGS = {
    PYTHON: ("python", "cpython", "py"),
    CUDA: ("cuda", "cudatoolkit", "cuda toolkit", "cuda runtime", "nvcc"),
    CUDNN: ("cudnn", "libcudnn"),
    DRIVER: ("driver", "nvidia driver", "gpu driver", "cuda driver"),
}
_WORD = re.compile(r"(?<![\w./\\-])[A-Za-z]\w*+(?:-[A-Za-z]\w*+)*+")
_GLUED_VERSION = re.compile(r"[_-]?v?\d+$")
_NUMBER = r"(?:0|[1-9][0-9]{0,3})"
# A release (perhaps typed with commas), then `rc1` or `.dev0`, `.x`, what `git describe` appends,
# and a local label such as `+cu113`.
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
# What may stand between a name and its version: "==", " version: ", " version that I use is ".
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


class ReportedStatus(Enum):
    """Whether a bug report says that a version works, fails, or was merely used."""

    USED = "used"
    BAD = "bad"
    GOOD = "good"


class VersionSource(IntEnum):
    """The kind of place in a report where a version was found, the most trusted first."""

    BUILD = 0
    """What a framework says it was built with."""
    FIELD = 1
    LISTING = 2
    PROSE = 3
    COMMAND = 4
    PATH = 5


@dataclass(frozen=True)
class Claim:
    subject: str
    version: str
    line: ReportLine
    source: VersionSource
    status: ReportedStatus = ReportedStatus.USED
    local: str | None = None


@dataclass(frozen=True)
class Bound:
    """A version range such as `scipy<1.12`, which a bug report says works or fails."""

    subject: str
    operator: str
    version: str
    status: ReportedStatus

    @property
    def specifier(self) -> str:
        return self.operator + self.version


@dataclass(frozen=True)
class NameMention:
    """The name of a package, Python or CUDA component found in a text, with its position."""

    subject: str
    start: int
    end: int


@dataclass(frozen=True)
class VersionMention:
    """A version number found in a text, with its position and any suffix such as `+cu113`."""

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


# Names


HasRelease = Callable[[str, str], bool]
"""Says whether a package is known to have a release or a series of that version."""


class Vocabulary:
    """The package names that the parser recognises in a bug report, with their aliases."""

    def __init__(self, packages: Iterable[str] = (), has_release: HasRelease | None = None) -> None:
        self._has_release = has_release
        self._subjects = {name: name for name in (*packages, *catalogue())}
        for package in catalogue().values():
            self._learn(package.name, (*package.aliases, *package.modules))
        for name in catalogue():
            self._subjects.setdefault(name.replace("tensorflow", "tf"), name)
        for subject, spellings in _PLATFORM_SPELLINGS.items():
            self._learn(subject, spellings)

    def subject(self, spelling: str) -> str | None:
        return self._subjects.get(_key(spelling))

    def has_release(self, subject: str, version: str) -> bool:
        """Return whether the index is known to have this version of the package."""
        if subject in PLATFORM or self._has_release is None:
            return False
        return self._has_release(subject, version)

    def find(self, text: str) -> Iterator[NameMention]:
        """Yield each package name in `text`. Where names overlap, yield only the longest."""
        words = list(_WORD.finditer(re.sub(r"(?<=\w)/(?=[A-Za-z])", " ", text)))  # "CUDA/cuDNN"
        covered = 0
        for index, word in enumerate(words):
            if word.start() < covered:
                continue
            if mention := self._longest_name(text, words[index : index + 3]):
                covered = mention.end
                yield mention

    def _longest_name(self, text: str, words: list[re.Match[str]]) -> NameMention | None:
        start = words[0].start()
        for last in reversed(words):
            phrase = text[start : last.end()]
            # `python3.10` and `tf2` are a name and a version; `h5py` and `cv2` are names.
            unglued = _GLUED_VERSION.sub("", phrase) if len(phrase) < 60 else ""
            is_glued = text[last.end() : last.end() + 1] == "."
            for spelling in (unglued, phrase) if is_glued else (phrase, unglued):
                if subject := self.subject(spelling):
                    return NameMention(subject, start, start + len(spelling))
        return None

    def _learn(self, subject: str, spellings: Iterable[str]) -> None:
        self._subjects |= {_key(spelling): subject for spelling in spellings}


def _key(spelling: str) -> str:
    return spelling.lower().replace("_", "-").replace(" ", "-").replace(".", "-")


def is_framework(name: str) -> bool:
    return name in catalogue() and not catalogue()[name].support


def is_package_name(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9](?:[a-z0-9-]{0,98}[a-z0-9])?", name))


def tied_to(names: Iterable[str]) -> set[str]:
    """Return the packages whose versions must change when those of `names` do."""
    tied: set[str] = set()
    for name in catalogue().keys() & names:
        tied.update(catalogue()[name].moves)
    return tied


def distribution_of(module: str) -> str:
    """Return the distribution that provides a module: `scikit-learn` for `sklearn.svm`."""
    for package in catalogue().values():
        if any(f"{module}.".startswith(f"{known}.") for known in package.modules):
            return package.name
        if module.lower() in package.aliases and not module.islower():  # "PyTorch", in a message
            return package.name
    return canonicalize_name(module.partition(".")[0])


# Versions


def versions_in(text: str) -> Iterator[VersionMention]:
    """Yield every number in `text` that has the form of a version."""
    text = re.sub(r"(?<=\.\d),(?=\d{1,2}\.\d)|(?<=\.\d\d),(?=\d{1,2}\.\d)", " ", text)  # 11.2,8.1
    for match in _VERSION.finditer(text):
        release = match["release"] or match["commas"].replace(",", ".")
        commits = int(match["commits"].split("-")[1]) if match["commits"] else None
        version = release + match["suffix"].lower()
        yield VersionMention(version, *match.span(), match["local"], bool(match["series"]), commits)


def claim_from(subject: str, text: str, line: ReportLine, source: VersionSource) -> Iterator[Claim]:
    """If `text` starts with a version number, yield a record of it as the version of `subject`."""
    typed = next(versions_in(text[:120]), None)
    if typed and text[: typed.start].lower() in ("", "v"):
        yield Claim(subject, typed.version, line, source, local=typed.local)


def named_versions(text: str, vocabulary: Vocabulary) -> Iterator[tuple[str, VersionMention]]:
    """Yield each name and version in phrases like "Keras 3.4.1" or "version 2.1 of torch"."""
    versions = {typed.start: typed for typed in versions_in(text) if not is_quantity(text, typed)}
    if not versions:
        return
    by_end = {typed.end: typed for typed in versions.values()}
    for mention in vocabulary.find(text):
        typed = _after(text, mention, versions) or _before(text, mention, by_end)
        if typed and is_plausible(mention.subject, typed.version):
            yield mention.subject, typed


def _after(
    text: str, mention: NameMention, versions: dict[int, VersionMention]
) -> VersionMention | None:
    link = _LINK.match(text, mention.end)
    typed = versions.get(link.end()) if link else None
    if not link or not typed or typed.commits_after_tag:
        return None
    if typed.is_dotted:
        return typed
    # "Keras 3" and "CUDA 11" are versions; `cuda:0` and "numpy is 5 ..." are not.
    is_major = link[0].lower() in ("", " ", " v") or mention.subject in PLATFORM
    is_major = is_major and text[mention.start : typed.end].lower() not in ("python3", "py3")
    return typed if is_major and typed.version != "0" else None


def _before(
    text: str, mention: NameMention, by_end: dict[int, VersionMention]
) -> VersionMention | None:
    start = max(0, mention.start - 20)
    link = re.search(r"(?: version| release)? of $", text[start : mention.start])
    typed = by_end.get(start + link.start()) if link else None
    return typed if typed and typed.is_dotted else None


def is_bound(text: str, typed: VersionMention) -> bool:
    """Return whether the version follows a comparison operator in the text, as in `>=2.16`."""
    return bool(re.search(r"[<>]=? ?v?$", text[: typed.start][-4:]))


def is_quantity(text: str, typed: VersionMention) -> bool:
    return bool(_UNIT.match(text, typed.end))


def is_plausible(subject: str, version: str) -> bool:
    """Return False for a version that cannot exist, such as Python 1.2 or CUDA 470."""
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


def numbers(version: str) -> tuple[int, ...]:
    """Return a version's numbers: (2, 16, 1) for `2.16.1rc0`."""
    return tuple(map(int, re.split(r"[^\d.]", version)[0].strip(".").split(".")))


def series(version: str) -> str:
    """Return a version's major and minor numbers: `2.16` for `2.16.1`."""
    return ".".join(map(str, numbers(version)[:2]))


def covers(loose: str, precise: str) -> bool:
    """Return whether version `loose` equals or includes `precise`, as `2.9` includes `2.9.1`."""
    if not loose.replace(".", "").isdigit():
        return Version(loose) == Version(precise)
    return numbers(precise)[: len(numbers(loose))] == numbers(loose)
