"""The four kinds of search, each of which leads to the next.

A search by date ends at two environments. A search between environments narrows them to the
changes that matter. The releases of each such change are then searched, and with a repository,
the commits between the last two releases.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

from packaging.version import Version

from harness.bisect.commits import (
    Builds,
    ChangedLines,
    CommitSearch,
    FoundCommit,
    builds_in,
    commits_that_touch,
    line_between,
)
from harness.bisect.ends import Commits, Dates, Ends, Environments, Versions, release_named
from harness.bisect.repository import Commit, Repository
from harness.bisect.timelines import History
from harness.errors import LockError, UsageError
from harness.lock.model import Lock
from harness.model import Environment
from harness.search.algorithms import (
    Boundary,
    NothingToSearch,
    between_ends,
    search,
    smallest_set,
    sweep,
)
from harness.search.candidates import (
    DEPENDENCIES_MAY_LAG,
    Candidate,
    Change,
    Locked,
    Mixer,
    Values,
    changes,
    pinned,
    with_value,
)
from harness.search.claims import Brings, Evidence
from harness.search.guesses import around_major_releases, imported_by, lagging, likeliest
from harness.search.journal import Unfinished
from harness.search.oracle import Mark, Oracle
from harness.search.runner import Runner
from harness.text import nearest

_STEPS_AFTER_NARROWING = 4
_MOST_TRIES_OF_A_GUESS = 3


@dataclass(frozen=True)
class Blame:
    """The changes that cause the bug, and the good/bad pair of environments that proves it."""

    pair: Boundary[Candidate]
    changes: tuple[Change, ...]
    alongside: tuple[Change, ...] = ()
    tests: tuple[str, ...] = ()
    """The followed tests that it explains."""
    commit: FoundCommit | None = None
    release: "Blame | None" = None
    """For a commit: the release that led to it."""


Found = list[Blame] | NothingToSearch[Candidate]


class Investigation:
    """Runs one bisection, collecting notes for the user and pins that may avoid the bug."""

    def __init__(
        self,
        runner: Runner,
        oracle: Oracle[Candidate],
        history: History,
        *,
        sweeping: bool = False,
        repository: Repository | None = None,
        suspect: str | None = None,
    ) -> None:
        """Set up a search. `suspect` names a package to try first."""
        self._suspect = suspect
        self._runner = runner
        self._oracle = oracle
        self._sweeping = sweeping
        self._repository = repository
        self._imported = imported_by(runner.scenario)
        self._culprits: dict[str, Change] = {}
        """By name, the earliest change that any round has blamed. A pin puts them all back."""
        self.history = history
        self.notes: list[str] = []
        self.start: Locked | None = None
        """What the steps are variations of."""
        self.swept: Sequence[Candidate] = ()
        """The points of a sweep, oldest first."""
        self.date_boundaries: list[Boundary[Candidate]] = []
        self.pins: list[tuple[Candidate, tuple[Change, ...]]] = []
        """What might avoid the bug, likeliest first, and has yet to be tested."""
        self.has_only_yanked_pins = False

    def run(self, ends: Ends, *, to_commits: bool = True) -> Found:
        """Find the changes that cause the bug. Return `NothingToSearch` if bisection cannot run."""
        found = self._explain_every_test(partial(self._search_once, ends))
        repository = self._repository if to_commits else None
        if isinstance(found, NothingToSearch) or not repository or isinstance(ends, Commits):
            return found
        return [each for blame in found for each in self.down_to_commits(blame, repository)]

    def between(self, good: Candidate, bad: Candidate, to_fix: Candidate) -> Found:
        """Find the changes from `good` to `bad` that cause the bug. Suggest pins for `to_fix`."""
        self.start = self._runner.try_locked(good)
        return self._environments(good, bad, to_fix)

    def holds(self, blame: Blame) -> bool:
        """Check that the blamed changes really cause the bug, with reruns if the bug is flaky."""
        with self._oracle.following(blame.tests or self._oracle.followed):
            claim = Brings(blame.pair.good, blame.pair.bad)
            return not Evidence(self._oracle, self._runner.locked).settle(claim)

    def _explain_every_test(self, search_once: Callable[[], Found]) -> Found:
        """Call `search_once` again on the failing tests that no culprit explains yet."""
        found = search_once()
        if isinstance(found, NothingToSearch):
            return found
        blames = latest = self._with_tests(found)
        while latest and not self.swept:
            explained = {test for blame in blames for test in blame.tests}
            rest = [test for test in self._oracle.followed if test not in explained]
            if not rest:
                break
            latest = []  # If it is stopped, the culprits so far still stand.
            with self._oracle.following(rest), suppress(Unfinished):
                found = search_once()
                latest = [] if isinstance(found, NothingToSearch) else self._with_tests(found)
            blames = _merged([*blames, *latest])
        return blames

    def _with_tests(self, blames: Sequence[Blame]) -> list[Blame]:
        return [
            replace(blame, tests=tuple(self._oracle.showing_at(blame.pair.bad))) for blame in blames
        ]

    def _search_once(self, ends: Ends) -> Found:
        match ends:
            case Commits():
                return self._commits(ends)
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
        if isinstance(found, NothingToSearch) and (fresh := self._fresh_bad_end(ends, span, line)):
            self.start, line = fresh, _steps_from(fresh, span, self.history)
            found = self._search_releases(line, is_fix=span.is_fix)
        # A later round's culprit lies beyond the first, whose pin avoids them all.
        if not isinstance(found, NothingToSearch) and not self.pins:
            newest_good = max(found, key=lambda blame: Version(blame.changes[0].good or ""))
            pin = self.history.for_pin(newest_good.changes[0])
            if pin:
                self.pins = [(step, (pin,)) for step in line if line[step][span] == pin.good]
            self.has_only_yanked_pins = not self.pins
        return found

    def _fresh_bad_end(
        self, ends: Versions, span: Change, line: Mapping[Candidate, Values]
    ) -> Locked | None:
        """Resolve new dependencies for the bad release, if the locked ones make it untestable."""
        held = self._runner.try_locked(bad_end := list(line)[-1])
        if not held or self._oracle.mark(bad_end) != "skip":
            return None
        free = _with_release(ends.environment, None, span, span.bad or "", self.history)
        fresh = self._runner.try_locked(free)
        if not fresh or fresh.contents == held.contents:
            return None
        self.notes.append(
            f"{bad_end.label} could not be tested with the other packages as they are locked, "
            "so every step has them as they resolve for that release."
        )
        return fresh

    def _dates(self, ends: Dates) -> Found:
        def on(day: date) -> Candidate:
            return Candidate(str(day), replace(ends.environment, as_of=day))

        good, bad = (self._runner.try_locked(on(day)) for day in (ends.good, ends.bad))
        self.start = good or bad
        self.history = replace(self.history, until=max(ends.good, ends.bad))
        resolved = [side for side in (good, bad) if side]
        self._count_nightlies(*resolved)
        names = {name for side in resolved for name in side.lock.versions}
        if good and bad and not self._sweeping:
            names &= {change.name for change in changes(good, bad)}
        line = [on(day) for day in self.history.days(sorted(names), ends.good, ends.bad)]
        if not self._sweeping and (guessed := self._without_the_date(line)):
            return guessed
        pairs = self._boundaries(line, is_fix=ends.good > ends.bad)
        if isinstance(pairs, NothingToSearch):
            return pairs
        self.date_boundaries += [pair for pair in pairs if pair not in self.date_boundaries]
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

    def _without_the_date(self, line: Sequence[Candidate]) -> list[Blame]:
        """Try to find the culprit by testing likely packages, before bisecting by date."""
        ends = between_ends(line, self._oracle)
        if isinstance(ends, NothingToSearch):
            return []
        good, bad = ends[0], ends[-1]
        mixer = Mixer(good, self._runner.locked(good), self._runner.locked(bad))
        guess_is_bad = any(self._mark(mixer, guess) == "bad" for guess in self._guesses(mixer))
        if not guess_is_bad and len(mixer.suspects) != 1:
            return []
        # No date installs a backport once there is a higher release.
        whole, self.history = self.history, replace(self.history, backports=False)
        blames = self._narrow(mixer)
        # Releases that cannot be judged on the good date's stack may work on that of their own.
        if not blames or any(blame.pair.hidden for blame in blames):
            self.history = whole
            return []
        self._propose_pins(mixer, blames, bad)
        for change in (change for blame in blames for change in blame.changes):
            version = change.good if change.is_fix else change.bad
            if version and (day := self.history.released(change.name, version)):
                self.notes.append(f"{change.spell(version)} was released on {day}.")
        return blames

    def _guesses(self, mixer: Mixer) -> Iterator[tuple[Change, ...]]:
        """Yield each probable culprit together with the dependency changes that it requires."""
        if len(mixer.suspects) < 2:
            return
        guesses = likeliest(
            mixer.suspects, self._oracle.bad_run, self._imported, mixer.bad.lock.named
        )
        first = [each for each in mixer.suspects if each.name == self._suspect]
        for guess in dict.fromkeys([*first, *guesses]):
            stack = mixer.with_its_needs(guess)
            locked = self._runner.try_locked(stack) if guess.has_releases else None
            yield from self._until_it_runs(
                mixer, mixer.moved_in(stack, locked) if locked else (guess,)
            )

    def _until_it_runs(
        self, mixer: Mixer, moved: tuple[Change, ...]
    ) -> Iterator[tuple[Change, ...]]:
        """Yield the changes. While they cannot be tested, add the packages that the error names."""
        for _ in range(_MOST_TRIES_OF_A_GUESS):
            yield moved
            if self._mark(mixer, moved) != "skip":
                return
            run = self._oracle.runs_of(mixer.mix({change: change.bad for change in moved}))[-1]
            more = lagging([each for each in mixer.suspects if each not in moved], run)
            if not more:
                return
            moved = tuple(each for each in mixer.suspects if each in (*moved, *more))

    def _mark(self, mixer: Mixer, moved: Sequence[Change]) -> Mark:
        """Return good, bad or skip for the good environment with the `moved` changes applied."""
        return self._oracle.mark(mixer.mix({change: change.bad for change in moved}))

    def _environments(self, good: Candidate, bad: Candidate, to_fix: Candidate) -> Found:
        """Find which differences between `good` and `bad` cause the bug, and propose pins."""
        # A flaky bug may overturn a mark late, and all that was narrowed from it with it.
        while True:
            ends = between_ends([good, bad], self._oracle)
            if isinstance(ends, NothingToSearch):
                return ends
            mixer = Mixer(good, self._runner.locked(good), self._runner.locked(bad))
            mixer.moved_in(bad, mixer.bad)  # The bad side itself is the mix of all suspects.
            self._count_nightlies(mixer.good, mixer.bad)
            blames = self._narrow(mixer)
            if blames is not None:
                self._propose_pins(mixer, blames, to_fix)
                return blames

    def _count_nightlies(self, *ends: Locked) -> None:
        for end in ends:
            self.history = self.history.with_ends(end.lock.versions.items())

    def _propose_pins(self, mixer: Mixer, blames: Sequence[Blame], to_fix: Candidate) -> None:
        """Propose pinning the culprits to their good versions in the environment `to_fix`."""
        blamed = {change.name: change for blame in blames for change in blame.changes}
        culprits = self._culprits = blamed | self._culprits
        pins = tuple(pin for pin in map(self.history.for_pin, culprits.values()) if pin)
        if len(pins) < len(culprits):
            self.has_only_yanked_pins = True
        elif pins:
            broken = self._runner.locked(to_fix)
            tries = [mixer.pin(to_fix.label, broken, pins, force) for force in (False, True)]
            self.pins[:0] = [(candidate, pins) for candidate in tries]

    def _narrow(self, mixer: Mixer) -> list[Blame] | None:
        """Find the smallest set of changes that causes the bug, and bisect each one's releases.

        Return [] if no change explains the bug, or None if new runs contradict earlier runs.
        """
        mark = partial(self._mark, mixer)
        self._oracle.expect_steps(len(mixer.suspects).bit_length() + _STEPS_AFTER_NARROWING)
        needed = smallest_set(mixer.suspects, mark, self._guesses(mixer), mixer.families)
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
        """Bisect the releases in `line`, testing yanked releases last."""
        steps = list(line)
        inner = [step for step in steps[1:-1] if not self._is_put_off(line[step])]
        first = [steps[0], *inner, steps[-1]]
        versions = [next(iter(line[step].values())) for step in first]
        guesses = [first[index] for index in around_major_releases(versions)]
        if any(change.name == self._suspect for change in line[first[0]]):
            guesses.insert(0, first[1 if is_fix else -2])
        pairs = self._boundaries(first, is_fix=is_fix, guesses=guesses)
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
        return not self.history.yanked and any(
            self.history.is_yanked(change, version) for change, version in values.items()
        )

    def _boundaries(
        self, line: Sequence[Candidate], *, is_fix: bool, guesses: Sequence[Candidate] = ()
    ) -> list[Boundary[Candidate]] | NothingToSearch[Candidate]:
        """Search `line` for neighbouring good and bad candidates. Return the pairs oldest first."""
        if not self._sweeping:
            found = search(line, self._oracle, guesses)
            return found if isinstance(found, NothingToSearch) else [found]
        self.swept = line[::-1] if is_fix else line
        pairs = sweep(line, self._oracle)
        return pairs[::-1] if is_fix and isinstance(pairs, list) else pairs

    # Commits

    def _commits(self, ends: Commits) -> Found:
        repository = self._repository
        if repository is None:
            raise UsageError("The ends are commits, but of no repository.", "Give --repo.")
        line = line_between(repository, *(_commit_of(repository, e) for e in (ends.good, ends.bad)))
        start = self._runner.try_locked(Candidate.as_written(ends.environment))
        builds = builds_in(ends.environment, start, repository, line, self._runner)
        self.start = self._runner.try_locked(builds.of(line[0]))
        return self._search_commits(builds, line)

    def down_to_commits(
        self, blame: Blame, repository: Repository, suspected: ChangedLines | None = None
    ) -> list[Blame]:
        """Narrow a blamed release down to commits. Return `[blame]` if that fails.

        The commits that add or remove the `suspected` lines are tried first.
        """
        reason = "only a release of a package has commits."
        for change in blame.changes:
            if change.kind == "package" and change.has_releases:
                try:
                    found = self._commits_of_release(blame, change, repository, suspected or {})
                except (UsageError, LockError) as error:
                    reason = error.cause
                    continue
                except Unfinished:
                    reason = "the search was stopped first."
                    break
                if not isinstance(found, NothingToSearch):
                    return [replace(each, release=blame) for each in found]
                reason = (
                    "built from source, the two tags are not one good and one bad. "
                    f"See the step {found.point.label}."
                )
        names = ", ".join(change.name for change in blame.changes)
        self.notes.append(f"No commit was found for {names}: {reason}")
        return [blame]

    def _commits_of_release(
        self, blame: Blame, change: Change, repository: Repository, suspected: ChangedLines
    ) -> Found:
        ends = (_commit_of(repository, f"{change.name}=={v}") for v in (change.good, change.bad))
        line = line_between(repository, *ends)
        sides = [self._runner.locked(step) for step in (blame.pair.good, blame.pair.bad)]
        older = sides[-1] if change.is_fix else sides[0]
        environment = replace(pinned(older), as_of=max(side.lock.as_of for side in sides))
        builds = builds_in(environment, older, repository, line, self._runner)
        if builds.name != change.name:
            raise UsageError(f"The repository builds {builds.name}.")
        guesses = commits_that_touch(repository, line, suspected)
        with self._oracle.following(blame.tests):
            return self._explain_every_test(partial(self._search_commits, builds, line, guesses))

    def _search_commits(
        self, builds: Builds, line: Sequence[Commit], guesses: Sequence[Commit] = ()
    ) -> Found:
        found = CommitSearch(builds, self._oracle).run(line, guesses)
        if isinstance(found, NothingToSearch):
            return found
        name = builds.name or ""
        change = Change(kind="commit", name=name, good=found.good.hash, bad=found.bad.hash)
        return [Blame(found.pair, (change,), commit=found)]


def _commit_of(repository: Repository, end: str) -> str:
    """Return the commit hash of a git revision, or of the tag of a `NAME==VERSION` release."""
    release = release_named(end)
    if release is None:
        return repository.resolve(end)
    name, version = release
    tag = repository.tag_of(name, str(version))
    if tag is None:
        cause = f"The repository has no tag for {name} {version}."
        raise UsageError(cause, "Fetch its tags, or give the commit.")
    return repository.resolve(f"refs/tags/{tag}")


def _merged(blames: Sequence[Blame]) -> list[Blame]:
    """Merge the results that blame the same changes, combining their lists of tests."""
    by_change: dict[tuple[Change, ...], Blame] = {}
    for blame in blames:
        earlier = by_change.get(blame.changes)
        tests = (*earlier.tests, *blame.tests) if earlier else blame.tests
        by_change[blame.changes] = replace(earlier or blame, tests=tests)
    return list(by_change.values())


def _moved(good: Values, bad: Values) -> tuple[Change, ...]:
    return tuple(
        change.model_copy(update={"good": good[change], "bad": bad[change]})
        for change in good
        if good[change] != bad[change]
    )


# One environment with each release of one package


def _span_of(ends: Versions, history: History) -> Change:
    """Return the good and bad releases as a `Change`. Raises `UsageError` if one is unknown."""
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
    environment: Environment, span: Change, history: History, runner: Runner
) -> tuple[Locked, dict[Candidate, Values]]:
    """Lock a base environment. Return it, and a variant of it for each release in `span`."""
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
    return start, _steps_from(start, span, history)


def _steps_from(start: Locked, span: Change, history: History) -> dict[Candidate, Values]:
    """Return a variant of `start` for each release in `span`, changing as little as possible."""
    still = pinned(start)
    return {
        _with_release(still, start.lock, span, values[span] or "", history): values
        for values in history.steps([span])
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
        later_dates = (released + DEPENDENCIES_MAY_LAG,)
    return Candidate(span.spell(version), environment, prefer, later_dates, forced=forced)
