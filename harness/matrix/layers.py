"""One layer of environment keys: `defaults`, a group or a variant."""

from dataclasses import dataclass, field

from harness.matrix.environment_keys import GROUP, VARIANT
from harness.matrix.keys import Section
from harness.matrix.names import read_name
from harness.matrix.nodes import Mapping, Node, Scalar, Sequence, entries_of
from harness.matrix.problems import Problems
from harness.matrix.requirements import RequirementsReader
from harness.matrix.settings import Choice, Setting, Slot

_LISTS_THAT_ARE_NO_AXIS = ("requirements", "project", "omit", "apt", "indexes")


@dataclass
class Layer:
    settings: dict[Slot, Setting] = field(default_factory=dict)
    """In file order, which is the order of the axes."""
    variants: dict[str, tuple[Scalar, "Layer"]] = field(default_factory=dict)
    variants_after: int = 0
    """How many of the settings stand before `variants`."""
    is_sound: bool = True
    names_are_known: bool = True
    """False where a problem may have hidden an axis."""


class LayerReader:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._requirements = RequirementsReader()

    def read(self, node: Node, section: Section = GROUP) -> Layer:
        layer = Layer(is_sound=False, names_are_known=False)
        with self._problems.noting():
            entries = entries_of(node, section.example)
            layer = Layer()
            for key, value in entries:
                reports = self._problems.reports
                with self._problems.noting():
                    self._add(layer, key, value, section)
                if self._problems.reports > reports:
                    layer.is_sound = False
                    layer.names_are_known &= not _may_hide_names(key, value)
        return layer

    def _add(self, layer: Layer, key: Scalar, value: Node, section: Section) -> None:
        found = section.key(key).read(value)
        if key.text == "variants":
            layer.variants_after = len(layer.settings)
            for name, body in found:
                variant = self.read(body, VARIANT)
                with self._problems.noting():
                    layer.variants[read_name(name)] = name, variant
        elif key.text == "requirements":
            files = Choice(value, self._requirements.read(found))
            layer.settings[key.text, ""] = Setting("", (files,))
        else:
            for setting in found:
                with self._problems.noting():
                    _add_setting(layer, key.text, setting)


def _add_setting(layer: Layer, key: str, setting: Setting) -> None:
    if layer.settings.setdefault((key, setting.entry), setting) is not setting:
        cause = f"`{setting.entry}` is under `{key}` twice."
        remedy = f"Keep one. To try several values, write `{setting.entry}: [A, B]`."
        raise setting.choices[0].node.refusal(cause, remedy)


def _may_hide_names(key: Scalar, value: Node) -> bool:
    if key.text in _LISTS_THAT_ARE_NO_AXIS:
        return False
    if isinstance(value, Mapping):
        return any(_may_be_axis(inner) for _, inner in value.entries)
    return key.text == "exclude" or _may_be_axis(value)


def _may_be_axis(node: Node) -> bool:
    """A list, a variant's keys, or a list that lacks its brackets."""
    return isinstance(node, Sequence | Mapping) or "," in str(node) or node.is_null
