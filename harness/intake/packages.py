"""The packages that a report names, and what it claims about their versions."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from enum import Enum, IntEnum
from functools import cache
from importlib.resources import files

from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.intake.blocks import Layout
from harness.intake.markdown import Line

# The names by which reports speak of packages.


PYTHON, CUDA, CUDNN, DRIVER = "python", "cuda", "cudnn", "driver"
PLATFORM = (PYTHON, CUDA, CUDNN, DRIVER)
"""What has a version in a report and is not a package."""

_PLATFORM_SPELLINGS = {
    PYTHON: ("python", "cpython", "py"),
    CUDA: ("cuda", "cudatoolkit", "cuda toolkit", "cuda runtime", "nvcc"),
    CUDNN: ("cudnn", "libcudnn"),
    DRIVER: ("driver", "nvidia driver", "gpu driver", "cuda driver"),
}
_WORD = re.compile(r"(?<![\w./\\-])[A-Za-z]\w*+(?:-[A-Za-z]\w*+)*+")
_GLUED_VERSION = re.compile(r"[_-]?v?\d+$")


@dataclass(frozen=True)
class Package:
    name: str
    aliases: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    builds: tuple[str, ...] = ()
    moves: tuple[str, ...] = ()
    support: bool = False


@dataclass(frozen=True)
class Naming:
    """A name in a text."""

    subject: str
    start: int
    end: int


@cache
def catalogue() -> dict[str, Package]:
    """The well-known packages, by their own names and those of their builds."""
    table = tomllib.loads(files(__package__).joinpath("packages.toml").read_text("utf-8"))
    known: dict[str, Package] = {}
    for name, entry in table.items():
        support = entry.pop("support", False)
        package = Package(name, support=support, **{key: tuple(entry[key]) for key in entry})
        known |= dict.fromkeys((name, *package.builds), package)
    return known


def family(name: str) -> str:
    """`tensorflow` for `tensorflow-gpu`."""
    return catalogue()[name].name if name in catalogue() else name


def is_framework(name: str) -> bool:
    return name in catalogue() and not catalogue()[name].support


def is_package_name(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9](?:[a-z0-9-]{0,98}[a-z0-9])?", name))


def moved_by(names: Iterable[str]) -> set[str]:
    """The packages whose versions are tied to those of `names`."""
    return {moved for name in names if name in catalogue() for moved in catalogue()[name].moves}


def distribution_of(module: str) -> str:
    for package in catalogue().values():
        if any(f"{module}.".startswith(f"{known}.") for known in package.modules):
            return package.name
    return canonicalize_name(module.partition(".")[0])


class Vocabulary:
    """The well-known names, and those of the packages that one report uses."""

    def __init__(self, packages: Iterable[str] = ()) -> None:
        self._subjects = {name: name for name in (*packages, *catalogue())}
        for package in catalogue().values():
            self._learn(package.name, (*package.aliases, *package.modules))
        for name in catalogue():
            self._subjects.setdefault(name.replace("tensorflow", "tf"), name)
        for subject, spellings in _PLATFORM_SPELLINGS.items():
            self._learn(subject, spellings)

    def subject(self, spelling: str) -> str | None:
        return self._subjects.get(_key(spelling))

    def find(self, text: str) -> Iterator[Naming]:
        """Each name in `text`, the longest reading first: "TensorFlow Model Optimization"."""
        words = list(_WORD.finditer(re.sub(r"(?<=\w)/(?=[A-Za-z])", " ", text)))
        covered = 0
        for index, word in enumerate(words):
            if word.start() >= covered and (naming := self._at(text, words[index : index + 3])):
                covered = naming.end
                yield naming

    def _at(self, text: str, words: list[re.Match[str]]) -> Naming | None:
        start = words[0].start()
        for last in reversed(words):
            phrase = text[start : last.end()]
            # `python3.10` and `tf2` are a name and a version; `h5py` and `cv2` are names.
            unglued = _GLUED_VERSION.sub("", phrase) if len(phrase) < 60 else ""
            is_glued = text[last.end() : last.end() + 1] == "."
            for spelling in (unglued, phrase) if is_glued else (phrase, unglued):
                if subject := self.subject(spelling):
                    return Naming(subject, start, start + len(spelling))
        return None

    def _learn(self, subject: str, spellings: Iterable[str]) -> None:
        self._subjects |= {_key(spelling): subject for spelling in spellings}


def _key(spelling: str) -> str:
    return spelling.lower().replace("_", "-").replace(" ", "-").replace(".", "-")


# Versions as people type them, and what a report says of each.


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


class ReportedStatus(Enum):
    USED = "used"
    BAD = "bad"
    GOOD = "good"


class VersionSource(IntEnum):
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
    evidence: VersionSource
    stance: ReportedStatus = ReportedStatus.USED
    local: str | None = None


def versions_in(text: str) -> Iterator[Typed]:
    text = re.sub(r"(?<=\.\d),(?=\d{1,2}\.\d)|(?<=\.\d\d),(?=\d{1,2}\.\d)", " ", text)  # 11.2,8.1
    for match in _VERSION.finditer(text):
        release = match["release"] or match["commas"].replace(",", ".")
        commits = int(match["commits"].split("-")[1]) if match["commits"] else None
        version = release + match["suffix"].lower()
        yield Typed(version, *match.span(), match["local"], bool(match["series"]), commits)


def claim_from(subject: str, text: str, line: Line, evidence: VersionSource) -> Iterator[Claim]:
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


# Versions that stand beside a name: "Keras 3.4.1", "python3.10", "version 2.1 of torch".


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


# Which of a report's packages it is about.


_MAX_LINES = 200
_INSTALLED_MODULE = re.compile(r"-packages[/\\](\w+)")
_FORM_LABEL = re.compile(r"version\b[^:]{0,60}:|installed from|have you|have I\b", re.IGNORECASE)


@dataclass(frozen=True)
class PackageRanking:
    """Where each family of packages is named."""

    title: Sequence[str]
    spoken: Sequence[str]
    imported: Sequence[str]
    traced: Set[str]

    @classmethod
    def of(
        cls, layout: Layout, prose: Sequence[Line], imported: Sequence[str], vocabulary: Vocabulary
    ) -> "PackageRanking":
        def names(lines: Sequence[Line]) -> list[str]:
            return [family(x.subject) for line in lines for x in vocabulary.find(line.text)]

        first_post = [line for line in layout.outside_code if line.text and not line.post]
        sentences = [x for x in prose if x.text and not x.post and not _FORM_LABEL.search(x.text)]
        modules = {name for line in first_post for name in _INSTALLED_MODULE.findall(line.text)}
        traced = {family(subject) for name in modules if (subject := vocabulary.subject(name))}
        return cls(names(sentences[:1]), names(sentences[:_MAX_LINES]), imported, traced)

    @property
    def discussed(self) -> Set[str]:
        return {*self.spoken, *self.imported, *filter(is_framework, self.traced)}

    def rank(self, claims: Sequence[Claim]) -> list[str]:
        """The suspects, the likeliest first. Other things equal, the first to have a version."""
        in_order = sorted(claims, key=lambda claim: claim.line.number)
        versioned = dict.fromkeys(
            family(x.subject) for x in in_order if x.stance is not ReportedStatus.GOOD
        )
        judged = {
            family(x.subject)
            for x in claims
            if x.stance is not ReportedStatus.USED and not x.line.post
        }
        names = dict.fromkeys(
            [*versioned, *sorted(judged), *self.imported, *filter(is_framework, self.spoken)]
        )
        discussed = self.discussed
        return sorted(
            (name for name in names if name not in PLATFORM),
            key=lambda name: (
                name not in versioned
                or not (name in judged or name in discussed or is_framework(name)),
                name not in self.title,
                name not in judged,
                name not in discussed,
                not is_framework(name),
                name not in self.imported,
            ),
        )
