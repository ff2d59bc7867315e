"""A matrix from command-line options. They become a document, and pass the file's checks."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.errors import Location
from harness.matrix import nodes
from harness.matrix.load import read_matrix
from harness.matrix.model import Matrix
from harness.matrix.names import name_from
from harness.matrix.nodes import Entry, Node, Scalar
from harness.matrix.problems import Problems, each
from harness.matrix.source import tidy
from harness.matrix.variables import split_assignment


def quick_matrix(
    script: Path,
    packages: Sequence[str] | None = (),
    *,
    python: str | None = None,
    as_of: str | None = None,
    variables: Sequence[str] | None = (),
    symptom: str | None = None,
) -> Matrix:
    """One scenario in one group, rooted in the current folder.

    Commas make an axis of a package (`numpy=1.26,2.0`), `python` or `as_of`. A variable's value
    may hold commas, so it becomes an axis by being given twice.
    """
    wanted = _joined(entry for text in packages or () for entry in _package(text))
    wanted.sort(key=lambda entry: isinstance(entry[1], Scalar))
    assignments = each(split_assignment, (_option("--env", text) for text in variables or ()))
    group = _mapping(
        "--package",
        packages=nodes.Mapping(Location("--package"), Path(), tuple(wanted)),
        python=_axis("--python", python),
        as_of=_axis("--as-of", as_of),
        env=nodes.Mapping(Location("--env"), Path(), tuple(_joined(assignments))),
    )
    scenario = _mapping(
        "--script",
        script=_option("--script", str(script)),
        symptom=None if symptom is None else _option("--symptom", tidy(symptom)),
    )
    document = _mapping(
        "--script",
        environments=_mapping("--package", **{_group_name(wanted, python): group}),
        scenarios=_mapping("--script", **{name_from(script.stem): scenario}),
    )
    return read_matrix(document, None, Problems())


def _option(option: str, text: str) -> Scalar:
    return Scalar(Location(option), Path(), text)


def _mapping(option: str, /, **values: Node | None) -> Node:
    entries = tuple((_option(option, key), value) for key, value in values.items() if value)
    return nodes.Mapping(Location(option), Path(), entries)


def _one_or_list(values: Sequence[Node]) -> Node:
    first = values[0]
    return first if len(values) == 1 else nodes.Sequence(first.where, first.folder, tuple(values))


def _axis(option: str, text: str | None) -> Node | None:
    if text is None:
        return None
    return _one_or_list([_option(option, value) for value in text.split(",")])


def _package(text: str) -> list[Entry]:
    """One entry for each version. The commas of `numpy>=1.24,<2` belong to its specifier."""
    match = re.fullmatch(r"([^=<>!~]+)=(=?)([^;]*[^;, ])[, ]*", text)
    if not match:
        return [(_option("--package", text), Scalar(Location("--package"), Path(), "", plain=True))]
    name, exact, versions = match.groups()
    if re.search("[<>!~=]", versions):
        values = [f"=={versions}" if exact else versions]
    else:
        values = [f"=={each}" if exact else each for each in re.findall(r"[^, ]+", versions)]
    return [(_option("--package", name.strip()), _option("--package", each)) for each in values]


def _joined(entries: Iterable[Entry]) -> list[Entry]:
    """A name that is given several times becomes an axis."""
    by_name: dict[str, list[Entry]] = {}
    for entry in entries:
        by_name.setdefault(entry[0].text, []).append(entry)
    return [(same[0][0], _one_or_list([value for _, value in same])) for same in by_name.values()]


def _group_name(packages: Sequence[Entry], python: str | None) -> str:
    """What the first version in the names is a version of."""
    if not packages or (isinstance(packages[0][1], Scalar) and "," in (python or "")):
        return "python"
    return name_from(re.split(r"[^\w.-]", packages[0][0].text.strip())[0])
