"""Versions in what other tools print: interpreters, nvcc, nvidia-smi, and tracebacks' paths."""

import re
from collections.abc import Iterator, Sequence, Set

from harness.intake.catalogue import CUDA, CUDNN, DRIVER, PYTHON, Vocabulary
from harness.intake.claims import Claim, Evidence, claim_from
from harness.intake.markup import Line

_ASKED = re.compile(r"(?<![\w.])(\w{1,40})\.(?:__version__|version(?:\.VERSION|\.cuda)?)(?![\w.])")
_ANSWER = re.compile(r"[\s)]*(?:#|Out\[\d+\]:|[-=]+>|==?|:|is|returns|gives|prints)?[\s'\"`]*")
_PRINTED = (
    (PYTHON, Evidence.LISTING, re.compile(r"^Python (\S+) (?:\(|\|)")),
    (PYTHON, Evidence.LISTING, re.compile(r"^platform \w+ -- Python (\S+)")),
    (PYTHON, Evidence.PATH, re.compile(r"^python([23])$", re.IGNORECASE)),
    (PYTHON, Evidence.PATH, re.compile(r"[/\\]python(\d\.\d{1,2})[/\\]", re.IGNORECASE)),
    (PYTHON, Evidence.PATH, re.compile(r"[/\\]Python(\d)(\d{1,2})(?:-32)?[/\\]")),
    (CUDA, Evidence.BUILD, re.compile(r"CUDA used to build \w+: (\S+)")),
    (CUDA, Evidence.LISTING, re.compile(r"Cuda compilation tools, release (\S+)")),
    (CUDA, Evidence.LISTING, re.compile(r"nvidia-cuda-runtime-cu\d\d(?:==| +)(\S+)")),
    (CUDNN, Evidence.LISTING, re.compile(r"nvidia-cudnn-cu\d\d(?:==| +)(\S+)")),
    (CUDNN, Evidence.PATH, re.compile(r"Loaded cuDNN version (?:(\d)0?(\d)\d\d)\b")),
    (CUDNN, Evidence.PATH, re.compile(r"/libcudnn\.so\.(\d+\.\d\S*)")),
    (DRIVER, Evidence.LISTING, re.compile(r"Driver Version: (\S+)")),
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
                    yield from claim_from(subject, answer, line, Evidence.LISTING)
