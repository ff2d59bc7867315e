"""Versions in what tools print: pip, conda, interpreters, nvcc, and the paths in tracebacks."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from packaging.utils import canonicalize_name

from harness.intake.catalogue import CUDA, CUDNN, DRIVER, PLATFORM, PYTHON, Vocabulary
from harness.intake.claims import Claim, Evidence, version_at_start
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
_TABLE_HEADER = re.compile(r"#? ?(?:Package|Name) +Version|[- ]{8,}$|.*\b(?:pip3?|conda) list")
_INSTALL = re.compile(r"\b(?:pip3?|conda|mamba) (?:install|create) ([^#&|;`]*)")
_REQUIREMENT = re.compile(rf"[\"']?({_NAME})(?:\[[\w,-]+\])?(?:==?(\d[\w.+*]*)|[<>~!]\S+)?[\"']?")
_ASKED = re.compile(r"(?<![\w.])(\w{1,40})\.(?:__version__|version(?:\.VERSION|\.cuda)?)(?![\w.])")
_ANSWER = re.compile(r"[\s)]*(?:#|Out\[\d+\]:|[-=]+>|==?|:|is|returns|gives|prints)?[\s'\"`]*")
_PRINTED = (
    (PYTHON, Evidence.LISTING, re.compile(r"^Python (\S+) (?:\(|\|)")),
    (PYTHON, Evidence.LISTING, re.compile(r"^platform \w+ -- Python (\S+)")),
    (PYTHON, Evidence.PATH, re.compile(r"[/\\]python(\d\.\d{1,2})[/\\]", re.IGNORECASE)),
    (PYTHON, Evidence.PATH, re.compile(r"[/\\]Python(\d)(\d{1,2})(?:-32)?[/\\]")),
    (CUDA, Evidence.BUILD, re.compile(r"CUDA used to build \w+: (\S+)")),
    (CUDA, Evidence.LISTING, re.compile(r"Cuda compilation tools, release (\S+)")),
    (CUDNN, Evidence.PATH, re.compile(r"Loaded cuDNN version (?:(\d)0?(\d)\d\d)\b")),
    (CUDNN, Evidence.PATH, re.compile(r"/libcudnn\.so\.(\d+\.\d\S*)")),
    (DRIVER, Evidence.LISTING, re.compile(r"Driver Version: (\S+)")),
)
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
_NVIDIA_WHEEL = re.compile(r"nvidia-(?:(cuda)-runtime|(cudnn))-cu\d+")


def listed(lines: Sequence[Line], vocabulary: Vocabulary) -> Iterator[Claim]:
    """`pip freeze`, `pip list`, `pip show`, `conda list` and conda's environment files."""
    lines = [line for line in lines if line.text]
    header: Line | None = None
    for is_row, group in groupby(lines, key=lambda line: _row(line) is not None):
        rows = list(group)
        if is_row:
            is_table = len(rows) >= 3 or bool(header and _TABLE_HEADER.match(header.text))
            yield from filter(None, (_row_claim(row, vocabulary, is_table) for row in rows))
        header = rows[-1]
    for line, following in pairwise(lines):
        name = re.fullmatch(rf"Name: ({_NAME})", line.text)
        if name and following.text.startswith("Version: "):
            yield from _claim(
                _listed_name(name[1]), following.text[9:], following, Evidence.LISTING
            )


def is_listing(line: Line) -> bool:
    return _row(line) is not None or "NVIDIA-SMI" in line.text


def printed(lines: Sequence[Line]) -> Iterator[Claim]:
    for line in lines:
        for subject, evidence, pattern in _PRINTED:
            if match := pattern.search(line.text):
                yield from _claim(subject, ".".join(match.groups()), line, evidence)


def asked(lines: Sequence[Line], vocabulary: Vocabulary) -> Iterator[Claim]:
    """`tf.__version__`, with the answer after it or on the next line."""
    lines = [line for line in lines if line.text]
    for line, following in zip(lines, [*lines[1:], None], strict=False):
        for question in _ASKED.finditer(line.text):
            subject = CUDA if question[0].endswith("cuda") else vocabulary.subject(question[1])
            rest = line.text[question.end() :][:200]
            if subject and not re.search(r"\b(?:if|assert)\b", line.text[: question.start()][-80:]):
                answer = rest if rest.strip(" )`") or not following else following.text
                skipped = _ANSWER.match(answer)
                answer = answer[skipped.end() if skipped else 0 :]
                if "." in answer[:5]:
                    yield from _claim(subject, answer, line, Evidence.LISTING)


def installed(lines: Sequence[Line]) -> Iterator[Claim]:
    for line in lines:
        for name, version in _requirements(line):
            yield from _claim(name, version or "", line, Evidence.COMMAND)
        if line.text.startswith("Successfully installed "):
            for name, _, version in (word.rpartition("-") for word in line.text.split()[2:]):
                if re.fullmatch(_NAME, name):
                    yield from _claim(_listed_name(name), version, line, Evidence.COMMAND)


def pinned_names(lines: Sequence[Line]) -> Iterator[str]:
    """Every name that the report pins or calls a package, well known or not."""
    for line in lines:
        names = re.findall(rf"(?<![\w.-])({_NAME})==\d+\.\d+\.\d", line.text)
        names += re.findall(rf"^[-* ]*`({_NAME})` version", line.text)
        names += re.findall(r"-packages[/\\]([a-z]\w{2,40})[/\\]", line.text)
        yield from (_listed_name(name) for name in names if "." not in name)
        yield from (name for name, version in _requirements(line) if version)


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
    is_aligned = is_table and (bool(row["build"]) or "  " in line.text or "(" in line.text)
    if not subject and (is_conda or not (is_pin or is_aligned) or "." not in row["version"]):
        return None
    evidence = Evidence.LISTING
    if subject in PLATFORM and not (is_pin or row["build"] or is_aligned):
        evidence = Evidence.FIELD
    return next(_claim(subject or name, row["version"], line, evidence), None)


def _listed_name(spelling: str) -> str:
    name = canonicalize_name(spelling).strip("-")
    if wheel := _NVIDIA_WHEEL.fullmatch(name):
        return wheel[1] or wheel[2]
    return _CONDA_NAMES.get(name, name)


def _claim(subject: str, text: str, line: Line, evidence: Evidence) -> Iterator[Claim]:
    if typed := version_at_start(text):
        yield Claim(subject, typed.version, line, evidence, local=typed.local)
