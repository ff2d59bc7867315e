"""From a matrix file to a `Matrix`, or to every problem that it has."""

import re
from pathlib import Path
from typing import Any

from harness.errors import BadFile, Location
from harness.matrix import limits
from harness.matrix.catalogue import Catalogue
from harness.matrix.document import parse_document
from harness.matrix.environment_keys import GROUP
from harness.matrix.expand import Expansion
from harness.matrix.inputs import check_inputs
from harness.matrix.keys import Key, Section
from harness.matrix.layers import Layer, LayerReader
from harness.matrix.model import Matrix, Scenario
from harness.matrix.names import NAME_PATTERN, read_name
from harness.matrix.nodes import Entry, Mapping, Node, entries_of, word_of
from harness.matrix.paths import absolute
from harness.matrix.problems import Abandoned, Budget, Problems
from harness.matrix.scenario import ScenarioReader
from harness.matrix.scenario_keys import SCENARIO
from harness.matrix.shapes import Shape, defined, mapping_of, optional
from harness.matrix.source import read_source

FORMAT = 1
ANCHOR_PREFIXES = ("x-", ".")
"""Top-level keys that start with these are ignored, as a place for anchors."""


def _format(node: Node) -> int:
    number = re.fullmatch(r"v?([1-9][0-9]{0,8})(\.0)?", word_of(node, "a format version"))
    if not number:
        raise node.refusal(f"{node} is not a format version.", f"Write `version: {FORMAT}`.")
    if int(number[1]) > FORMAT:
        cause = f"Format version {number[1]} is newer than this harness reads ({FORMAT})."
        raise Abandoned.at(node.where, cause, "Upgrade the harness.")
    return FORMAT


def _by_name(shape: Shape) -> Shape:
    return {**mapping_of(shape), "propertyNames": {"pattern": NAME_PATTERN}}


MATRIX = Section(
    "the matrix",
    "environments: {numpy: {packages: {numpy: [1.26, 2.0]}}}",
    {
        "version": Key(_format, {"const": FORMAT}, "The version of this file format."),
        "defaults": Key(
            lambda node: node, defined("group"), "Keys for every environment.", may_be_empty=True
        ),
        "environments": Key(
            lambda node: entries_of(node, "numpy: {packages: {numpy: [1.26, 2.0]}}"),
            _by_name(optional(defined("group"))),
            "Groups by name. Each expands to the product of its axes.",
        ),
        "scenarios": Key(
            lambda node: entries_of(node, "repro: {script: repro.py}"),
            _by_name(defined("scenario")),
            "What to run, by name.",
            may_be_empty=True,
        ),
    },
    {
        **dict.fromkeys(
            ("anchors", "common", "shared", "templates"), "For anchors, start the key with `x-`."
        ),
        **dict.fromkeys(SCENARIO.keys, "Indent it under a scenario's name."),
        **dict.fromkeys(GROUP.keys, "Indent it under `defaults`, or under an environment's name."),
    },
)


def load_matrix(path: Path) -> Matrix:
    try:
        text = read_source(path, limits.FILE_BYTES)
    except OSError as error:
        remedy = "Name the file with `--matrix FILE`, or start one with `harness init`."
        if isinstance(error, FileNotFoundError) and (other := path.with_suffix(".yml")).is_file():
            remedy = f"Did you mean `--matrix {other}`?"
        raise BadFile.at(Location(str(path)), f"{error.strerror}.", remedy) from error
    return parse_matrix(text, path)


def parse_matrix(text: str, path: Path) -> Matrix:
    """`path` names the file in messages, and its folder is what paths are relative to."""
    problems = Problems()
    return read_matrix(parse_document(text, path, problems), path, problems)


def read_matrix(document: Node, path: Path | None, problems: Problems) -> Matrix:
    entries = [
        (key, value)
        for key, value in entries_of(document, MATRIX.example)
        if not key.text.startswith(ANCHOR_PREFIXES)
    ]
    # The version comes first: after a newer one, complaints about keys would only be noise.
    entries.sort(key=lambda entry: entry[0].text != "version")
    values = MATRIX.values(Mapping(document.where, document.folder, tuple(entries)), problems)
    catalogue = _read_environments(values, problems)
    if not catalogue.environments and not problems.reports:
        cause = "The matrix has no environments."
        problems.add(document.refusal(cause, f"Add some, like `{MATRIX.example}`."))
    scenarios = _read_scenarios(values.get("scenarios", ()), catalogue, problems)
    problems.raise_any()
    return Matrix(absolute(document.folder), catalogue.environments, scenarios, path)


def _read_environments(values: dict[str, Any], problems: Problems) -> Catalogue:
    layers = LayerReader(problems)
    defaults = layers.read(values["defaults"]) if "defaults" in values else Layer()
    if not values.get("environments"):
        return Catalogue({}, unknown_groups=[""])
    first = next(key for key in values if key in ("defaults", "environments"))
    expansion = Expansion(defaults, problems, defaults_first=first == "defaults")
    for name, node in values["environments"]:
        expansion.add(name, layers.read(node))
    expansion.check_exclusions()
    return Catalogue(expansion.environments, expansion.unknown_groups)


def _read_scenarios(
    entries: tuple[Entry, ...], catalogue: Catalogue, problems: Problems
) -> dict[str, Scenario]:
    cells = Budget(limits.CELLS, "cells")
    scenarios, inputs = {}, {}
    for name, node in entries:
        reader = ScenarioReader(name, node, catalogue, problems)
        scenarios[name.text] = scenario = reader.read()
        if reader.input:
            inputs[name.text] = reader.input
        with problems.noting():
            cells.spend(len(scenario.environments), name.where)
            read_name(name)
    check_inputs(inputs, scenarios, catalogue, problems)
    return scenarios
