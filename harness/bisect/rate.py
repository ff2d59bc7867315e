"""How often a bug shows, and so how many clean runs it takes to believe in its absence."""

import math
from dataclasses import dataclass

MISS = 0.01
"""The accepted chance of calling a bad step good."""

PATIENCE = 13
"""Runs of a bad end before giving up: enough to see a 30% bug 99 times in 100."""


@dataclass(frozen=True)
class Rate:
    sightings: int = 0
    runs: int = 0

    def __add__(self, other: "Rate") -> "Rate":
        return Rate(self.sightings + other.sightings, self.runs + other.runs)

    @property
    def is_flaky(self) -> bool:
        return 0 < self.sightings < self.runs

    @property
    def runs_for_step(self) -> int:
        """Clean runs that a bug of exactly this rate survives less than `MISS` of the time."""
        if not self.is_flaky:
            return 1
        return math.floor(math.log(MISS) / math.log(1 - self.sightings / self.runs)) + 1

    @property
    def runs_to_confirm(self) -> int:
        """The same, allowing for how little a few runs say about the rate.

        Four sightings in four runs may well come from a bug that shows 70% of the time, so the
        chance of a miss is averaged over the rate's posterior, from a uniform prior.
        """
        count, chance = 0, 1.0
        while chance >= MISS:
            chance *= (self.runs - self.sightings + 1 + count) / (self.runs + 2 + count)
            count += 1
        return count
