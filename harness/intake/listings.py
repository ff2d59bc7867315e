"""Versions in the lists and the commands of pip and conda."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from packaging.utils import canonicalize_name

from harness.intake.catalogue import CUDA, CUDNN, PLATFORM, PYTHON, Vocabulary
from harness.intake.claims import Claim, Evidence, claim_from
from harness.intake.markup import Line

_NAME = r"[A-Za-z][\w.-]{0,60}+"
_PINNED_ROW = re.compile(
    rf"(?:\[\w+\] |[-*+] +)?(?P<name>{_NAME})(?:\[[\w,-]+\])? ?(?P<operator>={{1,3}}) ?"
    r"(?P<version>\d[^\s=,]*+)(?P<build>=\S+)?(?: *[#;\\].*)?"
)
_TABLE_ROW = re.compile(
    rf"(?:\[\w+\] )?(?P<name>{_NAME}) +\(?(?P<version>\d[^\s)]*+)\)?"
    r"(?P<build> +(?:\d+|\S*[\d_/<]\S*|mkl|openblas)(?: +\S+)?)?"
)
_COLON_ROW = re.compile(r"(?:[-*+] +)?(?P<name>[a-z][a-z\d_-]{1,60}+): +(?P<version>\d+\.\d+\.\S+)")
_TABLE_HEADER = re.compile(r"#? ?(?:Package|Name) +Version|[- ]{8,}$|.*\b(?:pip3?|conda) list")
_INSTALL = re.compile(r"\b(?:pip3?|conda|mamba) (?:install|create) ([^#&|;`]*)")
_REQUIREMENT = re.compile(rf"[\"']?({_NAME})(?:\[[\w,-]+\])?(?:==?(\d[\w.+*]*)|[<>~!]\S+)?[\"']?")
_SATISFIED = re.compile(rf"Requirement already satisfied: ({_NAME}).* \((\d[\w.+]*)\)$")
_CONDA_NAMES = {
    "python": PYTHON,
    "cudatoolkit": CUDA,
    "cuda-toolkit": CUDA,
    "cuda-version": CUDA,
    "pytorch-cuda": CUDA,
    "cudnn": CUDNN,
    "pytorch": "torch",
    "keras-gpu": "keras",
}
_NOT_PACKAGES = {"bazel", "clang", "conda", "docker", "gcc", "kernel", "macos", "os", "ubuntu"}
_NOT_PACKAGES |= {"nccl", "os-release", "platform", "release", "version", "windows"}


def listed(lines: Sequence[Line], vocabulary: Vocabulary) -> Iterator[Claim]:
    """`pip freeze`, `pip list`, `pip show`, `conda list` and conda's environment files."""
    lines = [line for line in lines if line.text]
    header: Line | None = None
    for is_row, group in groupby(lines, key=lambda line: _row(line) is not None):
        rows = list(group)
        if is_row:
            is_long = len(rows) >= 3 and any(re.search(r"  |\(", row.text) for row in rows)
            is_table = is_long or bool(header and _TABLE_HEADER.match(header.text))
            yield from filter(None, (_row_claim(row, vocabulary, is_table) for row in rows))
        header = rows[-1]
    for is_row, group in groupby(lines, key=lambda line: bool(_COLON_ROW.fullmatch(line.text))):
        if is_row and len(rows := list(group)) >= 3:
            yield from _unfamiliar(rows, vocabulary)
    for line, following in pairwise(lines):
        name = re.fullmatch(rf"Name: ({_NAME})", line.text)
        if name and following.text.startswith("Version: "):
            yield from claim_from(
                _listed_name(name[1]), following.text[9:], following, Evidence.LISTING
            )


def is_listing(line: Line) -> bool:
    return _row(line) is not None


def installed(lines: Sequence[Line]) -> Iterator[Claim]:
    for line in lines:
        for name, version in _requirements(line):
            yield from claim_from(name, version or "", line, Evidence.COMMAND)
        if satisfied := _SATISFIED.match(line.text):
            yield from claim_from(_listed_name(satisfied[1]), satisfied[2], line, Evidence.COMMAND)
        if line.text.startswith("Successfully installed "):
            for name, _, version in (word.rpartition("-") for word in line.text.split()[2:]):
                if re.fullmatch(_NAME, name):
                    yield from claim_from(_listed_name(name), version, line, Evidence.COMMAND)


def pinned_names(lines: Sequence[Line]) -> Iterator[str]:
    """Every name that the report pins or calls a package, well known or not."""
    for line in lines:
        names = re.findall(rf"(?<![\w.-])({_NAME})==\d+\.\d+\.\d", line.text)
        names += re.findall(rf"^[-* ]*`({_NAME})` version", line.text)
        names += re.findall(r"^[-* ]*([a-z]\w{0,40}-[a-z][\w-]{0,40}) [Vv]ersion: ", line.text)
        names += re.findall(r"-packages[/\\]([a-z]\w{2,40})[/\\]", line.text)
        yield from (_listed_name(name) for name in names if "." not in name)
        yield from (name for name, version in _requirements(line) if version)


def _unfamiliar(rows: list[Line], vocabulary: Vocabulary) -> Iterator[Claim]:
    """The rest of a `name: version` list, whose well-known names are read as fields."""
    for line in rows:
        row = _COLON_ROW.fullmatch(line.text)
        if row and not vocabulary.subject(row["name"]) and row["name"] not in _NOT_PACKAGES:
            yield from claim_from(_listed_name(row["name"]), row["version"], line, Evidence.LISTING)


def _requirements(line: Line) -> Iterator[tuple[str, str | None]]:
    for command in _INSTALL.finditer(line.text):
        for word in command[1].split():
            if requirement := _REQUIREMENT.fullmatch(word):
                yield _listed_name(requirement[1]), requirement[2]


def _row(line: Line) -> re.Match[str] | None:
    return _PINNED_ROW.fullmatch(line.text) or _TABLE_ROW.fullmatch(line.text)


def _row_claim(line: Line, vocabulary: Vocabulary, is_table: bool) -> Claim | None:
    row = _row(line)
    assert row
    name = _listed_name(row["name"])
    subject = vocabulary.subject(name)
    is_pin = "==" in line.text
    # A conda package that pip did not install may be no Python package at all.
    is_conda = bool(row["build"]) and not re.search(r"py[\dhp_]|[/\\<]", row["build"])
    is_conda = is_conda or name in _NOT_PACKAGES
    if not subject and (is_conda or not (is_pin or is_table) or "." not in row["version"]):
        return None
    evidence = Evidence.LISTING
    if subject in PLATFORM and not (is_pin or row["build"] or is_table):
        evidence = Evidence.FIELD
    return next(claim_from(subject or name, row["version"], line, evidence), None)


def _listed_name(spelling: str) -> str:
    name = canonicalize_name(spelling).strip("-")
    return _CONDA_NAMES.get(name, name)
