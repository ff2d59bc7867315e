"""What `defaults`, a group or a variant sets: one choice for each key, or an axis of several."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from harness.matrix import system, versions
from harness.matrix.model import GAP
from harness.matrix.names import is_name, read_name
from harness.matrix.nodes import Entry, Node, Scalar, Sequence, entries_of, listed_entries
from harness.matrix.packages import requirement, split_version
from harness.matrix.problems import each
from harness.matrix.variables import split_assignment, variable_name, variable_value

Slot = tuple[str, str]
"""A key, and for a key that holds a mapping, the entry. A later layer replaces slot by slot."""


@dataclass(frozen=True)
class Choice:
    node: Node
    value: Any
    label: str = ""
    """What it adds to an environment's name, on an axis."""
    gap: str | None = None


@dataclass(frozen=True)
class Setting:
    entry: str
    choices: tuple[Choice, ...]
    is_axis: bool = False


SettingsReader = Callable[[Node], tuple[Setting, ...]]


def single(read: Callable[[Node], object]) -> SettingsReader:
    """A key with one value. With nothing after it, it undoes what an outer layer set."""
    return lambda node: (Setting("", (Choice(node, None if node.is_null else read(node)),)),)


def axis(read: Callable[[Node], object], what: str) -> SettingsReader:
    def choose(node: Node) -> Choice:
        if _is_gap(node):
            return _gap(node, what)
        value = None if node.is_null else read(node)
        return Choice(node, value, str(value or "auto"))

    return lambda node: (_setting("", node, choose),)


def packages(node: Node) -> tuple[Setting, ...]:
    return each(_package, listed_entries(node, _split_requirement))


def conda(node: Node) -> tuple[Setting, ...]:
    return each(_conda_package, listed_entries(node, _split_match_spec))


def env(node: Node) -> tuple[Setting, ...]:
    return each(_variable, listed_entries(node, split_assignment))


def indexes(node: Node) -> tuple[Setting, ...]:
    return each(_index, entries_of(node, f"name: {system.INDEX.example}"))


def _setting(entry: str, node: Node, choose: Callable[[Node], Choice]) -> Setting:
    if not isinstance(node, Sequence):
        return Setting(entry, (choose(node),))
    if not node.items:
        raise node.refusal("An empty list gives no environment.", "Add a value, or remove the key.")
    return Setting(entry, each(lambda item: _nameable(choose(item)), node.items), is_axis=True)


def _nameable(choice: Choice) -> Choice:
    if not is_name(f"x-{choice.label}"):
        raise choice.node.refusal(
            f"A value in a list becomes part of a name, and {choice.node} makes no good name.",
            "Name each value under `variants`, like `variants: {old: {...}, new: {...}}`.",
        )
    return choice


def _is_gap(node: Node) -> bool:
    return isinstance(node, Scalar) and node.text.strip().upper() == GAP


def _gap(node: Node, what: str) -> Choice:
    return Choice(node, None, GAP.lower(), f"{node.where}: {what} is still {GAP}.")


def _split_requirement(item: Scalar) -> Entry:
    return split_version(item) or (item, replace(item, text="", plain=True))


def _package(entry: Entry) -> Setting:
    key, value = _split_requirement(entry[0]) if entry[1].is_null else entry
    package = requirement(key)
    if package.specifier and not value.is_null:
        raise key.refusal(f"{key} has a version already.", f"Write `{package.name}: VERSION`.")

    def choose(node: Node) -> Choice:
        if _is_gap(node):
            gap = _gap(node, f"the version of {package.name}")
            return replace(gap, value=replace(package, where=node.where))
        specifier = package.specifier or versions.specifier(node)
        wanted = replace(package, specifier=specifier, where=node.where)
        return Choice(node, wanted, versions.label(specifier))

    return _setting("; ".join(filter(None, (package.name, package.marker))), value, choose)


def _split_match_spec(item: Scalar) -> Entry:
    name = re.split(r"[ =<>!~]", item.text.strip(), maxsplit=1)[0]
    return item.holding(name), item.holding(item.text.strip().removeprefix(name) or "*")


def _conda_package(entry: Entry) -> Setting:
    key, value = _split_match_spec(entry[0]) if entry[1].is_null else entry
    name = system.conda_name(key)

    def choose(node: Node) -> Choice:
        if _is_gap(node):
            return _gap(node, f"the version of {name}")
        version = system.conda_version(node)
        return Choice(node, name + version, versions.label(version.lstrip("=")))

    return _setting(name, value, choose)


def _variable(entry: Entry) -> Setting:
    def choose(node: Node) -> Choice:
        value = variable_value(node)
        return Choice(node, value, value.lower())

    return _setting(variable_name(entry[0]), entry[1], choose)


def _index(entry: Entry) -> Setting:
    name, node = read_name(entry[0]), entry[1]
    return Setting(name, (Choice(node, system.index(name, node)),))
