"""Reading a whole report into `Findings`, with the GPU, system, Keras backend and date.

Reading guesses nothing. Every finding has the number of its line.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Literal

from harness.frameworks import KERAS_BACKENDS, catalogue, family
from harness.intake.blocks import lay_out
from harness.intake.inputs import modules_in
from harness.intake.markdown import PostKind, ReportLine, split_lines
from harness.intake.output import ShownOutput, read_output
from harness.intake.packages import CUDA, CUDNN, PLATFORM, PYTHON, Claim, HasRelease, Vocabulary
from harness.intake.script import ReportScript, given_script, read_command, read_script
from harness.intake.source import Linked, Report
from harness.intake.stacks import Stacks, read_stacks
from harness.intake.symptom import ReportedSymptom, read_symptom, shown_exceptions
from harness.intake.variables import Variables, read_variables
from harness.intake.versions import FormField, fields_in, pinned_names, without_examples
from harness.intake.wanted import WantedError, read_right_error, read_wanted_error

_BACKENDS = "|".join((*KERAS_BACKENDS, "pytorch", "numpy", "openvino"))
_BACKEND_SETTING = re.compile(
    rf"KERAS_BACKEND\W{{1,8}}({_BACKENDS})\b|^Using ({_BACKENDS}) backend", re.IGNORECASE
)
_BACKEND_IN_WORDS = re.compile(
    rf"\b({_BACKENDS})(?: as(?: an?| the| my)?)? back ?end|\bback ?end\W{{1,4}}({_BACKENDS})\b",
    re.IGNORECASE,
)
_NIGHTLY = re.compile("|".join(name for name in catalogue() if name.endswith("-nightly")))
_GPU_MODEL = re.compile(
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

Complaint = Literal["time", "memory", "warning", "crash", "hang", "output"]
_COMPLAINTS: dict[Complaint, re.Pattern[str]] = {
    "memory": re.compile(r"memory (?:leak|usage|use|consumption)|more memory|leaks? memory", re.I),
    "time": re.compile(
        r"\bslow(?:e[dr]|ly|ness|down|s down)?\b|\bperf(?:ormance)?(?::| (?:regr|degr|drop))"
        r"|\b(?:takes?|took) [\w* ]{0,30}(?:as long|longer)",
        re.IGNORECASE,
    ),
    "warning": re.compile(r"\b(?:warns|\w*warnings?)\b", re.IGNORECASE),
    "crash": re.compile(
        r"(?<!\bno )(?<!nothing )(?<!without )(?<!absolute )(?<!relative )(?<!rounding )"
        r"\b(?:crash\w*|rais(?:es|ed)|throws|errors?|exception|broke)\b",
        re.IGNORECASE,
    ),
    "hang": re.compile(
        r"\b(?:hangs|hanging|deadlocks?|infinite loop|never (?:returns|finishes|terminates))\b"
        r"|\b(?:a|to) hang\b",
        re.IGNORECASE,
    ),
    "output": re.compile(r"\b(?:wrong|incorrect)\W(?:\w+ )?(?:result|value|output|answer)", re.I),
}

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
_LONE_DATE = [re.compile(rf"^{_ISO}$")]
_BASIS = "the report's date"
# A log's time stamp needs words after it, or it may be a row of data. The second is `date`'s
# output.
_STAMPS = [
    re.compile(
        rf"^\W{{0,3}}(?:[A-Z]{{1,8}}\W{{1,3}})?{_ISO}[ T]\d\d:\d\d[\d:.,+Z]*+.*[A-Za-z]{{2}}"
    ),
    re.compile(rf"^\w{{3}} {_MONTH} +(?P<day>\d\d?) [\d:]{{8}} (?P<year>20\d\d)$", re.IGNORECASE),
]
# Abseil logs the Unix time until it is initialised.
_EPOCH = re.compile(r"[IWEF]0000 00:00:(\d{10})\.")


@dataclass(frozen=True)
class Fact:
    value: str
    line: int


@dataclass(frozen=True)
class ReportDate:
    value: date
    basis: str
    """What the date was taken from, for messages."""
    line: int | None = None


@dataclass(frozen=True)
class Findings:
    """The facts parsed from a bug report: versions, script, symptom, date and hardware."""

    origin: str
    title: str
    stacks: Stacks
    script: ReportScript | None
    symptom: ReportedSymptom | None
    exceptions: Sequence[ReportedSymptom]
    """Each that the output shows. A transcript may have several."""
    wanted_error: WantedError | None
    right_error: str | None
    """The exception that should be raised in place of the symptom."""
    variables: Variables
    date: ReportDate | None
    gpu: Fact | None
    system: Fact | None
    backend: Fact | None
    nightly: Fact | None
    """A nightly build that the report names, such as `keras-nightly`."""
    output: ShownOutput
    complaint: Complaint | None
    """What the first post's sentences complain of."""
    linked: Linked

    @property
    def packages(self) -> Mapping[str, Claim]:
        return {name: claim for name, claim in self.stacks.failing.items() if name not in PLATFORM}

    def with_symptom(self, pattern: str) -> "Findings":
        """Return a copy in which the regex `pattern` replaces the report's own symptom."""
        symptom = ReportedSymptom(pattern, 0)
        unwished = replace(self, wanted_error=None, right_error=None)
        return replace(unwished, symptom=symptom, exceptions=(), complaint=None)

    def version(self, subject: str) -> str | None:
        claim = self.stacks.failing.get(subject)
        return claim.version if claim else None


