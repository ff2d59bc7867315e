"""Reading versions, dates and hardware from a report's forms and pasted listings."""

import re
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import groupby, pairwise

from packaging.utils import canonicalize_name

from harness.intake.markdown import Line
from harness.intake.packages import (
    CUDA,
    CUDNN,
    DRIVER,
    PLATFORM,
    PYTHON,
    Claim,
    Typed,
    VersionSource,
    Vocabulary,
    claim_from,
    is_bound,
    is_possible,
    named_versions,
    versions_in,
)

# Versions in forms: `label: value` on a line, or a label with its value beneath.


_LABEL_WORDS = re.compile(
    r"(?:\W|\b(?:versions?|ver|v|my|our|the|installed|used|using|what|which|are|is|you|do|use|of"
    r"|and|or|commit|id|package|library|release|number|current|runtime|tested|on|info)\b)*+",
    re.IGNORECASE,
)
_ASIDE = re.compile(r"\([^()]{0,200}\)")
_EXAMPLE = re.compile(
    r"\((?:e\.? ?g\b|for example|example|ex[.:]|such as|use command|if )[^()]{0,200}\)"
    r"|\[e\.? ?g\b[^\[\]]{0,200}\]|\be\.g\b[^:;]{0,80}"
    r"|\bTF [12]\.0: *`?python.*|^.*python3? -c .*(?:VERSION|__version__).*",
    re.IGNORECASE,
)
_LABEL_END = re.compile(r":(?!//)|\|| [-=] ")
_BLANK = re.compile(r"(?:no response|n/?a|none|no|nil|unknown|could not collect|not .*|)", re.I)


@dataclass(frozen=True)
class Field:
    label: str
    value: str
    line: Line
    """Where the value stands."""

    @property
    def is_blank(self) -> bool:
        return bool(_BLANK.fullmatch(self.value.strip("_-. ")))


def without_examples(text: str) -> str:
    """A template's own examples are not data, and its emphasis is not text."""
    text = re.sub(r"\[([^\[\]]{1,200})\]\(http[^()\s]{1,500}\)", r"\1", _EXAMPLE.sub("", text))
    return re.sub(r"\*\*|`|https?://\S+", "", text)


def fields_in(lines: Sequence[Line]) -> Iterator[Field]:
    lines = [line for line in lines if line.text]
    texts = [without_examples(line.text).strip("#*-+| ") for line in lines]
    sections: list[tuple[int, str]] = []
    for index, (line, text) in enumerate(zip(lines, texts, strict=True)):
        label, value = _split(text)
        sections = [section for section in sections if section[0] < line.indentation]
        if label.lower() == "version" and sections:
            label = sections[-1][1]  # An indented `version:` under `CUDA:`.
        if not value and text.endswith(":"):
            sections.append((line.indentation, label))
        if len(label) > 120:
            continue
        if value:
            yield Field(label, value, line)
        elif re.search(r"\d\.\d", label):
            continue
        elif index + 1 < len(lines) and not lines[index + 1].text.startswith("#"):
            below = texts[index + 1]
            if not _LABEL_END.search(below) or not _LABEL_END.search(text):
                yield Field(label, below, lines[index + 1])


def field_claims(field: Field, vocabulary: Vocabulary) -> list[Claim]:
    """`CUDA/cuDNN version: 10.0 / 7.6.4` gives its versions to its names in turn."""
    subjects = _subjects(field.label, vocabulary)
    if not subjects or field.is_blank:
        return []
    named = [x for x in named_versions(field.value, vocabulary) if not is_bound(field.value, x[1])]
    taken = {typed.start for _, typed in named}
    loose = [typed for typed in _own_versions(field.value) if typed.start not in taken]
    for subject in subjects:
        if all(subject != other for other, _ in named):
            typed = next((x for x in loose if is_possible(subject, x.version)), None)
            if typed:
                loose.remove(typed)
                named.append((subject, typed))
    return [
        Claim(subject, typed.version, field.line, VersionSource.FIELD, local=typed.local)
        for subject, typed in named
    ]


