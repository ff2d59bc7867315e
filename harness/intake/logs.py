"""Recognising tracebacks and log lines."""

import re
from collections.abc import Iterator, Sequence

from harness.intake.markup import Line

TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
EXCEPTION = re.compile(
    r"(?<![\w.])(?:\w{1,40}\.){0,8}"
    r"((?:[A-Z_]\w{0,60})?(?:Error|Exception)|StopIteration|Fail|InvalidArgument|Unsupported"
    r"|BackendCompilerFailed)(?::(?: +|$)|$)"
)
_FRAME = re.compile(
    r'File "[^"]{1,400}", line \d|File \S{1,400}:\d+, in |Cell In ?\[|Input In \[|<ipython-input-'
    r"|-+> ?\d+ |\[?[~/]\S{1,400} in [\w<]"
)
_LOG = re.compile(
    r"\[?\d{4}-\d\d-\d\d[ T]\d\d:\d\d|[IWEF]\d{4} \d\d:|\[?(?:WARNING|INFO|ERROR|DEBUG)\b[]: ]"
    r"|Requirement already satisfied: |Successfully (?:un)?installed |Found existing installation"
    r"|(?:Collecting|Downloading|Using cached|Uninstalling) [\w.-]+(?:[=<>]|-\d)"
    r"|\S+ \d\S* requires |Epoch \d+/\d|\d+/\d+ [\[\u2501]|(?:\S{1,400}:\d+: )?\w{0,40}Warning: "
)


def log_lines(lines: Sequence[Line]) -> Iterator[Line]:
    """A traceback goes on while its lines look like frames and their source, indented or not."""
    inside, fence, after_frame = False, None, False
    for line in lines:
        text = line.text.strip("*")
        is_frame = bool(TRACEBACK.search(text) or _FRAME.match(text))
        is_detail = after_frame or not text or line.raw[:1].isspace() or text[0] in "0123456789^(<"
        inside = is_frame or (inside and line.fence == fence and is_detail)
        is_exception = bool(EXCEPTION.match(text))
        if inside or is_exception or _LOG.match(text):
            yield line
        ends_here = is_exception or (is_frame and bool(EXCEPTION.search(text)))
        inside = inside and not (ends_here and not TRACEBACK.search(text[-40:]))
        fence, after_frame = line.fence, text.startswith('File "')
