"""When to look at a growing sample, and how much of the error budget each look may spend."""

from dataclasses import dataclass

from harness.matrix.model import Scenario

ERROR_BUDGET = 0.005
"""The chance of a wrong `fail`, and of a wrong `pass`, over all the looks and ratios of a cell."""

QUICK_PAIRS = 5
"""The look that settles gross changes. It weighs double, since few samples need the most help."""


@dataclass(frozen=True)
class Look:
    pairs: int
    risk: float
    """The chance that the true ratio lies beyond one given end of this look's interval."""
    is_last: bool


def looks(scenario: Scenario) -> tuple[Look, ...]:
    last = max(scenario.max_pairs, scenario.repeat)
    sizes = _sizes(min(max(3, scenario.repeat), last), last)
    weights = [2 if size == QUICK_PAIRS else 1 for size in sizes]
    ratios = max(1, sum(rule.is_ratio for rule in scenario.metrics))
    share = ERROR_BUDGET / ratios / sum(weights)
    return tuple(
        Look(size, share * weight, size == last)
        for size, weight in zip(sizes, weights, strict=True)
    )


def look_for(scenario: Scenario, pairs: int) -> Look:
    """The look that a sample of this size has reached or is heading for."""
    return next(look for look in looks(scenario) if look.pairs >= pairs or look.is_last)


def _sizes(first: int, last: int) -> list[int]:
    ladder = [QUICK_PAIRS, 10, 20, 30]
    while ladder[-1] < last:
        ladder.append(ladder[-1] * 2)
    return sorted({first, last, *(size for size in ladder if first < size < last)})
