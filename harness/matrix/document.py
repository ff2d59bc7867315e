"""From YAML events to nodes: aliases and merge keys are resolved, within the limits."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ruamel.yaml import events as yaml

from harness.errors import BadFile, Location
from harness.matrix import limits
from harness.matrix.nodes import Entry, Mapping, Node, Scalar, Sequence, entries_of, items_of
from harness.matrix.problems import Abandoned, Budget, Problems, quoted
from harness.matrix.source import UNDECODABLE, tidy
from harness.matrix.syntax import QUOTE_IT, events

_HARMLESS_TAGS = {
    f"tag:yaml.org,2002:{name}"
    for name in ("str", "int", "float", "bool", "null", "timestamp", "seq", "map", "merge")
}


def parse_document(text: str, path: Path, problems: Problems) -> Node:
    """Problems that leave the tree readable are noted. Any other is raised."""
    composer = _Composer(tidy(text), path, problems)
    documents = [document for document in composer.documents() if not document.is_null]
    if not documents:
        remedy = "Run `harness init` in an empty folder to see an example."
        raise BadFile.at(Location(str(path), 1), "The file is empty.", remedy)
    if len(documents) > 1:
        raise documents[1].refusal("A second YAML document starts here.", "Remove the `---` above.")
    return documents[0]


class _Composer:
    def __init__(self, text: str, path: Path, problems: Problems) -> None:
        self._file = str(path)
        self._folder = path.parent
        self._events = events(text, self._file)
        self._problems = problems
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._values = Budget(limits.VALUES, "values, with its aliases written out")
        self._text = Budget(limits.EXPANDED_CHARACTERS, "characters, with its aliases written out")

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, depth=0)

    def _node(self, event: yaml.NodeEvent, depth: int) -> Node:
        where = Location(self._file, event.start_mark.line + 1)
        if depth > limits.NESTING:
            cause = f"Values are nested more than {limits.NESTING} deep."
            raise Abandoned.at(where, cause, "A matrix needs at most 8 levels: check the brackets.")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor, where)
        values, text = self._values.spent, self._text.spent
        self._values.spend(1, where)
        self._text.spend(len(getattr(event, "value", "")), where)
        node = self._content(event, where, depth)
        tag = getattr(event, "tag", None)
        if tag and tag not in _HARMLESS_TAGS:
            self._problems.add(node.refusal(f"YAML reads {quoted(tag)} as a tag.", QUOTE_IT))
        if event.anchor:
            self._anchors[event.anchor] = node, self._values.spent - values, self._text.spent - text
        return node

    def _content(self, event: yaml.NodeEvent, where: Location, depth: int) -> Node:
        if isinstance(event, yaml.ScalarEvent):
            # JSON spells an emoji as two escapes, which the parser leaves as two halves.
            text = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            return self._checked(Scalar(where, self._folder, text, plain=not event.style))
        children = []
        while isinstance(child := next(self._events), yaml.NodeEvent):
            children.append(self._node(child, depth + 1))
        if isinstance(event, yaml.SequenceStartEvent):
            return Sequence(where, self._folder, tuple(children))
        return Mapping(where, self._folder, self._entries(children))

    def _alias(self, anchor: str, where: Location) -> Node:
        if anchor not in self._anchors:
            cause = f"YAML reads {quoted('*' + anchor)} as an alias, with no such anchor above it."
            raise BadFile.at(where, cause, f"Define the anchor first. Is it a glob? {QUOTE_IT}")
        node, values, text = self._anchors[anchor]
        self._values.spend(values, where)
        self._text.spend(text, where)
        return node

    def _checked(self, scalar: Scalar) -> Scalar:
        if UNDECODABLE in scalar.text:
            self._problems.add(scalar.refusal(f"{scalar} is not UTF-8.", "Save the file as UTF-8."))
        elif scalar.plain and scalar.text.startswith(("\u201c", "\u2018", "\u201e")):
            cause = f"{scalar} is in typographic quotes, which YAML takes as part of the value."
            self._problems.add(scalar.refusal(cause, "Use straight quotes."))
        return scalar

    def _entries(self, children: list[Node]) -> tuple[Entry, ...]:
        """A mapping's own keys beat merged ones, and an earlier merge beats a later one."""
        entries: dict[str, Entry] = {}
        own: dict[str, Scalar] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Scalar):
                self._problems.add(key.refusal(f"Expected a key, but found {key}.", QUOTE_IT))
            elif key.plain and key.text == "<<":
                for entry in self._merged(value):
                    entries.setdefault(entry[0].text, entry)
            elif key.text in own:
                cause = f"{key} is given twice: here and on line {own[key.text].where.line}."
                self._problems.add(key.refusal(cause, "Keep one, or join the two."))
            else:
                own[key.text] = key
                # The parser puts an empty value on the line of whatever comes next.
                entries[key.text] = key, replace(value, where=key.where) if value.is_null else value
        return tuple(entries.values())

    def _merged(self, value: Node) -> Iterator[Entry]:
        for source in items_of(value):
            with self._problems.noting():
                yield from entries_of(source, "<<: *anchor")
