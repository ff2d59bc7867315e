"""Reading an environment's packages, from the matrix and from requirements files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging import requirements as pep508
from packaging.utils import canonicalize_name

from harness.errors import BadFile, Location
from harness.matrix import yaml as limits
from harness.matrix.model import Requirement
from harness.matrix.values import canonical, existing_file, unreadable
from harness.matrix.yaml import (
    Budget,
    Node,
    YamlScalar,
    each,
    quoted,
    read_source,
    word_of,
    words_of,
)

# PyPI packages: names, extras and requirement strings.


_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_LOOKS_LIKE_A_VERSION = re.compile(r"v?[0-9]+(\.[0-9x]+)*((a|b|rc)[0-9]+)?")
_NOT_ON_AN_INDEX = re.compile(r"[^;]*(://|@|\.(whl|zip|tar\.gz)\s*(;|$))|[./~]|[A-Za-z]:\\")
NAME_A_RELEASE = (
    "Name a release, like `numpy==1.26.4`. In the matrix, `project` installs a folder "
    "and `indexes` adds an index."
)


def package_name(node: Node) -> str:
    name = word_of(node, "a package name")
    if _LOOKS_LIKE_A_VERSION.fullmatch(name):
        remedy = "Put several versions of a package in brackets: `numpy: [1.26, 2.0]`."
        raise node.refusal(f"{node} is a version, where a package name belongs.", remedy)
    if not re.fullmatch(_NAME, name):
        remedy = "Names hold letters, digits, `.`, `_` and `-`."
        raise node.refusal(f"{node} is not a package name.", remedy)
    return canonicalize_name(name)


def package_names(node: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each(package_name, words_of(node, "a package name"))))


def requirement(node: Node) -> Requirement:
    """A requirement string, read as pip reads it: `numpy==1.26` is exactly 1.26.0."""
    text = word_of(node, "a requirement")
    if _NOT_ON_AN_INDEX.match(text):
        raise node.refusal(f"{node} is a URL or a path, which cannot be locked.", NAME_A_RELEASE)
    try:
        parsed = pep508.Requirement(text)
        specifier = canonical(parsed.specifier)
    except (ValueError, RecursionError, SyntaxError):
        raise node.refusal(f"{node} is not a requirement.", _remedy(text)) from None
    name = package_name(node.holding(parsed.name))
    extras = tuple(sorted({canonicalize_name(extra) for extra in parsed.extras}))
    return Requirement(name, specifier, extras, str(parsed.marker or ""), node.where)


def split_version(item: YamlScalar) -> tuple[YamlScalar, YamlScalar] | None:
    """The two halves of `numpy=1.26`, `numpy 1.26` or `numpy:1.26`, which pip would refuse."""
    halves = re.fullmatch(
        rf"({_NAME}(?:\[[^\]]*\])?)(?: *[=:] *| +|==(?=latest|FILL))([\w*][^;]*)", item.text.strip()
    )
    return (item.holding(halves[1]), item.holding(halves[2])) if halves else None


def _remedy(text: str) -> str:
    if text.startswith(tuple("<>=!~")):
        return 'In brackets a comma starts a new item: use quotes, as in "numpy>=1.24,<2".'
    if slip := re.fullmatch(rf"({_NAME})(?: *[=:] *| +)v?([0-9][\w.]*)", text):
        return f"Did you mean `{slip[1]}=={slip[2]}`?"
    return "Write it like `numpy==1.26.4`, `keras>=3,<4` or `jax[cpu]`, one package at a time."


# Requirements files, as pip writes them and as people type them.


_OPTION = re.compile(r"(--[\w-]*|-.?)[ =]*(.*)")
_HASH = re.compile(r" --hash[ =]+\w+:[0-9A-Fa-f]+")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--no-index")
# The lock has its own hashes, and takes wheels where there are any.
_IDLE_OPTIONS = ("--require-hashes", "--prefer-binary")
# Debian's pip lists this in `pip freeze`, though no index has it.
_DEBIAN_PHANTOM = "pkg-resources==0.0.0"
_COMMENT = re.compile(r"(?<!\S)#.*")


@dataclass(frozen=True)
class RequirementsFiles:
    """What some requirements files ask for, with all that they include."""

    requirements: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()


class RequirementsReader:
    """Parses each file once, however many environments name it."""

    def __init__(self) -> None:
        self._files: dict[Path, RequirementsFiles] = {}
        self._open: list[Path] = []
        self._lines = Budget(limits.REQUIREMENTS, "lines of requirements")
        self._merged = Budget(limits.SETTINGS, "requirements, with each -r and -c written out")

    def read(self, paths: Sequence[Node]) -> RequirementsFiles:
        return self._merge(each(self._include, paths), paths[0]) if paths else RequirementsFiles()

    def _include(self, node: Node) -> RequirementsFiles:
        path = existing_file(node)
        if path in self._open or len(self._open) > limits.NESTING:
            cause = f"{node} includes itself, or files nest more than {limits.NESTING} deep."
            raise node.refusal(cause, "Remove this line.")
        if path not in self._files:
            self._open.append(path)
            try:
                self._files[path] = self._parse(path, node)
            except BadFile:
                self._files[path] = RequirementsFiles()  # Reported once is enough.
                raise
            finally:
                self._open.pop()
        return self._files[path]

    def _parse(self, path: Path, node: Node) -> RequirementsFiles:
        try:
            text = read_source(path, limits.REQUIREMENTS_BYTES)
        except OSError as error:
            raise unreadable(node, error) from error
        return self._merge(each(self._line, _logical_lines(text, path)), node)

    def _line(self, line: YamlScalar) -> RequirementsFiles:
        self._lines.spend(1, line.where)
        option = _OPTION.fullmatch(line.text)
        if not option:
            wanted = requirement(line.holding(_HASH.sub("", line.text)))
            return RequirementsFiles(() if str(wanted) == _DEBIAN_PHANTOM else (wanted,))
        name, argument = option[1], line.holding(option[2].strip("'\""))
        if name in ("-r", "--requirement"):
            return self._include(argument)
        if name in ("-c", "--constraint"):
            included = self._include(argument)
            return RequirementsFiles((), included.requirements + included.constraints)
        if name in _IDLE_OPTIONS:
            return RequirementsFiles()
        cause = f"The option {quoted(name)} is not supported in a requirements file."
        raise line.refusal(cause, _option_remedy(name))

    def _merge(self, parts: Sequence[RequirementsFiles], node: Node) -> RequirementsFiles:
        if len(parts) == 1:
            return parts[0]
        self._merged.spend(sum(len(p.requirements) + len(p.constraints) for p in parts), node.where)
        return RequirementsFiles(
            tuple(dict.fromkeys(wanted for part in parts for wanted in part.requirements)),
            tuple(dict.fromkeys(bound for part in parts for bound in part.constraints)),
        )


def _logical_lines(text: str, path: Path) -> Iterator[YamlScalar]:
    """Without comments, with continuations joined, and each at the line where it starts."""
    words: list[str] = []
    start = 0
    for number, line in enumerate([*_COMMENT.sub("", text).split("\n"), ""], 1):
        if not (line := line.rstrip()) and not words:
            continue
        start = start if words else number
        words += line.removesuffix("\\").split()
        if words and not line.endswith("\\"):
            yield YamlScalar(Location(str(path), start), path.parent, " ".join(words))
            words = []


def _option_remedy(option: str) -> str:
    if option in ("-e", "--editable"):
        return f"Remove the line. {NAME_A_RELEASE}"
    if option in _INDEX_OPTIONS:
        return "Remove the line, and name the index and its packages under `indexes` in the matrix."
    if option == "--pre":
        return "Remove the line, and name the pre-release itself, like `keras==3.0.0rc1`."
    if option == "--hash":
        return "End the line above with a backslash."
    return "Remove the line. Only `-r`, `-c` and `--hash` are read."
