"""Which lines of a report are a pasted traceback or log, rather than prose or code."""

import re
from collections.abc import Iterator, Sequence

from harness.failure import EXCEPTION, LOG_LINE, TRACEBACK_HEADER, starts_frame
from harness.intake.markup import Line

_INSTALLER_OR_TRAINING = re.compile(
    r"Requirement already satisfied: |Successfully (?:un)?installed |Found existing installation"
    r"|(?:Collecting|Downloading|Using cached|Uninstalling) [\w.-]+(?:[=<>]|-\d)"
    r"|\S+ \d\S* requires |Epoch \d+/\d|\d+/\d+ [\[\u2501]"
)


def log_lines(lines: Sequence[Line]) -> Iterator[Line]:
    """A traceback goes on while its lines look like frames and their source, indented or not."""
    inside, fence, after_frame = False, None, False
    for line in lines:
        text = line.text.strip("*")
        is_frame = bool(TRACEBACK_HEADER.search(text) or starts_frame(text))
        is_detail = after_frame or not text or line.raw[:1].isspace() or text[0] in "0123456789^(<"
        inside = is_frame or (inside and line.fence == fence and is_detail)
        is_exception = bool(EXCEPTION.match(text))
        if inside or is_exception or LOG_LINE.match(text) or _INSTALLER_OR_TRAINING.match(text):
            yield line
        ends_here = is_exception or (is_frame and bool(EXCEPTION.search(text)))
        inside = inside and not (ends_here and not TRACEBACK_HEADER.search(text[-40:]))
        fence, after_frame = line.fence, text.startswith('File "')
