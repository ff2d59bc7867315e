"""Tables of keys. One table drives both the reader and the JSON Schema, so they cannot differ."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from harness.matrix.nodes import Entry, Node, Scalar, entries_of
from harness.matrix.problems import Problems, listed, suggestion
from harness.matrix.shapes import Shape, optional


@dataclass(frozen=True)
class Key:
    read: Callable[[Node], Any]
    shape: Shape
    help: str


@dataclass(frozen=True)
class Section:
    """A mapping with fixed keys."""

    title: str
    example: str
    keys: Mapping[str, Key]
    hints: Mapping[str, str] | None = None
    """Remedies for wrong keys that are not misspellings."""

    def known_entries(self, node: Node, problems: Problems) -> Iterator[Entry]:
        with problems.noting():
            for key, value in entries_of(node, self.example):
                if key.text in self.keys:
                    yield key, value
                else:
                    problems.add(
                        key.refusal(f"{key} is not a key of {self.title}.", self._fix(key))
                    )

    def values(self, node: Node, problems: Problems) -> dict[str, Any]:
        """The values that could be read. A key with nothing after it counts as left out."""
        values = {}
        for key, value in self.known_entries(node, problems):
            if not value.is_null:
                with problems.noting():
                    values[key.text] = self.keys[key.text].read(value)
        return values

    def read(self, node: Node, required: tuple[str, ...] = ()) -> dict[str, Any]:
        problems = Problems()
        values = self.values(node, problems)
        problems.raise_any()
        if missing := [f"`{key}`" for key in required if key not in values]:
            cause = f"{self.title.capitalize()} needs {listed(missing)}."
            raise node.refusal(cause, f"Write it like `{self.example}`.")
        return values

    def shape(self, required: tuple[str, ...] = ()) -> Shape:
        properties = {
            name: {
                "description": key.help,
                **(key.shape if name in required else optional(key.shape)),
            }
            for name, key in self.keys.items()
        }
        shape = {"type": "object", "properties": properties, "additionalProperties": False}
        return {**shape, "required": list(required)} if required else shape

    def _fix(self, key: Scalar) -> str:
        if self.hints and key.text.lower() in self.hints:
            return self.hints[key.text.lower()]
        if key.text.partition(":")[0] in self.keys:
            return "Put a space after the colon."
        return suggestion(key.text, self.keys, most=len(self.keys))
