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
        self.start, line = release_line(ends.environment, span, self.history, self._bench)
        found = self._walk(line, is_fix=span.is_fix)
        if not isinstance(found, Refusal):
            newest_good = max(found, key=lambda blame: Version(blame.changes[0].good or ""))
            self.pins = [(newest_good.pair.good, newest_good.changes)]
        return found

    def _dates(self, ends: Dates) -> Found:
        def on(day: date) -> Candidate:
            return Candidate(str(day), replace(ends.environment, as_of=day))

        good, bad = (self._bench.try_locked(on(day)) for day in (ends.good, ends.bad))
        self.start = good or bad
        self.history = replace(self.history, until=max(ends.good, ends.bad))
        names = {name for side in (good, bad) if side for name in side.lock.versions}
        if good and bad and not self._sweeping:
            names &= {change.name for change in changes(good, bad)}
        line = [on(day) for day in self.history.days(sorted(names), ends.good, ends.bad)]
        pairs = self._boundaries(line, is_fix=ends.good > ends.bad)
        if isinstance(pairs, Refusal):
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
            if (blames := self._narrow(mixer)) is not None:
                culprits = tuple({c.name: c for blame in blames for c in blame.changes}.values())
                broken = self._bench.locked(to_mend)
                for force in (False, True) if culprits else ():
                    self.pins.append((mixer.pin(to_mend.label, broken, culprits, force), culprits))
                return blames
        return ends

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
        pairs = self._boundaries(list(line), is_fix=is_fix)
        if isinstance(pairs, Refusal):
            return pairs
        return [Blame(pair, _moved(line[pair.good], line[pair.bad])) for pair in pairs]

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
