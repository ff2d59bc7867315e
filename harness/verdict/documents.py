"""Comparing text, CSV and JSON files by value."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from harness.matrix.model import Tolerance
from harness.text import shortened, without_colour
from harness.verdict.model import OutputDifference
from harness.verdict.tally import Tally, Undecided, Unreadable, extra, missing

MAX_JSON_BYTES = 32 << 20
MAX_LINE_LENGTH = 16 << 20
_MAX_PARTS = 200
"""A file with more columns or keys than this is reported as one output."""
_MAX_DIGITS = 400
_MAX_HEADER = 200

_DIGITS = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_ONE_NUMBER = re.compile(rf"[-+]?(?:{_DIGITS}|nan|inf|infinity)", re.I | re.A)
# Digits in a name (`float32`), a version (`1.5.2`) or a hash (`3e4f`) are text. A unit may follow.
_NUMBER_IN_TEXT = re.compile(
    rf"(?:(?<![\w.])|(?<=\.\.))[-+]?(?:(?>{_DIGITS})(?!\.\d|[a-z]+\d)|(?:nan|inf|infinity)\b)"
    rf"|[-+](?>{_DIGITS})(?=j)",  # the imaginary part of a complex number
    re.I | re.A,
)


class _Nothing:
    """Stands for a line, a field or a key that one side lacks."""

    def __repr__(self) -> str:
        return "nothing"


_NOTHING = _Nothing()


def compare_text(
    name: str, ours: Path, theirs: Path, tolerance: Tolerance
) -> Iterator[OutputDifference]:
    """Compare line by line: the numbers within the tolerance, and the words exactly."""
    tally = Tally(name, tolerance)
    pairs = zip_longest(_lines(ours), _lines(theirs))
    for number, (our_line, their_line) in enumerate(pairs, 1):
        _compare_words(tally, f"line {number}", our_line, their_line)
    yield tally.result()


def compare_table(
    name: str, ours: Path, theirs: Path, tolerance: Tolerance
) -> Iterator[OutputDifference]:
    """Compare CSV or TSV field by field. Under a header, each column is an output of its own."""
    rows: Iterator[tuple[list[str] | None, list[str] | None]]
    rows = zip_longest(_rows(ours), _rows(theirs))
    our_header, header = next(rows, (None, None))
    whole, columns = Tally(name, tolerance), {}
    if header and _is_header(header):
        columns = {at: Tally(f"{name}[{title}]", tolerance) for at, title in enumerate(header)}
        if our_header != header:
            shown = [shortened(",".join(row or ()), _MAX_HEADER) for row in (our_header, header)]
            whole.changes.append(f"its header is {shown[0]!r}, not {shown[1]!r}")
    else:
        rows = chain([(our_header, header)], rows)
    our_count = their_count = 0
    for number, (our_row, their_row) in enumerate(rows, 1):
        our_count += our_row is not None
        their_count += their_row is not None
        if our_row is None or their_row is None:
            continue
        for at, pair in enumerate(zip_longest(our_row, their_row)):
            place = f"row {number}" if at in columns else f"row {number}, column {at + 1}"
            # As text, since a field may hold several numbers: `numpy.savetxt` parts them by spaces.
            _compare_words(columns.get(at, whole), place, *pair)
    if our_count != their_count:
        whole.changes.append(f"its count of rows is {our_count:,}, not {their_count:,}")
    yield from _results(whole, columns.values())


def compare_json(
    name: str, ours: Path, theirs: Path, tolerance: Tolerance
) -> Iterator[OutputDifference]:
    """Compare JSON whatever its layout. Each key of an object is an output of its own."""
    our_value, their_value = _json_file(ours), _json_file(theirs)
    are_objects = isinstance(our_value, dict) and isinstance(their_value, dict)
    if not are_objects or len(their_value) > _MAX_PARTS:
        tally = Tally(name, tolerance)
        _compare_values(tally, "", our_value, their_value)
        yield tally.result()
        return
    for key in their_value | our_value:
        label = f"{name}[{key}]"
        if key not in our_value:
            yield missing(label, tolerance)
        elif key not in their_value:
            yield extra(label, tolerance)
        else:
            tally = Tally(label, tolerance)
            _compare_values(tally, "", our_value[key], their_value[key])
            yield tally.result()


def compare_json_lines(
    name: str, ours: Path, theirs: Path, tolerance: Tolerance
) -> Iterator[OutputDifference]:
    tally = Tally(name, tolerance)
    records = [map(_json, filter(str.strip, _lines(path))) for path in (ours, theirs)]
    for number, pair in enumerate(zip_longest(*records, fillvalue=_NOTHING), 1):
        _compare_values(tally, f"record {number}", *pair)
    yield tally.result()


def _compare_words(tally: Tally, place: str, ours: str | None, theirs: str | None) -> None:
    """Compare a line or a field, which is None where one side lacks it."""
    our_words, our_numbers = _split(ours or "")
    their_words, their_numbers = (
        (our_words, our_numbers) if ours == theirs else _split(theirs or "")
    )
    if our_words != their_words:
        shown = [_NOTHING if text is None else _value(text.rstrip("\n")) for text in (ours, theirs)]
        tally.size += 1
        tally.differing += 1
        tally.offer_worst(place, shown[0], shown[1], math.nan)
    elif their_numbers:
        for pair in zip(our_numbers, their_numbers, strict=True):
            tally.compare(place, *pair)
    elif any(their_words):
        tally.size += 1


def _is_header(row: list[str]) -> bool:
    are_words = all(not field or re.search(r"\w", "".join(_split(field)[0])) for field in row)
    return are_words and len(set(row)) == len(row) <= _MAX_PARTS


def _results(whole: Tally, parts: Iterable[Tally]) -> list[OutputDifference]:
    """Return the parts' results, after that of the whole file if it has any of its own."""
    results = [part.result() for part in parts]
    own = whole.result()
    return [own, *results] if own.differs or own.size or not results else results


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        while line := file.readline(MAX_LINE_LENGTH):
            if len(line) == MAX_LINE_LENGTH:
                raise Undecided(f"has a line of over {MAX_LINE_LENGTH >> 20} MiB; save it as .npy")
            yield line


