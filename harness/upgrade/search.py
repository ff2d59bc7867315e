"""Moving a stack forward as far as it passes, and finding what holds the rest back. Pure.

The search only ever moves from one stack that passed to another, so it ends on a tested one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from packaging.version import Version

Stack = Mapping[str, str]
"""The version of each package."""


@dataclass(frozen=True)
class Attempt:
    """What came of moving some packages."""

    status: Literal["pass", "fail", "untested"]
    stack: Stack = field(default_factory=dict)
    """All that was installed. The resolver may have moved more than was asked for."""
    scenario: str | None = None
    reason: str = ""
    suspects: tuple[str, ...] = ()
    """The packages that moved, the likeliest cause of the failure first."""


@dataclass(frozen=True)
class Hold:
    """A package that stays behind, with the next release that was tried, and how that went."""

    name: str
    bad: str
    attempt: Attempt


class StackTester(Protocol):
    """Resolves and tests stacks. Asking about the same one again costs no run."""

    def attempt(self, start: Stack, moves: Stack) -> Attempt:
        """Move these packages, keep the others where possible, and run the scenarios."""

    def newest(self, kept: Stack) -> Stack:
        """Return the newest versions that go with the `kept` ones."""

    def releases(self, name: str, above: str, up_to: str) -> Sequence[str]:
        """Return the package's releases in that span, oldest first, ending with `up_to`."""


def newest_passing(stacks: StackTester, start: Stack) -> tuple[Stack, list[Hold]]:
    """Return the newest stack that passes, and the packages that could not move on from it.

    `start` is taken to pass.
    """
    stack, targets = start, dict(stacks.newest({}))
    untried: Stack = targets
    visited: list[Stack] = []
    holds: list[Hold] = []
    while True:
        stack = _move_together(stacks, stack, _behind(stack, untried))
        before_singles = stack
        was_bad = {hold.name: hold.bad for hold in holds}
        holds = []
        for name in _behind(stack, targets):
            if name in _behind(stack, targets):  # an earlier one may have taken it along
                stack, hold = _move_alone(stacks, stack, name, targets[name], was_bad.get(name))
                holds += [hold] if hold else []

        # A newest release may have capped other packages, which are free once it is held back.
        freed = stacks.newest({hold.name: stack[hold.name] for hold in holds if hold.name in stack})
        untried = _behind({**stack, **targets}, freed)
        targets |= untried

        # Once anything has moved, what held the others back may be gone. Two packages that
        # each force the other down could go round for ever, hence `visited`.
        is_settled = not untried and (stack == before_singles or stack in visited)
        if is_settled:
            return stack, [hold for hold in holds if hold.name in _behind(stack, targets)]
        visited.append(stack)


def _behind(stack: Stack, targets: Stack) -> dict[str, str]:
    """Return the targets that the stack has not reached."""
    return {
        name: target
        for name, target in targets.items()
        if name in stack and Version(stack[name]) < Version(target)
    }


def _move_together(stacks: StackTester, stack: Stack, moves: Stack) -> Stack:
    """Make as many of the moves as pass, trying all of them at once first."""
    if not moves:
        return stack
    attempt = stacks.attempt(stack, moves)
    if attempt.status == "pass":
        return attempt.stack
    # Usually one package is to blame, and the failure points at it. So it is tried last.
    *others, suspect = _least_suspicious_first(moves, attempt)
    stack = _move_by_halves(stacks, stack, {name: moves[name] for name in others})
    stack = _move_by_halves(stacks, stack, {suspect: moves[suspect]})

    # Halving parts packages that only work together. Try them without each of the others.
    left = _behind(stack, moves)
    if len(left) > 2:
        for name in left:
            attempt = stacks.attempt(stack, {each: left[each] for each in left if each != name})
            if attempt.status == "pass":
                return attempt.stack
    return stack


def _move_by_halves(stacks: StackTester, stack: Stack, moves: Stack) -> Stack:
    moves = _behind(stack, moves)
    if not moves:
        return stack
    attempt = stacks.attempt(stack, moves)
    if attempt.status == "pass":
        return attempt.stack
    if len(moves) > 1:
        names = _least_suspicious_first(moves, attempt)
        middle = len(names) // 2
        for half in (names[:middle], names[middle:]):
            stack = _move_by_halves(stacks, stack, {name: moves[name] for name in half})
    return stack


def _least_suspicious_first(moves: Stack, attempt: Attempt) -> list[str]:
    suspects = [name for name in reversed(attempt.suspects) if name in moves]
    return [*(name for name in moves if name not in suspects), *suspects]


def _move_alone(
    stacks: StackTester, stack: Stack, name: str, target: str, was_bad: str | None
) -> tuple[Stack, Hold | None]:
    """Move one package to its last release that passes, and say what stops it there.

    `was_bad` stopped it on an earlier stack. It probably still does, so it is tried second.
    """
    untried = list(stacks.releases(name, stack[name], target))
    failed: Hold | None = None
    untested: list[Hold] = []
    position = len(untried) - 1  # the newest first: if that passes, there is nothing to search
    while untried:
        version = untried[position]
        attempt = stacks.attempt(stack, {name: version})
        if attempt.status == "pass":
            stack, untried = attempt.stack, untried[position + 1 :]
            untested = [hold for hold in untested if Version(hold.bad) > Version(version)]
        elif attempt.status == "fail":
            failed, untried = Hold(name, version, attempt), untried[:position]
        else:
            # It says nothing about its neighbours.
            untested.append(Hold(name, untried.pop(position), attempt))
        position = untried.index(was_bad) if was_bad in untried else len(untried) // 2
    return stack, failed or min(untested, key=lambda hold: Version(hold.bad), default=None)
