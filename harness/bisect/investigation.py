"""The three kinds of search, each of which leads to the next.

A search by date ends at two environments. A search between environments narrows them to the
changes that matter. The releases of each such change are then searched.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

from packaging.version import Version

from harness.bisect.candidates import (
    Candidate,
    Change,
    Locked,
    Mixer,
    Values,
    changes,
    held_still,
    with_value,
)
from harness.bisect.oracle import Mark, Oracle
from harness.bisect.runner import CandidateRunner
from harness.bisect.search import (
    Boundary,
    NothingToSearch,
    between_ends,
    search,
    smallest_set,
    sweep,
)
from harness.bisect.timelines import Dates, Ends, Environments, History, Versions
from harness.errors import UsageError
from harness.lock.model import Lock
from harness.matrix.model import Environment
from harness.text import nearest

_DEPENDENCIES_MAY_LAG = timedelta(days=30)
"""How long after a release the dependencies that it needs may have been uploaded."""


@dataclass(frozen=True)
class Blame:
    """A confirmed pair, and the changes between them that the search made on purpose."""

    pair: Boundary[Candidate]
    changes: tuple[Change, ...]
    alongside: tuple[Change, ...] = ()


Found = list[Blame] | NothingToSearch[Candidate]


class Investigation:
    """Runs one search, and keeps what its answer needs besides the culprits."""

    def __init__(
        self,
        runner: CandidateRunner,
        oracle: Oracle[Candidate],
        history: History,
        *,
        sweeping: bool,
    ) -> None:
        self._runner = runner
        self._oracle = oracle
        self._sweeping = sweeping
        self.history = history
        self.start: Locked | None = None
        """What the steps are variations of."""
        self.swept: Sequence[Candidate] = ()
        """The points of a sweep, oldest first."""
        self.date_boundaries: list[Boundary[Candidate]] = []
        self.pins: list[tuple[Candidate, tuple[Change, ...]]] = []
        """What might avoid the bug, likeliest first, and has yet to be tested."""
        self.has_only_yanked_pins = False

    def run(self, ends: Ends) -> Found:
        """Return what is to blame between the two ends, or why there is nothing to search."""
        match ends:
            case Versions():
                return self._versions(ends)
            case Dates():
                return self._dates(ends)
            case Environments(good, bad):
                first, last = Candidate.as_written(good), Candidate.as_written(bad)
                self.start = self._runner.try_locked(first)
                return self._environments(first, last, last)

    def _versions(self, ends: Versions) -> Found:
        span = _span_of(ends, self.history)
        if span.kind == "package":
            self.history = self.history.with_ends([(span.name, span.good), (span.name, span.bad)])
        self.start, line = _release_line(ends.environment, span, self.history, self._runner)
        found = self._search_releases(line, is_fix=span.is_fix)
        if not isinstance(found, NothingToSearch):
            newest_good = max(found, key=lambda blame: Version(blame.changes[0].good or ""))
            pin = self.history.for_pin(newest_good.changes[0])
            if pin:
                self.pins = [(step, (pin,)) for step in line if line[step][span] == pin.good]
            self.has_only_yanked_pins = not self.pins
        return found

    def _dates(self, ends: Dates) -> Found:
        def on(day: date) -> Candidate:
            return Candidate(str(day), replace(ends.environment, as_of=day))

        good, bad = (self._runner.try_locked(on(day)) for day in (ends.good, ends.bad))
        self.start = good or bad
        self.history = replace(self.history, until=max(ends.good, ends.bad))
        resolved = [side for side in (good, bad) if side]
        self._count_nightlies(*resolved)
        installed = {name for side in resolved for name in side.lock.versions}
        names = set(installed)
        if good and bad and not self._sweeping:
            names &= {change.name for change in changes(good, bad)}
        installed |= {each.name for each in ends.environment.packages}
        line = [on(day) for day in self.history.days(sorted(names), ends.good, ends.bad)]
        # A package with no dates is the same on every day, which may be why the ends are alike.
        are_alike = good and bad and good.contents == bad.contents
        if (are_alike or not self.start) and (undated := self.history.undated(installed)):
            return NothingToSearch("no dates", line[0], undated)
        pairs = self._boundaries(line, is_fix=ends.good > ends.bad)
        if isinstance(pairs, NothingToSearch):
            if pairs.why in ("no bug", "bug at both ends"):
                undated = self.history.undated(installed)
                return NothingToSearch("no dates", pairs.point, undated) if undated else pairs
            return pairs
        self.date_boundaries = pairs
        self._sweeping = False  # Only the dates are swept, not the releases behind each change.
        blames: list[Blame] = []
        for pair in pairs:
            until = max(self._runner.locked(day).lock.as_of for day in (pair.good, pair.bad))
            self.history = replace(self.history, until=until)
            is_bad = self._oracle.mark(line[-1]) == "bad"
            found = self._environments(pair.good, pair.bad, line[-1] if is_bad else pair.bad)
            if isinstance(found, NothingToSearch):
                return found
            blames += found
        return blames

    def _environments(self, good: Candidate, bad: Candidate, to_fix: Candidate) -> Found:
        """Narrow two environments to their culprits. Pins are tried on `to_fix`."""
        # A flaky bug may overturn a mark late, and all that was narrowed from it with it.
        while True:
            ends = between_ends([good, bad], self._oracle)
            if isinstance(ends, NothingToSearch):
                return ends
            mixer = Mixer(good, self._runner.locked(good), self._runner.locked(bad))
            self._count_nightlies(mixer.good, mixer.bad)
            blames = self._narrow(mixer)
            if blames is not None:
                self._propose_pins(mixer, blames, to_fix)
                return blames

    def _count_nightlies(self, *ends: Locked) -> None:
        for end in ends:
            self.history = self.history.with_ends(end.lock.versions.items())

    def _propose_pins(self, mixer: Mixer, blames: Sequence[Blame], to_fix: Candidate) -> None:
        """Propose the culprits' good versions, as ordinary pins and then as overrides."""
        culprits = {change.name: change for blame in blames for change in blame.changes}
        pins = tuple(pin for pin in map(self.history.for_pin, culprits.values()) if pin)
        if len(pins) < len(culprits):
            self.has_only_yanked_pins = True
        elif pins:
            broken = self._runner.locked(to_fix)
            for force in (False, True):
                self.pins.append((mixer.pin(to_fix.label, broken, pins, force), pins))

    def _narrow(self, mixer: Mixer) -> list[Blame] | None:
        """Find the suspects that bring the bug, and search the releases of each.

        The result is empty if no suspect accounts for the bug, and None if a mark was overturned.
        """

        def mark(moved: Sequence[Change]) -> Mark:
            return self._oracle.mark(mixer.mix({change: change.bad for change in moved}))

        needed = smallest_set(mixer.suspects, mark)
        if mark(needed) != "bad":
            return []
        # Without a separable change the rest still run, and are good. It is searched by itself.
        separable = []
        for change in needed:
            if mark([each for each in needed if each != change]) == "good":
                separable.append(change)
        groups = [[change] for change in separable] if separable else [list(needed)]
        blames: list[Blame] = []
        for group in groups:
            held = {change: change.bad for change in needed}
            line = {mixer.mix(held | values): values for values in self.history.steps(group)}
            found = self._search_releases(line, is_fix=group[0].is_fix)
            if isinstance(found, NothingToSearch):
                return None
            alongside = tuple(c for c in needed if c not in separable and c not in group)
            blames += (replace(blame, alongside=alongside) for blame in found)
        return blames

    def _search_releases(self, line: Mapping[Candidate, Values], *, is_fix: bool) -> Found:
        """Search the releases, and then the yanked ones that lie between each pair found."""
        steps = list(line)
        inner = [step for step in steps[1:-1] if not self._is_put_off(line[step])]
        pairs = self._boundaries([steps[0], *inner, steps[-1]], is_fix=is_fix)
        if isinstance(pairs, NothingToSearch):
            return pairs
        blames = []
        for pair in pairs:
            good, bad = steps.index(pair.good), steps.index(pair.bad)
            stretch = steps[good : bad + 1] if good < bad else steps[bad : good + 1][::-1]
            closest = search(stretch, self._oracle)
            if isinstance(closest, NothingToSearch):
                return closest
            blames.append(Blame(closest, _moved(line[closest.good], line[closest.bad])))
        return blames

    def _is_put_off(self, values: Values) -> bool:
        """Return whether the step has a yanked release, which often has a bug of its own."""
        return not self.history.yanked and any(
            self.history.is_yanked(change, version) for change, version in values.items()
        )

    def _boundaries(
        self, line: Sequence[Candidate], *, is_fix: bool
    ) -> list[Boundary[Candidate]] | NothingToSearch[Candidate]:
        """Search or sweep the line, and return its boundaries, oldest first."""
        if not self._sweeping:
            found = search(line, self._oracle)
            return found if isinstance(found, NothingToSearch) else [found]
        self.swept = line[::-1] if is_fix else line
        pairs = sweep(line, self._oracle)
        return pairs[::-1] if is_fix and isinstance(pairs, list) else pairs