def _split(line: str) -> tuple[list[str], list[object]]:
    """Return a line's numbers, and the text around them without the spaces that align them."""
    words, numbers, end = [], [], 0
    line = without_colour(line)
    for match in _NUMBER_IN_TEXT.finditer(line):
        words.append(line[end : match.start()].strip())
        numbers.append(_value(match[0]))
        end = match.end()
    return [*words, line[end:].strip() if words else line.rstrip()], numbers


def _value(text: str) -> object:
    """Return the number that the text spells, or else the text."""
    word = text.strip()
    if len(word) > _MAX_DIGITS or not _ONE_NUMBER.fullmatch(word):
        return text
    if word.lstrip("+-").isdigit():
        return int(word)
    number = float(word)
    # A hash such as `12e4567` is no infinity.
    return text if abs(number) == float("inf") and word[-1].isdigit() else number


def _rows(path: Path) -> Iterator[list[str]]:
    csv.field_size_limit(MAX_LINE_LENGTH)
    delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
    try:
        yield from filter(None, csv.reader(_lines(path), delimiter=delimiter))
    except csv.Error as error:
        raise Unreadable(f"is not CSV ({error})") from error


def _json_file(path: Path) -> Any:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise Undecided(f"is over {MAX_JSON_BYTES >> 20} MiB of JSON; save it as .jsonl or .npz")
    return _json(path.read_bytes())


def _json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise Unreadable(f"is not JSON ({error})") from error


def _compare_values(tally: Tally, place: str, ours: Any, theirs: Any) -> None:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in theirs | ours:
            pair = ours.get(key, _NOTHING), theirs.get(key, _NOTHING)
            _compare_values(tally, f"{place}[{key!r}]", *pair)
    elif isinstance(ours, list) and isinstance(theirs, list):
        if len(ours) != len(theirs) and not tally.changes:
            where = f" at {place}" if place else ""
            tally.changes.append(f"its length{where} is {len(ours):,}, not {len(theirs):,}")
        for index, pair in enumerate(zip(ours, theirs, strict=False)):
            _compare_values(tally, f"{place}[{index}]", *pair)
    else:
        tally.compare(place, ours, theirs)
