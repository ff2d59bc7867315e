"""Environment variables, for an image or for a scenario."""

import re

from harness.matrix import limits
from harness.matrix.nodes import Entry, Node, Scalar, text_of, word_of
from harness.matrix.problems import each

_SET_BY_THE_HARNESS = ("the harness sets it for each run", "Read it in the script instead.")
_RESERVED = {
    "CUDA_VERSION": (
        "NVIDIA's container hook would hand the image every GPU, and demand a newer driver",
        "Choose CUDA with the `cuda` key, and give your variable another name.",
    ),
    "NVIDIA_VISIBLE_DEVICES": (
        "the container could take cards that other cells are using",
        "Ask for cards with the scenario's `gpus` key, and choose them with `--gpus`.",
    ),
    "HARNESS_OUTPUT": _SET_BY_THE_HARNESS,
    "HARNESS_INPUT": _SET_BY_THE_HARNESS,
}


def variable_name(node: Node) -> str:
    name = word_of(node, "a variable's name")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        remedy = "Write `NAME: value`. Names hold letters, digits and `_`, and start with no digit."
        raise node.refusal(f"{node} is not a variable's name.", remedy)
    if name in _RESERVED:
        reason, remedy = _RESERVED[name]
        raise node.refusal(f"{node} cannot be set: {reason}.", remedy)
    return name


def variable_value(node: Node) -> str:
    value = text_of(node, "a variable's value", limits.COMMAND_CHARACTERS)
    if not value.isprintable():
        cause = "A variable's value cannot hold a line break or an invisible character."
        raise node.refusal(cause, "Keep it on one line. To wrap a long one, start it with `>-`.")
    return value


def split_assignment(item: Scalar) -> Entry:
    name, sign, value = item.text.partition("=")
    if not sign:
        remedy = "Write `NAME=value`. The host's own variables are never passed on."
        raise item.refusal(f"{item} has no value.", remedy)
    return item.holding(name), item.holding(value)


def variables(entries: tuple[Entry, ...]) -> dict[str, str]:
    return dict(each(lambda entry: (variable_name(entry[0]), variable_value(entry[1])), entries))