def read_report(
    report: Report, today: date, code: str | None = None, has_release: HasRelease | None = None
) -> Findings:
    """Parse a bug report into `Findings`. If given, `code` replaces the report's own script.

    `has_release(package, version)` helps to match a bare version number to its package.
    """
    lines = split_lines(report)
    layout = lay_out(lines)
    fields = list(fields_in(layout.text))
    script = read_script(layout.blocks) if code is None else given_script(code)
    script = script and replace(script, modules=modules_in(report.linked.files))
    imported = script.packages if script else []
    vocabulary = Vocabulary([*imported, *pinned_names(lines)], has_release)
    symptom, output = read_symptom(layout), read_output(layout)
    wanted = read_wanted_error(layout.text, symptom, output.expected)
    stacks = read_stacks(layout, fields, imported, vocabulary, wants_an_error=bool(wanted))
    if script is None and symptom:
        script = read_command(lines, stacks.failing.keys() - PLATFORM)
    opened = ReportDate(report.opened, "the day the issue was opened") if report.opened else None
    return Findings(
        origin=report.origin,
        title=next((line.text.strip("#* ") for line in layout.text if line.text), ""),
        stacks=stacks,
        script=script and _allowing_python_2(script, stacks.failing.get(PYTHON)),
        symptom=None if wanted else symptom,
        exceptions=shown_exceptions(layout),
        wanted_error=wanted,
        right_error=read_right_error(layout.text, symptom),
        variables=read_variables(layout),
        date=opened or _date(lines, today),
        gpu=_gpu(lines, stacks),
        system=_system(layout.text, fields),
        backend=_backend(lines, stacks),
        nightly=_first(_NIGHTLY, layout.text),
        output=output,
        complaint=_complaint(layout.text, script),
        linked=report.linked,
    )


def _complaint(text: Sequence[ReportLine], script: ReportScript | None) -> Complaint | None:
    if script and script.timed_lines:
        return "time"
    # A form's headings say nothing about this report, but its title does.
    sentences = [line for line in text if not line.fence and not line.text.startswith("##")]
    return next((kind for kind, words in _COMPLAINTS.items() if _first(words, sentences)), None)


