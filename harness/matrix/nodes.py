"""A YAML document as a tree whose scalars are the text that was typed, each with its line."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.errors import BadFile, Location
from harness.matrix import limits
from harness.matrix.problems import each, quoted


@dataclass(frozen=True, eq=False)
class Node:
    where: Location
    folder: Path
    """What a path in this node is relative to."""

    def refusal(self, cause: str, remedy: str) -> BadFile:
        return BadFile.at(self.where, cause, remedy)

    @property
    def is_null(self) -> bool:
        return False

    def holding(self, text: str) -> "Scalar":
        """Other text at the same place, such as one word of this node."""
        return Scalar(self.where, self.folder, text)


@dataclass(frozen=True, eq=False)
class Scalar(Node):
    text: str
    plain: bool = False
    """Whether it was typed with no quotes."""

    @property
    def is_null(self) -> bool:
        return self.plain and self.text in ("", "~", "null", "Null", "NULL")

    def __str__(self) -> str:
        return quoted(self.text) if self.text else "nothing"


@dataclass(frozen=True, eq=False)
class Sequence(Node):
    items: tuple[Node, ...]

    def __str__(self) -> str:
        return "a list"


Entry = tuple[Scalar, Node]


@dataclass(frozen=True, eq=False)
class Mapping(Node):
    entries: tuple[Entry, ...]

    def __str__(self) -> str:
        return "a mapping"


def text_of(node: Node, what: str, limit: int = limits.VALUE_CHARACTERS) -> str:
    """One value exactly as typed. `what` completes "Expected ..."."""
    if not isinstance(node, Scalar):
        remedy = "Give one value, in quotes if it starts with a bracket or holds `: `."
        raise node.refusal(f"Expected {what}, but found {node}.", remedy)
    if len(node.text) > limit:
        raise node.refusal(f"{node} is longer than {limit:,} characters.", "Shorten it.")
    return node.text


def word_of(node: Node, what: str) -> str:
    """One value on one line, not empty, without the spaces around it."""
    word = text_of(node, what).strip()
    if not word:
        raise node.refusal(f"Expected {what}, but found nothing.", "Fill it in, or remove it.")
    if not word.isprintable():
        odd = next(character for character in word if not character.isprintable())
        cause = f"{node} holds a line break or an invisible character (U+{ord(odd):04X})."
        raise node.refusal(cause, "Type it again, on one line.")
    return word


def items_of(node: Node) -> tuple[Node, ...]:
    """A list's items. One value stands for a list of one, and nothing for an empty list."""
    if isinstance(node, Sequence):
        return node.items
    return () if node.is_null else (node,)


def words_of(node: Node, what: str) -> tuple[Scalar, ...]:
    """A list of names, which may also be typed as one line with commas or spaces."""
    return tuple(
        item.holding(word)
        for item in items_of(node)
        for word in text_of(item, what, limits.COMMAND_CHARACTERS).replace(",", " ").split()
    )


def entries_of(node: Node, example: str) -> tuple[Entry, ...]:
    if isinstance(node, Mapping):
        return node.entries
    if node.is_null:
        return ()
    hint = "with no dashes" if isinstance(node, Sequence) else "with a space after each colon"
    raise node.refusal(
        f"Expected keys and values, but found {node}.", f"Write it like `{example}`, {hint}."
    )


def listed_entries(node: Node, split: Callable[[Scalar], Entry]) -> tuple[Entry, ...]:
    """The entries of a mapping, or of a list of lines that `split` cuts into key and value."""

    def entries(item: Node) -> tuple[Entry, ...]:
        return (split(item),) if isinstance(item, Scalar) else entries_of(item, "name: value")

    return tuple(entry for found in each(entries, items_of(node)) for entry in found)
