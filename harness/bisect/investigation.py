"""The three kinds of search. Dates lead to two environments, and those to a line of releases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

from packaging.version import Version

from harness.bisect.bench import Bench
from harness.bisect.candidate import Candidate, Locked
from harness.bisect.changes import Change, changes
from harness.bisect.ends import Dates, Ends, Environments, Versions
from harness.bisect.examiner import Examiner, Mark
from harness.bisect.history import History
from harness.bisect.mixing import Mixer, Values
from harness.bisect.narrow import smallest_set
from harness.bisect.releases import release_line, span_of
from harness.bisect.search import Boundary, Refusal, between_ends, search, sweep


@dataclass(frozen=True)
class Blame:
    """A confirmed pair, and the changes between them that the search made on purpose."""

    pair: Boundary[Candidate]
    changes: tuple[Change, ...]
    alongside: tuple[Change, ...] = ()


Found = list[Blame] | Refusal[Candidate]


class Investigation:
    def __init__(
        self, bench: Bench, examiner: Examiner[Candidate], history: History, *, sweeping: bool
    ) -> None:
        self._bench, self._examiner, self._sweeping = bench, examiner, sweeping
        self.history = history
        self.start: Locked | None = None
        """What the steps are variations of."""
        self.swept: Sequence[Candidate] = ()
        """Oldest first."""
        self.days: list[Boundary[Candidate]] = []
        self.pins: list[tuple[Candidate, tuple[Change, ...]]] = []
        """What might avoid the bug, likeliest first, and has yet to be tested."""
        self.has_only_yanked_pins = False

    def run(self, ends: Ends) -> Found:
        match ends:
            case Versions():
                return self._versions(ends)
            case Dates():
                return self._dates(ends)
            case Environments(good, bad):
                first, last = Candidate.as_written(good), Candidate.as_written(bad)
                self.start = self._bench.try_locked(first)
                return self._environments(first, last, last)

    def _versions(self, ends: Versions) -> Found:
        span = span_of(ends, self.history)
        if span.kind == "package":
            self.history = self.history.with_ends([(span.name, span.good), (span.name, span.bad)])
        self.start, line = release_line(ends.environment, span, self.history, self._bench)
        found = self._walk(line, is_fix=span.is_fix)
        if not isinstance(found, Refusal):
            newest_good = max(found, key=lambda blame: Version(blame.changes[0].good or ""))
            pin = self.history.for_pin(newest_good.changes[0])
            self.pins = [(step, (pin,)) for step in line if pin and line[step][span] == pin.good]
            self.has_only_yanked_pins = not self.pins
        return found

    def _dates(self, ends: Dates) -> Found:
        def on(day: date) -> Candidate:
            return Candidate(str(day), replace(ends.environment, as_of=day))

        good, bad = (self._bench.try_locked(on(day)) for day in (ends.good, ends.bad))
        self.start = good or bad
        self.history = replace(self.history, until=max(ends.good, ends.bad))
        self._count_nightlies(*filter(None, (good, bad)))
        installed = {name for side in (good, bad) if side for name in side.lock.versions}
        names = set(installed)
        if good and bad and not self._sweeping:
            names &= {change.name for change in changes(good, bad)}
        installed |= {each.name for each in ends.environment.packages}
        line = [on(day) for day in self.history.days(sorted(names), ends.good, ends.bad)]
        # A package with no dates is the same on every day, which may be why the ends are alike.
        are_alike = good and bad and good.contents == bad.contents
        if (are_alike or not self.start) and (undated := self.history.undated(installed)):
            return Refusal("no dates", line[0], undated)
        pairs = self._boundaries(line, is_fix=ends.good > ends.bad)
        if isinstance(pairs, Refusal):
            if pairs.why in ("no bug", "bug at both ends"):
                undated = self.history.undated(installed)
                return Refusal("no dates", pairs.point, undated) if undated else pairs
            return pairs
        self.days, self._sweeping = pairs, False
        blames: list[Blame] = []
        for pair in pairs:
            until = max(self._bench.locked(day).lock.as_of for day in (pair.good, pair.bad))
            self.history = replace(self.history, until=until)
            is_bad = self._examiner.mark(line[-1]) == "bad"
            found = self._environments(pair.good, pair.bad, line[-1] if is_bad else pair.bad)
            if isinstance(found, Refusal):
                return found
            blames += found
        return blames

    def _environments(self, good: Candidate, bad: Candidate, to_mend: Candidate) -> Found:
        # A flaky bug may overturn a mark late, and all that was narrowed from it with it.
        while not isinstance(ends := between_ends([good, bad], self._examiner), Refusal):
            mixer = Mixer(good, self._bench.locked(good), self._bench.locked(bad))
            self._count_nightlies(mixer.good, mixer.bad)
            if (blames := self._narrow(mixer)) is not None:
                self._propose_pins(mixer, blames, to_mend)
                return blames
        return ends

    def _count_nightlies(self, *ends: Locked) -> None:
        for end in ends:
            self.history = self.history.with_ends(end.lock.versions.items())

    def _propose_pins(self, mixer: Mixer, blames: Sequence[Blame], to_mend: Candidate) -> None:
        culprits = {change.name: change for blame in blames for change in blame.changes}
        pins = tuple(filter(None, map(self.history.for_pin, culprits.values())))
        if len(pins) < len(culprits):
            self.has_only_yanked_pins = True
        elif pins:
            broken = self._bench.locked(to_mend)
            for force in (False, True):
                self.pins.append((mixer.pin(to_mend.label, broken, pins, force), pins))

    def _narrow(self, mixer: Mixer) -> list[Blame] | None:
        """Empty if no suspect accounts for the bug. None if it has to be done again."""

        def mark(moved: Sequence[Change]) -> Mark:
            return self._examiner.mark(mixer.mix({change: change.bad for change in moved}))

        needed = smallest_set(mixer.suspects, mark)
        if mark(needed) != "bad":
            return []
        separable = [c for c in needed if mark([each for each in needed if each != c]) == "good"]
        blames: list[Blame] = []
        for group in [[change] for change in separable] or [list(needed)]:
            held = {change: change.bad for change in needed}
            line = {mixer.mix(held | values): values for values in self.history.steps(group)}
            found = self._walk(line, is_fix=group[0].is_fix)
            if isinstance(found, Refusal):
                return None
            alongside = tuple(c for c in needed if c not in separable and c not in group)
            blames += (replace(blame, alongside=alongside) for blame in found)
        return blames

    def _walk(self, line: Mapping[Candidate, Values], *, is_fix: bool) -> Found:
        """Search the releases, and then the yanked ones that lie between each pair found."""
        steps = list(line)
        inner = [step for step in steps[1:-1] if not self._is_put_off(line[step])]
        pairs = self._boundaries([steps[0], *inner, steps[-1]], is_fix=is_fix)
        if isinstance(pairs, Refusal):
            return pairs
        blames = []
        for pair in pairs:
            good, bad = steps.index(pair.good), steps.index(pair.bad)
            stretch = steps[good : bad + 1] if good < bad else steps[bad : good + 1][::-1]
            closest = search(stretch, self._examiner)
            if isinstance(closest, Refusal):
                return closest
            blames.append(Blame(closest, _moved(line[closest.good], line[closest.bad])))
        return blames

    def _is_put_off(self, values: Values) -> bool:
        """A yanked release often has a bug of its own, so it is run only where it matters."""
        return not self.history.yanked and any(
            self.history.is_yanked(change, version) for change, version in values.items()
        )

    def _boundaries(
        self, line: Sequence[Candidate], *, is_fix: bool
    ) -> list[Boundary[Candidate]] | Refusal[Candidate]:
        """Oldest first."""
        if not self._sweeping:
            found = search(line, self._examiner)
            return found if isinstance(found, Refusal) else [found]
        self.swept = line[::-1] if is_fix else line
        pairs = sweep(line, self._examiner)
        return pairs[::-1] if is_fix and isinstance(pairs, list) else pairs


def _moved(good: Values, bad: Values) -> tuple[Change, ...]:
    return tuple(
        change.model_copy(update={"good": good[change], "bad": bad[change]})
        for change in good
        if good[change] != bad[change]
    )
