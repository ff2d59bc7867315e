"""When a report was written, by its header or the time stamps in its logs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime

from harness.intake.markup import Line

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
_STAMPS = [
    re.compile(
        rf"^\W{{0,3}}(?:[A-Z]{{1,8}}\W{{1,3}})?{_ISO}[ T]\d\d:\d\d[\d:.,+Z]*+.*[A-Za-z]{{2}}"
    ),
    re.compile(rf"^\w{{3}} {_MONTH} +(?P<day>\d\d?) [\d:]{{8}} (?P<year>20\d\d)$", re.IGNORECASE),
]
_EPOCH = re.compile(r"[IWEF]0000 00:00:(\d{10})\.")


@dataclass(frozen=True)
class Dating:
    day: date
    basis: str
    line: int | None = None


def read_date(lines: Sequence[Line], today: date) -> Dating | None:
    for distance in (0, 1):
        own = [line for line in lines if line.distance == distance]
        headers = [x for x in _dates(own, _HEADERS, "the report's date") if x.day <= today]
        stamps = [*_dates(own, _STAMPS, "a time stamp in the log"), *_epochs(own)]
        stamps = [stamp for stamp in stamps if _EARLIEST <= stamp.day <= today]
        if headers or stamps:
            return headers[0] if headers else max(stamps, key=lambda stamp: stamp.day)
    return None


def _dates(lines: Sequence[Line], patterns: list[re.Pattern[str]], basis: str) -> Iterator[Dating]:
    for line in lines:
        for match in filter(None, (pattern.search(line.text[:200]) for pattern in patterns)):
            with suppress(ValueError):
                name = match["month"].lower()
                month = int(name) if name.isdigit() else _MONTHS.index(name) + 1
                yield Dating(date(int(match["year"]), month, int(match["day"])), basis, line.number)


def _epochs(lines: Sequence[Line]) -> Iterator[Dating]:
    for line in lines:
        if match := _EPOCH.match(line.text):
            day = datetime.fromtimestamp(int(match[1]), UTC).date()
            yield Dating(day, "a time stamp in the log", line.number)
