"""A linear or logarithmic axis that holds some values, with round ticks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

_LOGARITHMIC_FROM = 20
_MARGIN = 0.06
_MOST_TICKS = 6


def is_drawable(value: float) -> bool:
    """False for NaN and infinity, and for magnitudes whose differences would overflow."""
    return abs(value) < 1e150


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    """The ends; their logarithms, if `logarithmic`."""
    logarithmic: bool

    @classmethod
    def around(cls, values: Iterable[float]) -> "Axis":
        drawable = list(filter(is_drawable, values)) or [0.0]
        low, high = min(drawable), max(drawable)
        logarithmic = low > 1e-150 and high / low >= _LOGARITHMIC_FROM
        if logarithmic:
            low, high = math.log10(low), math.log10(high)
        if high - low <= max(abs(high) * 1e-12, 1e-150):
            half = abs(high) / 2 if abs(high) > 1e-150 else 1
            return cls(low - half, high + half, logarithmic)
        margin = (high - low) * _MARGIN
        return cls(low - margin, high + margin, logarithmic)

    def share(self, value: float) -> float:
        """How far along the axis `value` lies, from 0 to 1. What lies beyond an end is at it."""
        if self.logarithmic:
            value = math.log10(value) if value > 0 else self.low
        return min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))

    def ticks(self) -> list[float]:
        if not self.logarithmic:
            return _round_numbers(self.low, self.high)
        if self.high - self.low > 2.5:
            powers = _round_numbers(self.low, self.high, least_step=1)
            return [10.0**power for power in powers]
        powers = [float(power) for power in range(math.floor(self.low), math.ceil(self.high))]
        ticks = (digit * 10**power for power in powers for digit in (1, 3))
        return [tick for tick in ticks if self.low <= math.log10(tick) <= self.high]


def _round_numbers(low: float, high: float, least_step: float = 0) -> list[float]:
    rough = max((high - low) / _MOST_TICKS, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(digit * power for digit in (1, 2, 5, 10, 20) if digit * power >= rough)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
