"""A scenario's rules on the numbers that it prints."""

import re

from harness.matrix import scalars
from harness.matrix.keys import Key, Section
from harness.matrix.model import MetricRule, Tolerance
from harness.matrix.nodes import Entry, Node, entries_of, word_of
from harness.matrix.problems import each
from harness.matrix.shapes import STRING, TEXT


def _ratio(node: Node) -> float:
    ratio = scalars.number(node.holding(word_of(node, "a ratio").rstrip("xX\u00d7")))
    if ratio <= 0:
        raise node.refusal(f"{node} is not above zero.", "`1.5` is 1.5 times the baseline.")
    return ratio


def _margin(node: Node) -> float:
    margin = scalars.number(node)
    if margin < 0:
        raise node.refusal(f"{node} is negative.", "A tolerance holds both ways: drop the sign.")
    return margin


def _share(node: Node) -> float:
    text = word_of(node, "a number")
    return _margin(node.holding(text[:-1])) / 100 if text.endswith("%") else _margin(node)


def _pattern(node: Node) -> str:
    pattern = scalars.expression(node)
    if not pattern.groups:
        remedy = r"Put brackets around the number, like `'took ([\d.]+)s'`."
        raise node.refusal(f"The pattern {node} has no group.", remedy)
    return pattern.pattern


TOLERANCE = Section(
    "a tolerance",
    "{abs: 1e-6, rel: 0.01}",
    {
        "abs": Key(_margin, TEXT, "In the metric's own unit."),
        "rel": Key(_share, TEXT, "As a share of the baseline's value: 0.01 or 1%."),
    },
    {"atol": "Did you mean `abs`?", "rtol": "Did you mean `rel`?"},
)
RULE = Section(
    "a metric's rule",
    "{max: 0}",
    {
        "max": Key(scalars.number, TEXT, "The highest value that passes."),
        "min": Key(scalars.number, TEXT, "The lowest value that passes."),
        "max_ratio": Key(_ratio, TEXT, "The highest ratio to the baseline that passes."),
        "min_ratio": Key(_ratio, TEXT, "The lowest ratio to the baseline that passes."),
        "tolerance": Key(
            lambda node: Tolerance(**TOLERANCE.read(node)),
            TOLERANCE.shape(),
            "How far the value may be from the baseline's.",
        ),
        "pattern": Key(
            _pattern,
            STRING,
            "A regular expression whose group is the value. The last match counts.",
        ),
    },
)


def read_metrics(node: Node) -> tuple[MetricRule, ...]:
    return each(_rule, entries_of(node, "retraces: {max: 0}"))


def _rule(entry: Entry) -> MetricRule:
    name, node = entry
    if not re.fullmatch(r"\w[\w./-]{0,99}", name.text, re.ASCII):
        remedy = "Use up to 100 letters, digits, `_`, `.`, `/` and `-`, as in `step_seconds`."
        raise name.refusal(f"{name} cannot be a metric's name.", remedy)
    limits = RULE.read(node)
    for low, high in (("min", "max"), ("min_ratio", "max_ratio")):
        if low in limits and high in limits and limits[low] > limits[high]:
            raise name.refusal(f"`{low}` is above `{high}`, so {name} cannot pass.", "Swap them.")
    return MetricRule(name.text, **limits)
