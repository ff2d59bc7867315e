"""Reading an environment's packages, from the matrix and from requirements files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging import requirements as pep508
from packaging.utils import canonicalize_name

from harness.errors import BadFile, Location
from harness.matrix.model import Requirement
from harness.matrix.values import canonical, existing_file, unreadable
from harness.matrix.yaml import (
    NESTING,
    Budget,
    Node,
    YamlScalar,
    quoted,
    read_each,
    read_source,
    word_of,
    words_of,
)

REQUIREMENTS_BYTES = 4 << 20
REQUIREMENTS_LINES = 20_000  # Over all the files of a matrix.
MERGED_REQUIREMENTS = 1_000_000
_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_LOOKS_LIKE_A_VERSION = re.compile(r"v?[0-9]+(\.[0-9x]+)*((a|b|rc)[0-9]+)?")
_URL_OR_PATH = re.compile(r"[^;]*(://|@|\.(whl|zip|tar\.gz)\s*(;|$))|[./~]|[A-Za-z]:\\")
_NAME_A_RELEASE = (
    "Name a release, like `numpy==1.26.4`. In the matrix, `project` installs a folder "
    "and `indexes` adds an index."
)
_COMMENT = re.compile(r"(?<!\S)#.*")
_OPTION = re.compile(r"(--[\w-]*|-.?)[ =]*(.*)")
_HASH = re.compile(r" --hash[ =]+\w+:[0-9A-Fa-f]+")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--no-index")
# The lock has its own hashes, and takes wheels where there are any.
_IGNORED_OPTIONS = ("--require-hashes", "--prefer-binary")
# Debian's pip lists this in `pip freeze`, though no index has it.
_DEBIAN_FREEZE_BUG = "pkg-resources==0.0.0"


def requirement(node: Node) -> Requirement:
    """Read a requirement string as pip does: `numpy==1.26` is exactly 1.26.0."""
    text = word_of(node, "a requirement")
    if _URL_OR_PATH.match(text):
        raise node.error(f"{node} is a URL or a path, which cannot be locked.", _NAME_A_RELEASE)
    try:
        parsed = pep508.Requirement(text)
        specifier = canonical(parsed.specifier)
    except (ValueError, RecursionError, SyntaxError):
        raise node.error(f"{node} is not a requirement.", _requirement_remedy(text)) from None
    name = package_name(node.with_text(parsed.name))
    extras = tuple(sorted({canonicalize_name(extra) for extra in parsed.extras}))
    return Requirement(name, specifier, extras, str(parsed.marker or ""), node.where)


def _requirement_remedy(text: str) -> str:
    if text.startswith(tuple("<>=!~")):
        return 'In brackets a comma starts a new item: use quotes, as in "numpy>=1.24,<2".'
    if slip := re.fullmatch(rf"({_NAME})(?: *[=:] *| +)v?([0-9][\w.]*)", text):
        return f"Did you mean `{slip[1]}=={slip[2]}`?"
    return "Write it like `numpy==1.26.4`, `keras>=3,<4` or `jax[cpu]`, one package at a time."


def split_version(item: YamlScalar) -> tuple[YamlScalar, YamlScalar] | None:
    """Split `numpy=1.26`, `numpy 1.26` or `numpy:1.26`, which pip refuses. Otherwise None."""
    halves = re.fullmatch(
        rf"({_NAME}(?:\[[^\]]*\])?)(?: *[=:] *| +|==(?=latest|FILL))([\w*][^;]*)", item.text.strip()
    )
    return (item.with_text(halves[1]), item.with_text(halves[2])) if halves else None


def package_names(node: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(read_each(package_name, words_of(node, "a package name"))))


def package_name(node: Node) -> str:
    name = word_of(node, "a package name")
    if _LOOKS_LIKE_A_VERSION.fullmatch(name):
        remedy = "Put several versions of a package in brackets: `numpy: [1.26, 2.0]`."
        raise node.error(f"{node} is a version, where a package name belongs.", remedy)
    if not re.fullmatch(_NAME, name):
        remedy = "Names hold letters, digits, `.`, `_` and `-`."
        raise node.error(f"{node} is not a package name.", remedy)
    return canonicalize_name(name)


# Requirements files.


@dataclass(frozen=True)
class RequirementsFiles:
    """What some requirements files ask for, with all that they include."""

    requirements: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()


class RequirementsReader:
    """Parses each file once, however many environments name it."""

    def __init__(self) -> None:
        self._files: dict[Path, RequirementsFiles] = {}
        self._including: list[Path] = []
        self._lines = Budget(REQUIREMENTS_LINES, "lines of requirements")
        self._merged = Budget(MERGED_REQUIREMENTS, "requirements, with each -r and -c written out")

    def read(self, paths: Sequence[Node]) -> RequirementsFiles:
        if not paths:
            return RequirementsFiles()
        return self._merge(read_each(self._include, paths), paths[0])

    def _include(self, node: Node) -> RequirementsFiles:
        path = existing_file(node)
        if path in self._including or len(self._including) > NESTING:
            cause = f"{node} includes itself, or files nest more than {NESTING} deep."
            raise node.error(cause, "Remove this line.")
        if path not in self._files:
            self._including.append(path)
            try:
                self._files[path] = self._parse(path, node)
            except BadFile:
                self._files[path] = RequirementsFiles()  # Reported once is enough.
                raise
            finally:
                self._including.pop()
        return self._files[path]

    def _parse(self, path: Path, node: Node) -> RequirementsFiles:
        try:
            text = read_source(path, REQUIREMENTS_BYTES)
        except OSError as error:
            raise unreadable(node, error) from error
        return self._merge(read_each(self._line, _logical_lines(text, path)), node)

    def _line(self, line: YamlScalar) -> RequirementsFiles:
        self._lines.spend(1, line.where)
        option = _OPTION.fullmatch(line.text)
        if not option:
            wanted = requirement(line.with_text(_HASH.sub("", line.text)))
            return RequirementsFiles(() if str(wanted) == _DEBIAN_FREEZE_BUG else (wanted,))
        name, argument = option[1], line.with_text(option[2].strip("'\""))
        if name in ("-r", "--requirement"):
            return self._include(argument)
        if name in ("-c", "--constraint"):
            included = self._include(argument)
            return RequirementsFiles((), included.requirements + included.constraints)
        if name in _IGNORED_OPTIONS:
            return RequirementsFiles()
        cause = f"The option {quoted(name)} is not supported in a requirements file."
        raise line.error(cause, _option_remedy(name))

    def _merge(self, parts: Sequence[RequirementsFiles], node: Node) -> RequirementsFiles:
        if len(parts) == 1:
            return parts[0]
        self._merged.spend(sum(len(p.requirements) + len(p.constraints) for p in parts), node.where)
        return RequirementsFiles(
            tuple(dict.fromkeys(wanted for part in parts for wanted in part.requirements)),
            tuple(dict.fromkeys(bound for part in parts for bound in part.constraints)),
        )


def _logical_lines(text: str, path: Path) -> Iterator[YamlScalar]:
    """Yield each line without its comment, and with its continuations joined."""
    words: list[str] = []
    start = 0
    # The extra empty line ends a continuation that the file leaves open.
    for number, line in enumerate([*_COMMENT.sub("", text).split("\n"), ""], 1):
        line = line.rstrip()
        if not words:
            start = number
        words += line.removesuffix("\\").split()
        if words and not line.endswith("\\"):
            yield YamlScalar(Location(str(path), start), path.parent, " ".join(words))
            words = []


def _option_remedy(option: str) -> str:
    if option in ("-e", "--editable"):
        return f"Remove the line. {_NAME_A_RELEASE}"
    if option in _INDEX_OPTIONS:
        return "Remove the line, and name the index and its packages under `indexes` in the matrix."
    if option == "--pre":
        return "Remove the line, and name the pre-release itself, like `keras==3.0.0rc1`."
    if option == "--hash":
        return "End the line above with a backslash."
    return "Remove the line. Only `-r`, `-c` and `--hash` are read."
