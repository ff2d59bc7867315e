"""The scenario keys, each read alone. `scenario` checks them against each other."""

import re
import shlex
import warnings
from dataclasses import dataclass
from typing import cast, get_args

from harness.matrix import limits, scalars
from harness.matrix.keys import Key, Section
from harness.matrix.metrics import RULE, read_metrics
from harness.matrix.model import GAP, SHELL, Attachment, Expectation
from harness.matrix.nodes import (
    Entry,
    Node,
    Scalar,
    Sequence,
    entries_of,
    listed_entries,
    text_of,
    word_of,
    words_of,
)
from harness.matrix.paths import attachment, attachments, existing_file, unreadable
from harness.matrix.problems import each, suggestion
from harness.matrix.shapes import (
    ANY_SCALAR,
    STRING,
    TEXT,
    either,
    list_of,
    mapping_of,
    one_or_more,
    optional,
)
from harness.matrix.variables import split_assignment, variables

EXPECTATIONS: tuple[str, ...] = get_args(Expectation)


@dataclass(frozen=True)
class Script:
    file: Attachment | None
    gaps: tuple[str, ...]


def _script(node: Node) -> Script:
    if word_of(node, "a path") == GAP:
        return Script(None, (f"{node.where}: the script is still {GAP}.",))
    path = existing_file(node)
    try:
        with path.open("rb") as file:
            before, gap, _ = file.read(limits.SCRIPT_BYTES).partition(GAP.encode())
    except OSError as error:
        raise unreadable(node, error) from error
    line = before.count(b"\n") + 1
    gaps = (f"{path}:{line}: the script still holds {GAP}.",) if gap else ()
    return Script(attachment(node, path), gaps)


def _argument(node: Node) -> str:
    text = text_of(node, "an argument", limits.COMMAND_CHARACTERS)
    if "\0" in text:
        raise node.refusal("A command cannot hold a NUL character.", "Use single quotes.")
    return text


def _args(node: Node) -> tuple[str, ...]:
    if isinstance(node, Sequence):
        return each(_argument, node.items)
    try:
        return tuple(shlex.split(_argument(node)))
    except ValueError as error:
        cause = f"{node} cannot be split into arguments: {str(error).lower()}."
        raise node.refusal(cause, "Write a list, like `[--epochs, 2]`.") from error


def _command(node: Node) -> tuple[str, ...]:
    words = _args(node) if isinstance(node, Sequence) else (_argument(node).strip(),)
    if not words or not words[0]:
        raise node.refusal("The command is empty.", "Write it like `pytest -x test_model.py`.")
    return words if isinstance(node, Sequence) else (*SHELL, *words)


def _symptom(node: Node) -> str:
    """A regular expression, or pasted text that is none and so matches only itself."""
    text = scalars.expression_text(node)
    try:
        with warnings.catch_warnings(action="ignore"):
            matches_anything = re.search(text, "") is not None
    except (re.error, OverflowError, RecursionError, ValueError):
        return text
    if matches_anything:
        cause = f"The symptom {node} matches empty output, so every run would fail."
        raise node.refusal(cause, "Look for a stray `|`, `*` or `?`.")
    return text


def _globs(node: Node) -> tuple[Scalar, ...]:
    if globs := words_of(node, "a name or a glob"):
        return globs
    raise node.refusal("`environments` is empty.", "Name some, or remove the key to run in all.")


def _name(node: Node) -> Scalar:
    return node.holding(word_of(node, "a name").lower())


def _expect(node: Node) -> tuple[tuple[Scalar, Expectation], ...]:
    if isinstance(node, Scalar) and ":" not in node.text:
        return (_expectation((node.holding("*"), node)),)
    return each(_expectation, entries_of(node, "tf-2.16.1: fail"))


def _expectation(entry: Entry) -> tuple[Scalar, Expectation]:
    glob, node = entry
    word = word_of(node, "pass, fail, timeout or any").lower()
    if word not in EXPECTATIONS:
        raise node.refusal(f"{node} cannot be expected.", suggestion(word, EXPECTATIONS))
    return _name(glob), cast(Expectation, word)


def _count(least: int, most: int, help: str) -> Key:
    shape = {"type": "integer", "minimum": least, "maximum": most}
    return Key(lambda node: scalars.count(node, least, most), shape, help)


INPUT = Section(
    "an input",
    "{scenario: save, environment: tf-2.15.1}",
    {
        "scenario": Key(_name, TEXT, "The scenario that writes to $HARNESS_OUTPUT."),
        "environment": Key(_name, TEXT, "The one environment in which it does so."),
    },
)
_BOTH = ("scenario", "environment")
_ARGUMENTS = either(TEXT, list_of(ANY_SCALAR))
_EXPECTATION = {"enum": list(EXPECTATIONS)}
SCENARIO = Section(
    "a scenario",
    "script: repro.py",
    {
        "script": Key(_script, STRING, "A Python file. Exit 0 is good."),
        "args": Key(_args, _ARGUMENTS, "The script's arguments.", may_be_empty=True),
        "command": Key(_command, _ARGUMENTS, "In place of `script`: a shell line, or a list."),
        "files": Key(
            attachments, one_or_more(TEXT), "Files and folders to copy in.", may_be_empty=True
        ),
        "data": Key(
            attachments,
            one_or_more(TEXT),
            "Big files and folders, mounted read-only.",
            may_be_empty=True,
        ),
        "environments": Key(_globs, one_or_more(TEXT), "Names or globs. By default, all."),
        "gpus": _count(0, 64, "How many cards it needs. Its environments must have `cuda`."),
        "timeout": Key(scalars.duration, TEXT, "For each run: 90s, 10m (the default) or 1h30m."),
        "memory": Key(scalars.size, TEXT, "For each run: 512m or 2GiB."),
        "network": Key(
            scalars.boolean, {"type": ["boolean", "string"]}, "Whether it may use the network."
        ),
        "env": Key(
            lambda node: variables(listed_entries(node, split_assignment)),
            either(mapping_of(ANY_SCALAR), one_or_more(STRING)),
            "Environment variables for its runs.",
            may_be_empty=True,
        ),
        "symptom": Key(_symptom, TEXT, "What the bug prints: text, or a regular expression."),
        "metrics": Key(
            read_metrics,
            mapping_of(optional(RULE.shape())),
            "Metric name to rule.",
            may_be_empty=True,
        ),
        "baseline": Key(_name, TEXT, "The environment that the others are compared with."),
        "repeat": _count(1, 1000, "Runs of each cell, to expose flakiness."),
        "max_pairs": _count(
            3, 1000, "Pairs of runs before a ratio is inconclusive. By default 30."
        ),
        "input": Key(
            lambda node: INPUT.read(node, required=_BOTH),
            INPUT.shape(required=_BOTH),
            "The cell whose output folder this scenario finds at $HARNESS_INPUT.",
        ),
        "expect": Key(
            _expect,
            either(_EXPECTATION, mapping_of(_EXPECTATION)),
            "Environment name or glob to pass (the default), fail, timeout or any.",
            may_be_empty=True,
        ),
    },
    {
        **dict.fromkeys(("run", "cmd"), "Did you mean `command`?"),
        **dict.fromkeys(("python", "packages", "cuda", "as_of"), "Put it in an environment."),
        "envs": "Did you mean `environments`, or `env` for variables?",
    },
)
