"""What a report says of the machine and its settings: GPU, operating system, Keras backend."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.intake.fields import Field, without_examples
from harness.intake.markup import Line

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
