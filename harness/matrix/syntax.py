"""YAML's parser, and its complaints put in a user's terms."""

import re
from collections.abc import Iterator

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import Event
from ruamel.yaml.reader import Reader, ReaderError

from harness.errors import BadFile, Location
from harness.matrix.problems import listed

QUOTE_IT = 'Put the value in quotes, as in ">=2.15", "*" or "*-gpu".'
_TAB_INDENT = re.compile(r" *\t\s*[^\s#]")
_REMEDIES = {
    "block scalar": QUOTE_IT,
    "alias": QUOTE_IT,
    "cannot start any token": QUOTE_IT,
    "escape": "Use single quotes: between double quotes, a backslash starts an escape.",
    "quoted scalar": "Close the quotes.",
    "flow": "Close each bracket, separate items by commas, and quote any with `[`, `{` or `,`.",
    "mapping values": "Check the indentation, and put quotes around a value that holds `: `.",
    "simple key": "Write `key: value`, with a space after the colon.",
}


class _TabBlindReader(Reader):
    """YAML allows a tab between words, and the scanner does not. Values keep what was typed."""

    def peek(self, index: int = 0) -> str:
        character: str = super().peek(index)
        return " " if character == "\t" else character


def events(text: str, file: str) -> Iterator[Event]:
    yaml = YAML(typ="safe", pure=True)
    if "\t" in text:
        _refuse_tab_indents(text, file)
        yaml.Reader = _TabBlindReader
    line = 1
    try:
        for event in yaml.parse(text):
            line = event.end_mark.line + 1
            yield event
    except ReaderError as error:
        where = Location(file, text.count("\n", 0, error.position) + 1)
        cause = f"The file holds a control character (U+{error.character:04X})."
        raise BadFile.at(where, cause, "Remove it, or check that this is a text file.") from error
    except MarkedYAMLError as error:
        raise _explained(error, file) from error
    except (AssertionError, ValueError, OverflowError) as error:
        # The parser's own faults, on `%YAML 1.3` and on an escape beyond Unicode.
        where = Location(file, line)
        remedy = "Remove any `%` directive, and use single quotes around backslashes."
        raise BadFile.at(where, "This is not valid YAML.", remedy) from error


def _refuse_tab_indents(text: str, file: str) -> None:
    if lines := [n for n, line in enumerate(text.split("\n"), 1) if _TAB_INDENT.match(line)]:
        others = f", here and on lines {listed(map(str, lines[1:]))}" if lines[1:] else ""
        cause = "The line is indented with a tab, which YAML forbids."
        raise BadFile.at(Location(file, lines[0]), cause, f"Indent with spaces{others}.")


def _explained(error: MarkedYAMLError, file: str) -> BadFile:
    complaint = ", ".join(filter(None, (error.context, error.problem)))
    # What was left open is noticed only lines later.
    left_open = any(word in (error.context or "") for word in ("flow", "quoted", "simple key"))
    mark = error.context_mark if left_open and error.context_mark else error.problem_mark
    remedy = next(
        (remedy for sign, remedy in _REMEDIES.items() if sign in complaint),
        "Check the indentation and the quotes, here and on the line before.",
    )
    where = Location(file, mark.line + 1 if mark else None)
    return BadFile.at(where, f"This is not valid YAML: {complaint}.", remedy)