def _moved(good: Values, bad: Values) -> tuple[Change, ...]:
    return tuple(
        change.model_copy(update={"good": good[change], "bad": bad[change]})
        for change in good
        if good[change] != bad[change]
    )


# One environment with each release of one package


def _span_of(ends: Versions, history: History) -> Change:
    """Return the change from the good release to the bad one. Both must exist."""
    if ends.name == "python":
        return Change(kind="python", name="python", good=str(ends.good), bad=str(ends.bad))
    known = {each.version: str(each.version) for each in history.releases_of(ends.name)}
    if not known:
        raise UsageError(f"The index has no package `{ends.name}`.", "Check its spelling.")
    for version in (ends.good, ends.bad):
        if version not in known:
            close = nearest(str(version), known.values()) or max(known)
            raise UsageError(f"{ends.name} has no release {version}.", f"Did you mean {close}?")
    return Change(name=ends.name, good=known[ends.good], bad=known[ends.bad])


def _release_line(
    environment: Environment, span: Change, history: History, runner: CandidateRunner
) -> tuple[Locked, dict[Candidate, Values]]:
    """Return the lock that each step keeps to where it can, and the steps from good to bad."""
    steps = history.steps([span])
    start = runner.try_locked(Candidate.as_written(environment))
    if not start or (span.kind == "package" and span.name not in start.lock.versions):
        # The oldest release is the one that leaves a Python that the others can have too.
        oldest_first = [
            _with_release(environment, None, span, values[span] or "", history)
            for values in (steps[::-1] if span.is_fix else steps)
        ]
        for candidate in oldest_first:
            start = runner.try_locked(candidate)
            if start:
                break
        else:
            start = runner.locked(oldest_first[0])  # raises, with the resolver's reason
    still = held_still(start)
    return start, {
        _with_release(still, start.lock, span, values[span] or "", history): values
        for values in steps
    }


def _with_release(
    environment: Environment, prefer: Lock | None, span: Change, version: str, history: History
) -> Candidate:
    force = any(each.name == span.name for each in environment.overrides)
    environment = with_value(environment, span, version, environment, force=force)
    released = history.released(span.name, version) if span.kind == "package" else None
    forced = ((span.name, version),) if span.kind == "package" else ()
    later_dates: tuple[date, ...] = ()
    if released and isinstance(environment.as_of, date) and released > environment.as_of:
        # What a newer release needs afresh is taken from its own day; `prefer` holds the rest.
        environment = replace(environment, as_of=released)
        later_dates = (released + _DEPENDENCIES_MAY_LAG,)
    return Candidate(span.spell(version), environment, prefer, later_dates, forced=forced)
