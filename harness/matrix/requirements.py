"""Requirements files, as pip writes them and as people type them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.errors import Location
from harness.matrix import limits
from harness.matrix.model import Requirement
from harness.matrix.nodes import Node, Scalar
from harness.matrix.packages import NAME_A_RELEASE, requirement
from harness.matrix.paths import existing_file, unreadable
from harness.matrix.problems import Budget, each, quoted
from harness.matrix.source import read_source

_OPTION = re.compile(r"(--[\w-]*|-.?)[ =]*(.*)")
_HASH = re.compile(r" --hash[ =]+\w+:[0-9A-Fa-f]+")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--no-index")
# The lock has its own hashes, and takes wheels where there are any.
_IDLE_OPTIONS = ("--require-hashes", "--prefer-binary")


@dataclass(frozen=True)
class RequirementsFiles:
    """What some requirements files ask for, with all that they include."""

    requirements: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()


def read_requirements(*paths: Node) -> RequirementsFiles:
    reader = _Reader()
    each(lambda path: reader.include(path, "requirements", ()), paths)
    return RequirementsFiles(**{kind: tuple(found) for kind, found in reader.found.items()})


class _Reader:
    def __init__(self) -> None:
        self.found: dict[str, dict[Requirement, None]] = {"requirements": {}, "constraints": {}}
        self._seen: set[tuple[Path, str]] = set()
        self._budget = Budget(limits.REQUIREMENTS, "lines of requirements")

    def include(self, node: Node, kind: str, parents: tuple[Path, ...]) -> None:
        path = existing_file(node)
        identity = path.resolve()
        if identity in parents or len(parents) > limits.NESTING:
            cause = f"{node} includes itself, or files nest more than {limits.NESTING} deep."
            raise node.refusal(cause, "Remove this line.")
        if (identity, kind) in self._seen:
            return
        self._seen.add((identity, kind))
        try:
            text = read_source(path, limits.REQUIREMENTS_BYTES)
        except OSError as error:
            raise unreadable(node, error) from error
        lines = list(_logical_lines(text, path))
        self._budget.spend(len(lines), node.where)
        each(lambda line: self._read(line, kind, (*parents, identity)), lines)

    def _read(self, line: Scalar, kind: str, parents: tuple[Path, ...]) -> None:
        option = _OPTION.fullmatch(line.text)
        if not option:
            wanted = requirement(line.holding(_HASH.sub("", line.text)))
            # Debian's pip lists this in `pip freeze`, though no index has it.
            if str(wanted) != "pkg-resources==0.0.0":
                self.found[kind][wanted] = None
        elif option[1] in ("-r", "--requirement"):
            self.include(line.holding(option[2].strip("'\"")), "requirements", parents)
        elif option[1] in ("-c", "--constraint"):
            self.include(line.holding(option[2].strip("'\"")), "constraints", parents)
        elif option[1] not in _IDLE_OPTIONS:
            cause = f"The option {quoted(option[1])} is not supported in a requirements file."
            raise line.refusal(cause, _option_remedy(option[1]))


def _logical_lines(text: str, path: Path) -> Iterator[Scalar]:
    """Without comments, with continuations joined, and each at the line where it starts."""
    words: list[str] = []
    start = 0
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].rstrip()
        start = start if words else number
        words += line.removesuffix("\\").split()
        if words and not line.endswith("\\"):
            yield Scalar(Location(str(path), start), path.parent, " ".join(words))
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
