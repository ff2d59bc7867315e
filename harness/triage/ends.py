"""Finding the ends for a search, by going through a package's releases in growing steps."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from harness.bisect.oracle import Mark
from harness.lock.index import Release
from harness.triage.bugs import Bug
from harness.triage.runner import Probe, StackRunner
from harness.triage.stacks import Stack

# After this many untestable steps in a row, the script is taken to be too new or too old.
_MAX_SKIPS = 2


@dataclass
class Walk:
    """Tests releases for the bug, and remembers what it found."""

    runner: StackRunner
    bug: Bug
    stacks_for: Callable[[Release], Iterable[Stack]]
    """The ways to install a release, the best first."""
    bad: list[Probe] = field(default_factory=list)
    skipped: list[Probe] = field(default_factory=list)

    def test(self, stacks: Iterable[Stack]) -> tuple[Mark, Probe]:
        """Return the mark of the first of these stacks that can be judged."""
        probes = []
        for stack in stacks:
            mark, probe = self.bug.test(self.runner, stack)
            if mark == "bad":
                self.bad.append(probe)
            if mark != "skip":
                return mark, probe
            probes.append(probe)
        self.skipped.append(probes[0])
        return "skip", probes[0]

    def first_good(self, releases: Sequence[Release]) -> Probe | None:
        """Return a good release from this list, which leads away from the bad one."""
        last_bad, skips = -1, 0
        last = len(releases) - 1
        for index in sorted({min(2**step - 1, last) for step in range(len(releases))}):
            mark, probe = self.test(self.stacks_for(releases[index]))
            if mark == "good":
                return probe
            if mark == "bad":
                last_bad, skips = index, 0
                continue
            # The step may have jumped over the good releases, to where the script cannot run.
            if not skips and (good := self._good_between(releases, last_bad, index)):
                return good
            skips += 1
            if skips > _MAX_SKIPS:
                break
        return None

    def close_in(self, between: Sequence[Release], good: Probe, bad: Probe) -> tuple[Probe, Probe]:
        """Halve the releases that lead from `good` to `bad`, and return the closest such two."""
        left, skips = list(between), 0
        while left and skips <= _MAX_SKIPS:
            middle = len(left) // 2
            mark, probe = self.test(self.stacks_for(left[middle]))
            if mark == "good":
                good, left = probe, left[middle + 1 :]
            elif mark == "bad":
                bad, left = probe, left[:middle]
            else:
                del left[middle]
                skips += 1
        return good, bad

    def _good_between(self, releases: Sequence[Release], bad: int, skipped: int) -> Probe | None:
        while skipped - bad > 1:
            middle = (bad + skipped) // 2
            mark, probe = self.test(self.stacks_for(releases[middle]))
            if mark == "good":
                return probe
            bad, skipped = (middle, skipped) if mark == "bad" else (bad, middle)
        return None
