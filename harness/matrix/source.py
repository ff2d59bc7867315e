"""Text from a file that a person saved, in whatever encoding their editor chose."""

import json
import re
from pathlib import Path

from harness.errors import BadFile, Location

UNDECODABLE = "\ufffd"
# Left in a symptom, these would keep it from ever matching, and the bug would pass.
_PASTED = str.maketrans("\xa0\u202f", "  ", "\ufeff\u200b\u2060\xad")
_MARKDOWN_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_DOS_END_OF_FILE = "\x1a"


def read_source(path: Path, limit: int) -> str:
    """Bytes that do not decode become `UNDECODABLE`: they are harmless in a comment."""
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        cause = f"The file is larger than the limit of {limit >> 20} MiB."
        raise BadFile.at(Location(str(path)), cause, "Check the path, or split the file.")
    return tidy(content.decode(json.detect_encoding(content), "replace"))


def tidy(text: str) -> str:
    """Without what editors and web pages leave behind. Every line keeps its number."""
    text = re.sub(r"\r\r\n|\r\n?", "\n", text).translate(_PASTED)
    text = _MARKDOWN_FENCE.sub("", text)
    return text.rstrip("\n").removesuffix(_DOS_END_OF_FILE) + "\n"
