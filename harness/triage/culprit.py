"""From a stack that shows the bug to the release that brings it, and the one that fixes it.

Both searches go outward from the reported release, to two neighbours that differ. `bisect` then
says which of the changes between those two is to blame, which may be a dependency or Python.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from packaging.version import Version

from harness.bisect.investigation import Blame, Investigation
from harness.bisect.result import Answer, Conclusion, Workaround, is_proven_pin
from harness.bisect.timelines import History
from harness.frameworks import family
from harness.intake.environments import named, with_package
from harness.lock.index import Release
from harness.model import Environment
from harness.search.algorithms import NothingToSearch, search_outward, step_outward
from harness.search.candidates import Candidate, Change
from harness.search.claims import Brings, Evidence, Fixes, NoRegression
from harness.search.oracle import Decision, Oracle
from harness.search.runner import Runner
from harness.search.runs import Run
from harness.text import listed
from harness.triage.bugs import ended_cleanly
from harness.triage.hypothesis import Attempt, Hypothesis
from harness.triage.lost import lost_in
from harness.triage.releases import Releases, first_of
from harness.triage.reproduce import Reproduction
from harness.triage.result import Stop
from harness.triage.scripts import Scripts
from harness.triage.stacks import asked_version, in_main_build, label_of, version_in

ASK_FOR_GOOD = "Which versions worked? Please send `python -VV` and `pip freeze` from there."
ASK_FOR_OUTPUT = "What does the script print for you, and what should it print?"
# Each round that a claim fails has overturned a mark, or found a nearer good stack.
_MOST_ROUNDS = 6
# If the oldest releases do not install, `not-a-regression` takes this many that have the bug.
_ENOUGH_OLDER_RELEASES = 3
# Go back far enough, and any output differs. That is not what the reporter has just noticed.
_RECENT_SERIES, _RECENT_NIGHTS, _RECENT_MONTHS = 4, 32, 8
_MOST_MONTHS = 32
_GONE_TODAY = "The bug does not show with today's releases of the other packages."


@dataclass(frozen=True)
class Finding:
    """The change found to cause or fix a bug, with the bisection that found it."""

    answer: Answer
    blame: Blame
    conclusion: Conclusion


@dataclass(frozen=True)
class Fix:
    """The result of looking for a fix: the first fixed release, or the newest broken one."""

    found: Finding | None = None
    still_broken: str | None = None
    note: str = ""


class Tracker:
    """Finds the release that introduced a reproduced bug, and the release that fixed it."""

    def __init__(
        self, scripts: Scripts, releases: Releases, found: Reproduction, working: Environment | None
    ) -> None:
        """Set up the search. `working` is the environment that the report says works, if any."""
        self.bug, self.hypothesis = found.bug, found.hypothesis
        self._scripts = scripts
        self._releases = releases
        self._locked = found.locked
        self._subject = found.hypothesis.subject
        self._version = version_in(found.locked, self._subject)
        label = label_of(self._subject, self._version)
        self._reported = replace(found.hypothesis.candidate, label=label)
        self._working = self._counterpart(working) if working else None
        self._start_oracle()

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.oracle, self.runner.locked)

    # The culprit

    def find_culprit(self) -> Finding:
        """Return the change that causes the bug. End the triage with an exception if unsure."""
        if self.bug.is_all_noise:
            sentence = (
                f"On {self._reported.label} the script ends well, and no two runs print alike."
            )
            raise self._stop(sentence, ASK_FOR_OUTPUT)
        self.runner.note("triage", f"looking for a good stack before {self._reported.label}")
        history = History(self._releases.of)
        good: Candidate | None = None
        for _ in range(_MOST_ROUNDS):
            good, bad = (good, self._reported) if good else self._neighbours()
            found = self._between(good, bad, history, self._subject)
            if found is None:  # A flaky bug has overturned one of the two.
                good = None
                continue
            doubt = self.evidence.settle(self.claim_of(found))
            if doubt is None:
                return found
            good, history = doubt.good, replace(history, until=self._locked.lock.as_of)
        raise self._stop(
            "The runs contradict each other, so no culprit is certain.", ASK_FOR_OUTPUT
        )

    def retry_in_main_build(self) -> Hypothesis | None:
        """Return a retry with `tensorflow`, if the bug is as old as `tensorflow-cpu` can show."""
        name = self._subject
        if not self._releases.missing_series(name, self._version):
            return None
        older = self._releases.older(name, self._version)
        oldest = str(older[-1].version) if older else self._version
        if oldest not in map(self._version_of, self.oracle.marked("bad")):
            return None
        environment = in_main_build(self.hypothesis.environment, name)
        sentence = f"Took {family(name)} for {name}, which lacks its older releases."
        return replace(self.hypothesis.changed(environment, sentence), subject=family(name))

    def reported_version(self, name: str) -> str:
        return version_in(self._locked, name)

    def claim_of(self, found: Finding) -> Brings:
        pair, change = found.blame.pair, found.blame.changes[0]
        is_earlier = change.kind == "package" and change.bad != self.reported_version(change.name)
        release = self._releases.of(change.name).get(change.bad or "") if is_earlier else None
        return Brings(pair.good, pair.bad, self._reported, release.upload_date if release else None)

    def _neighbours(self) -> tuple[Candidate, Candidate]:
        """Search older environments for where the bug starts. Return (last good, first bad)."""
        for line in self._lines_back():
            most_skips = {}
            if self.bug.needs_a_good_run:
                stretch = step_outward(line, self.oracle)
                if not stretch:
                    continue
                self._learn_from(stretch[-1])
                line = line[: line.index(stretch[-1]) + 1]
                most_skips = {"most_skips": len(line)}
            if self.oracle.seek_bug(self._reported) != "bad":
                sentence = f"The bug showed once on {self._reported.label}, and not again."
                raise self._stop(sentence, "How often does it show for you?")
            if boundary := search_outward(line, self.oracle, **most_skips):
                return boundary.good, boundary.bad
        raise self._without_a_good_end()

    def _lines_back(self) -> Iterator[list[Candidate]]:
        """Yield sequences of environments, newest to oldest, in which to look for a good one."""
        older = self._older()
        line = [self._reported, *map(self._going_back, older)]
        if self._working:
            asked = named(self._working.environment).get(self._subject)
            allowed = self._releases.of(self._subject).matching(asked.specifier if asked else "")
            if not asked or allowed.get(self._version):  # It differs in something else.
                yield [self._reported, self._working]
            elif earlier := allowed.before(Version(self._version)).newest:
                between = [each for each in older if each.version > earlier.version]
                otherwise = self._going_back(earlier)
                ways = [replace(self._working, label=otherwise.label), otherwise]
                self._working = first_of(ways, otherwise.otherwise)
                yield [*line[: len(between) + 1], self._working]
            else:  # A later release that works has the fix, and says nothing of the bug's origin.
                self._working = None
        yield line
        if len(self._locked.lock.packages) > 1:  # A dependency may have broken every release.
            months = _RECENT_MONTHS if self.bug.is_a_mere_change else _MOST_MONTHS
            yield [
                self._reported,
                *self._releases.on_earlier_dates(self._locked, self._subject, months),
            ]
        # Strides skip releases, and a bug may be younger than its series.
        for stack in self._earlier_in_series():
            if self.oracle.mark(stack) == "good":
                yield line[: line.index(stack) + 1]

    def _older(self) -> list[Release]:
        if self._subject == "python":
            return []
        older = self._releases.older(self._subject, self._version)
        if not self.bug.is_a_mere_change:
            return older
        if Version(self._version).is_devrelease:
            return older[:_RECENT_NIGHTS]
        recent = list(dict.fromkeys(each.version.release[:2] for each in older))[:_RECENT_SERIES]
        return [each for each in older if each.version.release[:2] in recent]

    def _earlier_in_series(self) -> tuple[Candidate, ...]:
        version = Version(self._version)
        same = [x for x in self._older() if x.version.release[:2] == version.release[:2]]
        return () if version.is_devrelease else tuple(map(self._going_back, same))

    def _going_back(self, release: Release) -> Candidate:
        # With the dependencies of its day, a good release also clears them, or shows one guilty.
        # But without a neighbour that the bug needs, any release would be good.
        its_day = self._releases.with_dependencies_of_date(self._locked, self._subject, release)
        held = self._releases.with_only_release(self._locked, self._subject, release)
        if self.hypothesis.needed or lost_in(self._locked.environment):
            return first_of(held, its_day)
        return first_of(its_day, held)

    def _counterpart(self, working: Environment) -> Candidate:
        """Return the environment that the report says works, plus the packages the script needs."""
        reported = self._locked.environment
        has = {family(name): wanted for name, wanted in named(working).items()}
        for name, wanted in named(reported).items():
            theirs = has.get(family(name))
            if theirs is None or not theirs.specifier:
                others = tuple(each for each in working.packages if each != theirs)
                specifier = wanted.specifier if name in self.hypothesis.needed else ""
                working = with_package(replace(working, packages=others), name, specifier)
        as_reported = replace(working, as_of=reported.as_of)
        label = "the stack that is said to work"
        return first_of(
            Candidate(label, replace(as_reported, python=p)) for p in (working.python, None)
        )

    def _without_a_good_end(self) -> Stop:
        """Return the exception that ends the triage when the search finds no good environment."""
        oracle, name, version = self.oracle, self._subject, Version(self._version)

        def earlier(stacks: Sequence[Candidate]) -> dict[Version, Candidate]:
            versions = {Version(self._version_of(stack)): stack for stack in stacks}
            return {each: versions[each] for each in sorted(versions) if each < version}

        bad, skipped = earlier(oracle.marked("bad")), earlier(oracle.marked("skip"))
        oldest = min(bad, default=version)
        span = f"from {label_of(name, str(oldest))} to {self._reported.label}"
        # Older releases that do not install may be good. One that cannot run the script is not.
        before = [oracle.runs_of(stack)[-1] for each, stack in skipped.items() if each < oldest]
        is_cut_short = bool(before) and not any(run.observation for run in before)
        is_too_few = len(bad) < (_ENOUGH_OLDER_RELEASES if is_cut_short else 1)
        is_vouched_for = self._working and oracle.mark(self._working) == "skip"
        if name == "python" or is_vouched_for or (self._older() and is_too_few):
            why = "\n".join(f"{x.label}: {oracle.runs_of(x)[-1].reason}" for x in skipped.values())
            sentence = f"The script runs on {self._reported.label}, but no good release was found."
            questions = [ASK_FOR_GOOD] if self.bug.is_confirmed else [ASK_FOR_GOOD, ASK_FOR_OUTPUT]
            return self._stop(sentence, *questions, reason=why)
        if self.hypothesis.gone and not self._older():
            nothing_older = f"No release of {name} before {version} can be tried."
            return self._stop(" ".join([*self.hypothesis.gone, nothing_older]))
        if self.bug.check.rules.hangs:
            sentence = f"The script does not end in time {span}. It may hang, or just be long."
            return self._stop(sentence, ASK_FOR_GOOD)
        if not self.bug.is_confirmed:
            sentence = (
                f"The script behaves alike {span}, and nothing tells whether that is the bug."
            )
            return self._stop(sentence, ASK_FOR_OUTPUT, ASK_FOR_GOOD)
        claim = NoRegression(self._earlier_in_series(), self._working is not None)
        if doubt := self.evidence.settle(claim):
            return self._stop(f"The script fails alike {span}. {doubt.reason}", ASK_FOR_GOOD)
        tested = listed([*map(str, bad), self._version])
        sentence = f"No regression was found: each tested release of {name} has the bug: {tested}."
        if skipped:
            sentence += f" Could not be tested: {listed(list(map(str, skipped)))}."
        return Stop("not-a-regression", sentence, ran=self._attempt())

    # The fix

    def find_fix(self, culprit: Change) -> Fix:
        """Find the first later release of the culprit package that fixes the bug."""
        name = culprit.name
        if culprit.kind != "package" or not culprit.has_releases or culprit.is_fix:
            return Fix()
        self.runner.note("triage", f"looking for a release of {name} that fixes it")
        newer = self._releases.newer(name, self.newest_bad(name))
        line = [self._reported, *(self._going_on(name, release) for release in newer)]
        for _ in range(_MOST_ROUNDS):
            boundary = search_outward(line, self.oracle)
            if boundary is None:
                return self._still_broken(name, line[-1], newer)
            try:
                found = self._between(boundary.good, boundary.bad, History(self._releases.of), name)
            except Stop:
                return self._somewhere_fixed(name, boundary.good)
            if found and not all(each.is_fix for each in found.answer.culprits):
                return self._somewhere_fixed(name, boundary.good)
            if found and not self.evidence.settle(self.claim_of_fix(found)):
                return Fix(found)
        return Fix(still_broken=self.newest_bad(name))

    def _somewhere_fixed(self, name: str, good: Candidate) -> Fix:
        if is_proven_pin(self.oracle, self.runner, good):
            return Fix(
                note=f"{good.label} lacks the bug, but the first such release was not found."
            )
        return Fix(still_broken=self.newest_bad(name))

    def claim_of_fix(self, found: Finding) -> Fixes:
        pair = found.blame.pair
        return Fixes(found.answer.culprits[0].name, pair.good, pair.bad)

    def newest_bad(self, name: str) -> str:
        """Return the highest release of a package that was seen to have the bug."""
        locks = (self.runner.locked(stack) for stack in self.oracle.marked("bad"))
        return max((version_in(each, name) or "0" for each in locks), key=Version)

    def has_release_after(self, name: str, version: str) -> bool:
        return bool(self._releases.newer(name, version))

    def _going_on(self, name: str, release: Release) -> Candidate:
        held = self._releases.with_only_release(self._locked, name, release)
        return first_of(held, self._releases.with_dependencies_of_date(self._locked, name, release))

    def _still_broken(self, name: str, newest: Candidate, newer: Sequence[Release]) -> Fix:
        note = ""
        if newer and not self.oracle.runs_of(newest):
            note = (
                f"Later releases, up to {newest.label}, were not tried: three could not be judged."
            )
        elif newer and self.oracle.known(newest) == "skip":
            reason = self.oracle.runs_of(newest)[-1].reason
            note = f"The newest release, {newest.label}, could not be judged: {reason}"
        elif newer and len(self._locked.lock.packages) > 1:
            today = first_of(
                self._releases.with_dependencies_of_date(self._locked, name, newer[-1])
            )
            note = _GONE_TODAY if is_proven_pin(self.oracle, self.runner, today) else ""
        # "Still broken" says that no fix is out, which takes a later release with the bug.
        if newer and self.newest_bad(name) == self.reported_version(name):
            return Fix(note=note)
        return Fix(still_broken=self.newest_bad(name), note=note)

    def pin_to(self, fix: Change) -> Workaround | None:
        """Return advice to upgrade to the fixed release, if upgrading that package alone works."""
        release = self._releases.of(fix.name).get(fix.good or "")
        if release:
            for stack in self._releases.with_only_release(self._locked, fix.name, release):
                if is_proven_pin(self.oracle, self.runner, stack):
                    change = Change(
                        name=fix.name, good=fix.good, bad=self.reported_version(fix.name)
                    )
                    return Workaround(changes=(change,), tested_in=stack.label)
        return None

    # Between two neighbours

    def _between(
        self, good: Candidate, bad: Candidate, history: History, suspect: str
    ) -> Finding | None:
        """Find the change from `good` to `bad` that causes the bug. End the triage if unsure.

        Return None if reruns contradict the verdict on either environment.
        """
        good, bad = map(self.oracle.canonical, (good, bad))
        ends = f"{bad.label} differs from {good.label}, but no culprit is certain."
        if good.environment.conda != bad.environment.conda:
            good, bad = self._with_the_same_builds(good, bad, suspect, ends)
        investigation = Investigation(self.runner, self.oracle, history, suspect=suspect)
        blames = investigation.between(good, bad, self._reported)
        if isinstance(blames, NothingToSearch):
            return None
        conclusion = Conclusion(self.runner.scenario, self.runner, self.oracle, investigation)
        answer = conclusion.answer(blames, with_pin=False)
        if answer.outcome != "exact" or any(each.kind == "setting" for each in answer.culprits):
            raise self._stop(ends, reason=answer.sentence)
        return Finding(answer, blames[-1], conclusion)

    def _with_the_same_builds(
        self, good: Candidate, bad: Candidate, name: str, ends: str
    ) -> tuple[Candidate, Candidate]:
        """Return a good and a bad stack with the same conda-forge builds, or end the triage."""
        lost = [*lost_in(good.environment).items(), *lost_in(bad.environment).items()]
        if not lost:
            why = "One has no wheel, and conda-forge's build differs in more than the release."
            raise self._stop(ends, reason=why)
        for kept, moved in ((bad, good), (good, bad)):
            release = self._releases.of(name).get(version_in(self.runner.locked(moved), name))
            held = self.runner.locked(kept)
            for stack in self._releases.with_only_release(held, name, release) if release else ():
                if self.oracle.mark(stack) == self.oracle.mark(moved):
                    stack = self.oracle.canonical(stack)
                    return (stack, bad) if kept == bad else (good, stack)
        gone = listed([label_of(*each) for each in lost])
        why = f"The package index has lost {gone}, and no one build of conda-forge suits both ends."
        raise self._stop(ends, reason=why)

    # Runs

    def _start_oracle(self) -> None:
        """Create a new good/bad judge of environments, using what is now known about the bug."""
        bug = self.bug
        self.runner = runner = self._scripts.runner(bug.check)

        def run(stack: Candidate, baseline: Candidate | None) -> Run:
            if not bug.needs_a_good_run:
                return bug.read(runner.run(stack, baseline))
            if stack == self._reported:
                return bug.bad.taken_as("failed", "")
            if bug.looks_from_the_bad_side:
                return bug.look([runner.run(self._reported, stack)])
            return bug.look([runner.run(stack, None) for _ in range(bug.runs_per_look)])

        @cache
        def can_be_judged(stack: Candidate) -> bool:
            first = runner.nth_run(stack)
            if bug.needs_a_good_run:
                return ended_cleanly(first)
            return bug.read(first).ending != "untested"

        def canonical(stack: Candidate) -> Candidate:
            return runner.canonical(next(filter(can_be_judged, _ways(stack, runner)), stack))

        def tell(decision: Decision[Candidate]) -> None:
            words = {"good": "good", "bad": "has the bug", "skip": "cannot be judged"}[
                decision.mark
            ]
            again = ", confirmed" if decision.purpose == "confirm" else ""
            runner.note(decision.point.label, f"{words}{again}. {decision.runs[-1].reason}".strip())

        is_relative = bool(bug.check.rules.ratios) and not bug.needs_a_good_run
        runner.canonical(self._reported)  # so that an equal stack never takes its place
        self.oracle = Oracle(
            run,
            canonical=canonical,
            on_decision=tell,
            run_ahead=runner.run_ahead,
            relative=is_relative,
            # A look is a whole comparison already, as a timed run is.
            timed=is_relative or bug.needs_a_good_run,
            described=True,
        )

    def _learn_from(self, good: Candidate) -> None:
        stack = self.oracle.canonical(good)
        runs = [self.runner.nth_run(stack, position) for position in range(self.bug.runs_per_look)]
        self.bug = self.bug.knowing(runs)
        self._start_oracle()
        self.oracle.seek_good(good)

    def _version_of(self, stack: Candidate) -> str:
        locked = self.runner.try_locked(stack)
        version = version_in(locked, self._subject) if locked else ""
        return version or asked_version(stack.environment, self._subject) or "0"

    def _attempt(self) -> Attempt:
        return Attempt(replace(self.hypothesis, check=self.bug.check), self._locked, self.bug.bad)

    def unfinished(self, progress: str) -> Stop:
        """Return the exception that ends an interrupted triage and reports its `progress`."""
        shows = "The bug shows" if self.bug.is_confirmed else "The script runs"
        stopped = "Triage was stopped before it found a culprit."
        return self._stop(f"{shows} on {self._reported.label}. {stopped} {progress}".strip())

    def _stop(self, sentence: str, *questions: str, reason: str = "") -> Stop:
        reason = reason or self.bug.evidence(None, self.bug.bad, ("", ""))
        return Stop("incomplete", sentence, *questions, ran=self._attempt(), reason=reason)


def _ways(stack: Candidate, runner: Runner) -> Iterator[Candidate]:
    """Yield the ways to install a stack's release, or nothing if there is no choice."""
    for way in (stack, *stack.otherwise) if stack.otherwise else ():
        yield way
        # Releases of the days when every environment had setuptools forget to ask for it.
        if "No module named 'pkg_resources'" in runner.nth_run(way).reason:
            yield replace(way, environment=with_package(way.environment, "setuptools"))
