"""Collecting every problem of a file, rather than stopping at the first."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from harness.errors import BadFile, Location, Problem
from harness.matrix import limits
from harness.text import nearest, printable, without_logins

Item = TypeVar("Item")
Value = TypeVar("Value")


class Abandoned(BadFile):
    """The file is past a limit, so reading stops here."""


class Problems:
    def __init__(self) -> None:
        # An anchored value is read once for each alias, and reported once.
        self._found: dict[Problem, None] = {}
        self.reports = 0

    def add(self, error: BadFile) -> None:
        self.reports += 1
        self._found.update(dict.fromkeys(error.problems))
        if isinstance(error, Abandoned):
            raise Abandoned(self._in_order()) from None
        if max(len(self._found), self.reports // 10) > limits.PROBLEMS:
            shown = self._in_order()[: limits.PROBLEMS]
            where = Location(shown[0].where.file)
            more = Problem(where, "Reading stopped here.", "Mend these, and run again.")
            raise Abandoned([*shown, more]) from None

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Note what the block raises, and go on after it."""
        try:
            yield
        except BadFile as error:
            self.add(error)

    def raise_any(self) -> None:
        if self._found:
            raise BadFile(self._in_order())

    def _in_order(self) -> list[Problem]:
        return sorted(self._found, key=lambda each: (each.where.file, each.where.line or 0))


class Budget:
    """Counts toward a limit, and abandons the file once it is passed."""

    def __init__(self, limit: int, what: str) -> None:
        self._limit = limit
        self._what = what
        self.spent = 0

    def spend(self, amount: int, where: Location) -> None:
        self.spent += amount
        if self.spent > self._limit:
            cause = f"Here the matrix passes the limit of {self._limit:,} {self._what}."
            raise Abandoned.at(where, cause, "Use fewer or shorter lists, or split the file.")


def each(read: Callable[[Item], Value], items: Iterable[Item]) -> tuple[Value, ...]:
    """Read every item, and raise the problems of all of them together."""
    problems = Problems()
    values = []
    for item in items:
        with problems.noting():
            values.append(read(item))
    problems.raise_any()
    return tuple(values)


def quoted(text: str) -> str:
    """A user's text as it stands in a message: short, on one line, and with no login."""
    text = printable(without_logins(text[:4096])).replace("\n", "\\n")
    return f"`{text if len(text) <= 80 else text[:77] + '...'}`"


def listed(words: Iterable[str], most: int = 8) -> str:
    words = list(words)
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def suggestion(word: str, choices: Iterable[str], most: int = 8) -> str:
    """The remedy for a word that is not among the choices."""
    choices = list(choices)
    # Comparing is slow, so in a long list only the alphabetical neighbours take part.
    word = word[: limits.NAME_CHARACTERS].lower()
    ordered = sorted([*choices, word])
    place = ordered.index(word)
    del ordered[place]
    if match := nearest(word, ordered[max(0, place - 100) : place + 100]):
        return f"Did you mean `{match}`?"
    return f"Choose from: {listed(choices, most)}." if choices else "There are none to choose from."