def _split(text: str) -> tuple[str, str]:
    masked = _ASIDE.sub(lambda aside: "_" * len(aside[0]), text)
    if end := _LABEL_END.search(masked):
        return text[: end.start()].strip(), text[end.end() :].strip(" |")
    return text, ""


def _subjects(label: str, vocabulary: Vocabulary) -> list[str]:
    """What a label asks for, if it asks for nothing but versions."""
    label = _ASIDE.sub("", label)
    if subject := vocabulary.subject(re.sub(r"(?i:[ _.]version)$", "", label.strip())):
        return [subject]
    namings = list(vocabulary.find(label))
    for naming in reversed(namings):
        label = f"{label[: naming.start]} {label[naming.end :]}"
    return [naming.subject for naming in namings] if _LABEL_WORDS.fullmatch(label) else []


def _own_versions(value: str) -> list[Typed]:
    """The versions in a value that are not something else's, such as `[GCC 9.4.0]`."""
    found = [typed for typed in versions_in(value) if _stands_alone(value, typed)]
    releases = [typed for typed in found if typed.commits_after_tag is None]
    return releases or [release for typed in found if (release := _described_release(typed))]


def _stands_alone(value: str, typed: Typed) -> bool:
    before, after = value[: typed.start][-40:], value[typed.end :][:12]
    if re.search(r"(?i:gcc|clang|msc|ubuntu|windows|macos|anaconda|gtx|rtx)\W*v?\.?$", before):
        return False
    if re.search(r"(?:[^\Wv]|\wv|[<>]=? ?)$", before, re.I) or re.match(r" ?[GM]i?B", after, re.I):
        return False
    return typed.is_dotted or (not re.search(r"[a-uw-z]", before, re.I) and not after[:1].isalpha())


def _described_release(typed: Typed) -> Typed | None:
    """A release is cut a few commits after its last candidate; a nightly is far from any tag."""
    if typed.commits_after_tag == 0:
        return typed
    release, is_candidate, _ = typed.version.partition("rc")
    return Typed(release.rstrip("-."), typed.start, typed.end) if is_candidate else None


# Versions in the lists and the commands of pip and conda.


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
                _listed_name(name[1]), following.text[9:], following, VersionSource.LISTING
            )


def is_listing(line: Line) -> bool:
    return _row(line) is not None


def installed(lines: Sequence[Line]) -> Iterator[Claim]:
    for line in lines:
        for name, version in _requirements(line):
            yield from claim_from(name, version or "", line, VersionSource.COMMAND)
        if satisfied := _SATISFIED.match(line.text):
            yield from claim_from(
                _listed_name(satisfied[1]), satisfied[2], line, VersionSource.COMMAND
            )
        if line.text.startswith("Successfully installed "):
            for name, _, version in (word.rpartition("-") for word in line.text.split()[2:]):
                if re.fullmatch(_NAME, name):
                    yield from claim_from(_listed_name(name), version, line, VersionSource.COMMAND)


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
            yield from claim_from(
                _listed_name(row["name"]), row["version"], line, VersionSource.LISTING
            )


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
    evidence = VersionSource.LISTING
    if subject in PLATFORM and not (is_pin or row["build"] or is_table):
        evidence = VersionSource.FIELD
    return next(claim_from(subject or name, row["version"], line, evidence), None)


def _listed_name(spelling: str) -> str:
    name = canonicalize_name(spelling).strip("-")
    return _CONDA_NAMES.get(name, name)


# Versions in what other tools print: interpreters, nvcc, nvidia-smi, and tracebacks' paths.


