"""Getting the text of a report from a file or a pipe."""

import codecs
import re
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import BinaryIO

from harness.errors import BadFile, Location

MAX_BYTES = 1_000_000
MAX_LINES = 30_000
_TRIM_IT = "Keep the description, the versions, the code and the end of the log, and try again."

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DOCUMENT_SIGNATURES = (b"%PDF-", b"{\\rtf")
_CONTROL_CHARACTER = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")


@dataclass(frozen=True)
class Post:
    """Where one message of a thread begins."""

    line: int
    by_reporter: bool


@dataclass(frozen=True)
class Report:
    origin: str
    """The file name or address, for messages."""
    text: str
    name: str | None = None
    """What to call the scenario, if the origin suggests something."""
    opened: date | None = None
    replies: tuple[Post, ...] | None = None
    """None where the text itself must tell."""


def read_file(path: Path) -> Report:
    try:
        with path.open("rb") as file:
            return read_stream(file, str(path), name=path.stem)
    except OSError as error:
        raise BadFile.at(
            Location(str(path)),
            f"cannot read the report: {error.strerror or error}",
            "Give a text file, `-` for standard input, or the URL of a GitHub issue.",
        ) from error


def read_stream(stream: BinaryIO, origin: str, name: str | None = None) -> Report:
    where = Location(origin)
    data = stream.read(MAX_BYTES + 1)
    text = _decode(data)
    if data.startswith(_DOCUMENT_SIGNATURES) or _is_binary(text):
        raise BadFile.at(where, "this is a binary file, not text", "Save the report as plain text.")
    if len(data) > MAX_BYTES or max(text.count("\n"), text.count("\r")) > MAX_LINES:
        cause = (
            f"the report is too large: the limits are {MAX_BYTES:,} bytes and {MAX_LINES:,} lines"
        )
        raise BadFile.at(where, cause, _TRIM_IT)
    if not text.strip():
        raise BadFile.at(where, "the report is empty", "Paste the text of the bug report into it.")
    return Report(origin, text, name)


def _decode(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    for encoding, high_bytes in (("utf-16-le", data[1:400:2]), ("utf-16-be", data[:400:2])):
        if high_bytes.count(0) > 0.9 * len(high_bytes):
            return data.decode(encoding, "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        # One stray byte in a log should not garble every other accent.
        text = data.decode("utf-8-sig", "replace")
        is_mostly_utf8 = len(text.replace("\ufffd", "").encode()) > len(text.replace("\ufffd", ""))
        return text if is_mostly_utf8 else data.decode("cp1252", "replace")


def _is_binary(text: str) -> bool:
    sample = text[:8192].rstrip("\x00") or text[:8192]  # A crash can pad a log with zeros.
    return len(_CONTROL_CHARACTER.findall(sample)) > 2 + len(sample) // 50
