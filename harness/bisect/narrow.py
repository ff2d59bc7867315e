"""Delta debugging: from all that differs between two environments to what brings the bug."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from harness.bisect.examiner import Mark

S = TypeVar("S")


def smallest_set(suspects: tuple[S, ...], mark: Callable[[tuple[S, ...]], Mark]) -> tuple[S, ...]:
    """Suspects that bring the bug together, and no longer do if any one of them is left out.

    All of `suspects` must bring it, and none of them must not. Earlier ones are tried first, and
    `mark` is asked about some sets more than once.
    """
    parts = 2
    while len(suspects) > 1:
        parts = min(parts, len(suspects))
        for smaller, next_parts in _reductions(suspects, parts):
            if mark(smaller) == "bad":
                suspects, parts = smaller, next_parts
                break
        else:
            if parts == len(suspects):
                break
            parts *= 2
    return suspects


def _reductions(suspects: tuple[S, ...], parts: int) -> Iterator[tuple[tuple[S, ...], int]]:
    """Each part alone, then all but each part, with the number of parts to cut it into next."""
    size = len(suspects)
    cuts = [(size * part // parts, size * (part + 1) // parts) for part in range(parts)]
    for start, stop in cuts:
        yield suspects[start:stop], 2
    for start, stop in cuts if parts > 2 else ():
        yield suspects[:start] + suspects[stop:], parts - 1
