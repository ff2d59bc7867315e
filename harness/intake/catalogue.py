"""The names by which reports speak of packages."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from packaging.utils import canonicalize_name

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