_ASKED = re.compile(r"(?<![\w.])(\w{1,40})\.(?:__version__|version(?:\.VERSION|\.cuda)?)(?![\w.])")
_ANSWER = re.compile(r"[\s)]*(?:#|Out\[\d+\]:|[-=]+>|==?|:|is|returns|gives|prints)?[\s'\"`]*")
_PRINTED = (
    (PYTHON, VersionSource.LISTING, re.compile(r"^Python (\S+) (?:\(|\|)")),
    (PYTHON, VersionSource.LISTING, re.compile(r"^platform \w+ -- Python (\S+)")),
    (PYTHON, VersionSource.PATH, re.compile(r"^python([23])$", re.IGNORECASE)),
    (PYTHON, VersionSource.PATH, re.compile(r"[/\\]python(\d\.\d{1,2})[/\\]", re.IGNORECASE)),
    (PYTHON, VersionSource.PATH, re.compile(r"[/\\]Python(\d)(\d{1,2})(?:-32)?[/\\]")),
    (CUDA, VersionSource.BUILD, re.compile(r"CUDA used to build \w+: (\S+)")),
    (CUDA, VersionSource.LISTING, re.compile(r"Cuda compilation tools, release (\S+)")),
    (CUDA, VersionSource.LISTING, re.compile(r"nvidia-cuda-runtime-cu\d\d(?:==| +)(\S+)")),
    (CUDNN, VersionSource.LISTING, re.compile(r"nvidia-cudnn-cu\d\d(?:==| +)(\S+)")),
    (CUDNN, VersionSource.PATH, re.compile(r"Loaded cuDNN version (?:(\d)0?(\d)\d\d)\b")),
    (CUDNN, VersionSource.PATH, re.compile(r"/libcudnn\.so\.(\d+\.\d\S*)")),
    (DRIVER, VersionSource.LISTING, re.compile(r"Driver Version: (\S+)")),
)


def is_from_the_banner(claim: Claim, banners: Set[int]) -> bool:
    """`nvidia-smi` shows the newest CUDA that the driver supports, not one that is installed."""
    text, number = claim.line.text, claim.line.number
    is_near = number in banners or (number - 1 in banners and "CUDA Version:" in text)
    return claim.subject == CUDA and is_near and "nvcc" not in text


def printed(lines: Sequence[Line]) -> Iterator[Claim]:
    for line in lines:
        for subject, evidence, pattern in _PRINTED:
            if match := pattern.search(line.text):
                yield from claim_from(subject, ".".join(match.groups()), line, evidence)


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
                    yield from claim_from(subject, answer, line, VersionSource.LISTING)


# What a report says of the machine and its settings: GPU, operating system, Keras backend.