def _allowing_python_2(script: ReportScript, python: Claim | None) -> ReportScript:
    """If the report uses Python 2, drop the script's warnings about `print x` and `xrange`."""
    if python and python.version.startswith("2"):
        problems = [
            x for x in script.problems if "Missing parentheses" not in x and "xrange" not in x
        ]
        return replace(script, problems=tuple(problems))
    return script


def _gpu(lines: Sequence[ReportLine], stacks: Stacks) -> Fact | None:
    """Return the text in a report that shows an NVIDIA GPU was used, or None."""
    if _first(_NO_GPU, lines):
        return None
    toolkit = stacks.failing.get(CUDA) or stacks.failing.get(CUDNN)
    named = Fact(f"{toolkit.subject} {toolkit.version}", toolkit.line.number) if toolkit else None
    return _first(_GPU_MODEL, lines) or _first(_GPU_AT_WORK, lines) or named


def _system(lines: Sequence[ReportLine], fields: Sequence[FormField]) -> Fact | None:
    for field in fields:
        is_asked = re.match(r"OS\b|Operating system|Platform", field.label, re.IGNORECASE)
        if is_asked and not field.line.post and (system := _SYSTEM.search(field.value)):
            return Fact(system[0], field.line.number)
    return _first(_SYSTEM, lines)


def _backend(lines: Sequence[ReportLine], stacks: Stacks) -> Fact | None:
    """Return the Keras backend that the report uses, guessing if it is not set explicitly."""
    fact = _first(_BACKEND_SETTING, lines)
    if not fact and "keras" in {*stacks.failing, *stacks.suspects[:1]}:
        fact = _first(_BACKEND_IN_WORDS, lines)
        versioned = [x for x in stacks.failing.values() if family(x.subject) in KERAS_BACKENDS]
        if len(versioned) == 1 and not (fact and fact.line < versioned[0].line.number):
            return Fact(family(versioned[0].subject), versioned[0].line.number)
    return fact and Fact(fact.value.lower().replace("pytorch", "torch"), fact.line)


def _first(pattern: re.Pattern[str], lines: Sequence[ReportLine]) -> Fact | None:
    """Return a pattern's first match in the opening post, ignoring issue-template examples."""
    for line in lines:
        if line.post or line.text.startswith("# os.") or not pattern.search(line.text):
            continue
        if match := pattern.search(without_examples(line.text)):
            return Fact(match[match.lastindex or 0], line.number)
    return None


def _date(lines: Sequence[ReportLine], today: date) -> ReportDate | None:
    """Return the date in the report's header, falling back to the latest time stamp in its logs."""
    for kind in (PostKind.FIRST, PostKind.REPORTERS_REPLY):
        own = [line for line in lines if line.post_kind == kind]
        # Further down, a date that stands alone may be a script's output.
        top = [line for line in own if line.text and not line.fence][:2]
        for header in (*_dates(own, _HEADERS, _BASIS), *_dates(top, _LONE_DATE, _BASIS)):
            if header.value <= today:
                return header
        stamps = [*_dates(own, _STAMPS, "a time stamp in the log"), *_epochs(own)]
        stamps = [stamp for stamp in stamps if _EARLIEST <= stamp.value <= today]
        if stamps:
            return max(stamps, key=lambda stamp: stamp.value)
    return None


def _dates(
    lines: Sequence[ReportLine], patterns: list[re.Pattern[str]], basis: str
) -> Iterator[ReportDate]:
    for line in lines:
        for pattern in patterns:
            if match := pattern.search(line.text[:200]):
                with suppress(ValueError):  # such as February 30
                    name = match["month"].lower()
                    month = int(name) if name.isdigit() else _MONTHS.index(name) + 1
                    value = date(int(match["year"]), month, int(match["day"]))
                    yield ReportDate(value, basis, line.number)


def _epochs(lines: Sequence[ReportLine]) -> Iterator[ReportDate]:
    for line in lines:
        if match := _EPOCH.match(line.text):
            day = datetime.fromtimestamp(int(match[1]), UTC).date()
            yield ReportDate(day, "a time stamp in the log", line.number)
