"""Text from a file that a person saved, in whatever encoding their editor chose."""

import json
from pathlib import Path

from harness.errors import BadFile, Location

UNDECODABLE = "\ufffd"


def read_source(path: Path, limit: int) -> str:
    """Bytes that do not decode become `UNDECODABLE`: they are harmless in a comment."""
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        cause = f"The file is larger than the limit of {limit >> 20} MiB."
        raise BadFile.at(Location(str(path)), cause, "Check the path, or split the file.")
    return tidy(content.decode(json.detect_encoding(content), "replace"))


def tidy(text: str) -> str:
    """Without byte order marks or a DOS end-of-file mark, and with Unix line ends."""
    text = text.lstrip("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\n\ufeff", "\n").rstrip("\n").removesuffix("\x1a") + "\n"