_CARD = re.compile(
    r"\b(?:GeForce|Quadro|Tesla|Titan|TITAN|[GR]TX ?A?\d{3,4}"
    r"|[AHVP]100|H200|A10G|A6000|T4|K80|L40S?)\b"
)
_GPU_AT_WORK = re.compile(
    r"\.cuda\(\)|[\"']cuda(?::\d)?[\"']|CUDAExecutionProvider|CU(?:DNN|BLAS)_STATUS|__cudnn\$"
    r"|CUDA error|device:GPU:\d|\[and-cuda\]|Is CUDA available: True"
)
_NO_GPU = re.compile(
    r"Is CUDA available: False|Using GPU in script\?: *no|\b(?:CPU[- ]only|only (?:on )?CPU)\b",
    re.IGNORECASE,
)
_SYSTEM = re.compile(
    r"\b(?:Ubuntu|Debian|CentOS|Fedora|RHEL|Windows|mac ?OS(?: X)?|OS ?X)\b(?: \d[\d.]{0,9}\b)?",
    re.IGNORECASE,
)
_BACKENDS = "tensorflow|jax|(?:py)?torch|theano|numpy|openvino"
_BACKEND_SETTING = re.compile(
    rf"KERAS_BACKEND\W{{1,8}}({_BACKENDS})\b|^Using ({_BACKENDS}) backend", re.IGNORECASE
)
_BACKEND_IN_WORDS = re.compile(
    rf"\b({_BACKENDS})(?: as(?: an?| the| my)?)? back ?end|\bback ?end\W{{1,4}}({_BACKENDS})\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Fact:
    value: str
    line: int


def read_gpu(lines: Sequence[Line]) -> Fact | None:
    """A sign that the reporter's run used an NVIDIA card."""
    return _first(_CARD, lines) or _first(_GPU_AT_WORK, lines)


def denies_gpu(lines: Sequence[Line]) -> bool:
    return _first(_NO_GPU, lines) is not None


def read_system(lines: Sequence[Line], fields: Sequence[Field]) -> Fact | None:
    for field in fields:
        is_asked = re.match(r"OS\b|Operating system|Platform", field.label, re.IGNORECASE)
        if is_asked and not field.line.post and (system := _SYSTEM.search(field.value)):
            return Fact(system[0], field.line.number)
    return _first(_SYSTEM, lines)


def read_backend(lines: Sequence[Line]) -> tuple[Fact | None, Fact | None]:
    """Keras's backend as the report sets it, and as it first speaks of it."""

    def named(fact: Fact | None) -> Fact | None:
        return fact and Fact(fact.value.lower().replace("pytorch", "torch"), fact.line)

    return named(_first(_BACKEND_SETTING, lines)), named(_first(_BACKEND_IN_WORDS, lines))


def _first(pattern: re.Pattern[str], lines: Sequence[Line]) -> Fact | None:
    for line in lines:
        if line.post or line.text.startswith("# os.") or not pattern.search(line.text):
            continue
        if match := pattern.search(without_examples(line.text)):
            return Fact(match[match.lastindex or 0], line.number)
    return None


# When a report was written, by its header or the time stamps in its logs.


_EARLIEST = date(2010, 1, 1)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_ISO = r"(?P<year>20\d\d)[-/](?P<month>\d\d)[-/](?P<day>\d\d)"
_HEADER = (
    r"(?:\b(?:commented|opened(?: this issue)?|reported|filed|posted|created)(?: on)?:?"
    r"|^date:|· description ·) +"
)
_HEADERS = [
    re.compile(_HEADER + day, re.IGNORECASE)
    for day in (
        _ISO,
        rf"{_MONTH} (?P<day>\d\d?),? (?P<year>20\d\d)",
        rf"(?:\w{{3}}, )?(?P<day>\d\d?) {_MONTH},? (?P<year>20\d\d)",
    )
]
_STAMPS = [
    re.compile(
        rf"^\W{{0,3}}(?:[A-Z]{{1,8}}\W{{1,3}})?{_ISO}[ T]\d\d:\d\d[\d:.,+Z]*+.*[A-Za-z]{{2}}"
    ),
    re.compile(rf"^\w{{3}} {_MONTH} +(?P<day>\d\d?) [\d:]{{8}} (?P<year>20\d\d)$", re.IGNORECASE),
]
_EPOCH = re.compile(r"[IWEF]0000 00:00:(\d{10})\.")


@dataclass(frozen=True)
class Dating:
    day: date
    basis: str
    line: int | None = None


def read_date(lines: Sequence[Line], today: date) -> Dating | None:
    for distance in (0, 1):
        own = [line for line in lines if line.distance == distance]
        headers = [x for x in _dates(own, _HEADERS, "the report's date") if x.day <= today]
        stamps = [*_dates(own, _STAMPS, "a time stamp in the log"), *_epochs(own)]
        stamps = [stamp for stamp in stamps if _EARLIEST <= stamp.day <= today]
        if headers or stamps:
            return headers[0] if headers else max(stamps, key=lambda stamp: stamp.day)
    return None


def _dates(lines: Sequence[Line], patterns: list[re.Pattern[str]], basis: str) -> Iterator[Dating]:
    for line in lines:
        for match in filter(None, (pattern.search(line.text[:200]) for pattern in patterns)):
            with suppress(ValueError):
                name = match["month"].lower()
                month = int(name) if name.isdigit() else _MONTHS.index(name) + 1
                yield Dating(date(int(match["year"]), month, int(match["day"])), basis, line.number)


def _epochs(lines: Sequence[Line]) -> Iterator[Dating]:
    for line in lines:
        if match := _EPOCH.match(line.text):
            day = datetime.fromtimestamp(int(match[1]), UTC).date()
            yield Dating(day, "a time stamp in the log", line.number)
