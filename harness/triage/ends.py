"""Finding the ends for a search, by going through a package's releases in growing steps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from harness.bisect.oracle import Mark
from harness.bisect.result import listed
from harness.frameworks import family
from harness.intake.propose import ANY
from harness.lock.index import Release
from harness.triage.bugs import Bug, HangBug, OutputBug
from harness.triage.reading import Reading
from harness.triage.result import Stop
from harness.triage.runner import Probe, StackRunner
from harness.triage.stacks import Releases, Stack

# After this many untestable steps in a row, the script is taken to be too new or too old.
_MAX_SKIPS = 2
# If the oldest releases do not install, `not-a-regression` takes this many that have the bug.
_ENOUGH_OLDER_RELEASES = 3
# Go back far enough, and any output differs. That is not what the reporter has just noticed.
_RECENT_SERIES, _RECENT_NIGHTS = 4, 32
ASK_FOR_GOOD = "Which versions worked? Please send `python -VV` and `pip freeze` from there."
ASK_FOR_OUTPUT = "What does the script print for you, and what should it print?"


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


def find_ends(
    runner: StackRunner, releases: Releases, bugs: Sequence[Bug], reading: Reading
) -> Bug:
    """Return the first of these bugs that some stack lacks, with that stack as its `good`."""
    refusals = []
    for bug in bugs:
        bug = replace(bug, said_to_work=_counterpart(bug.bad.stack, reading.working))
        try:
            return bug.knowing(_go_back(runner, releases, bug))
        except Stop as stop:
            refusals.append(stop)
    first = refusals[0]
    if first.outcome == "not-a-regression" and reading.has_later_exceptions:
        sentence = (
            "Older releases raise the transcript's first exception too, so the rest never ran."
        )
        question = "Which exception is the bug? Please send a script that raises only that one."
        raise Stop("incomplete", sentence, question, ran=first.ran)
    raise first


def _counterpart(bad: Stack, working: Sequence[Stack]) -> Stack | None:
    """Return the working stack for the bad one's device, with all that the script needed there."""
    for stack in working:
        if stack.has_cuda == bad.has_cuda:
            has = {family(name) for name in (*stack.packages, *stack.overrides)}
            lacking = {name: ANY for name in bad.packages if family(name) not in has}
            kept = {x: bad.packages[x] for x in bad.needed if stack.packages.get(x) == ANY}
            return replace(stack, packages={**stack.packages, **lacking, **kept})
    return None


def walk_back(runner: StackRunner, releases: Releases, bug: Bug) -> Walk:
    """Return a walk through the releases before the bad one."""
    stack, lock = bug.bad.stack, bug.bad.lock
    assert lock

    def stacks_for(release: Release) -> Iterator[Stack]:
        # With the dependencies of its day, a good release also clears them, or shows one guilty.
        # But without a neighbour that the bug needs, any release would be good.
        ways = [releases.of_its_day, releases.held_still]
        for way in reversed(ways) if stack.needed else ways:
            yield from way(stack, lock, stack.subject, release)

    return Walk(runner, bug, stacks_for)


def _go_back(runner: StackRunner, releases: Releases, bug: Bug) -> Probe:
    """Try the stack that is said to work, and then ever older releases."""
    name = bug.bad.stack.subject
    version, walk = bug.bad.version(name), walk_back(runner, releases, bug)
    claim: Mark | None = None  # on an earlier stack that is said to work
    if working := bug.said_to_work:
        mark, probe = walk.test([working, *releases.on_any_python(working)])
        # A later release that works has the fix, and says nothing of where the bug came from.
        is_later = version_in(probe, name) > version_in(bug.bad, name)
        if mark == "good" and not is_later:
            return probe
        claim = None if is_later else mark
    older = releases.older(name, version) if version else []
    if isinstance(bug, OutputBug) and not bug.is_confirmed and not bug.shown.expected:
        older = older[: _RECENT_NIGHTS if Version(version or "0").is_devrelease else _RECENT_SERIES]
    if good := walk.first_good(older):
        return good
    raise _without_a_good_end(bug, walk, claim, has_older=bool(older))


def _without_a_good_end(bug: Bug, walk: Walk, claim: Mark | None, *, has_older: bool) -> Stop:
    """Say what it means that no stack was good. `claim` is the mark of one that is said to be."""
    name, ran = bug.bad.stack.subject, (bug.check, bug.bad)
    oldest = min([bug.bad, *walk.bad], key=lambda probe: version_in(probe, name))
    span = f"from {oldest.label(name)} to {bug.bad.label()}"
    # Older releases that do not install may be good. One that cannot run the script is not.
    before = [each for each in walk.skipped if version_in(each, name) < version_in(oldest, name)]
    is_cut_short = bool(before) and not any(each.lock for each in before)
    tested = {version_in(each, name) for each in walk.bad}
    tested = {each for each in tested if each < version_in(bug.bad, name)}
    is_too_few = len(tested) < (_ENOUGH_OLDER_RELEASES if is_cut_short else 1)
    if not bug.bad.version(name) or claim == "skip" or (has_older and is_too_few):
        why = "\n".join(f"{each.label(name)}: {each.reason}" for each in walk.skipped)
        sentence = f"The script runs on {bug.bad.label()}, but no good release was found."
        questions = [ASK_FOR_GOOD] if bug.is_confirmed else [ASK_FOR_GOOD, ASK_FOR_OUTPUT]
        return Stop("incomplete", sentence, *questions, ran=ran, reason=why)
    if isinstance(bug, HangBug):
        sentence = f"The script does not end in time {span}. It may hang, or just be long."
        return Stop("incomplete", sentence, ASK_FOR_GOOD, ran=ran)
    if not bug.is_confirmed:
        sentence = f"The script behaves alike {span}, and nothing tells whether that is the bug."
        return Stop("incomplete", sentence, ASK_FOR_OUTPUT, ASK_FOR_GOOD, ran=ran)
    if claim == "bad":
        # The reporter saw a difference that these runs do not, so they may fail for another cause.
        sentence = f"The script fails alike {span}, though the report says that one of them works."
        return Stop("incomplete", sentence, ASK_FOR_GOOD, ran=ran)
    sentence = f"This is no regression: the bug shows in every release that was tested, {span}."
    if walk.skipped:
        sentence += f" Could not be tested: {listed([each.label() for each in walk.skipped])}."
    return Stop("not-a-regression", sentence, ran=ran)


def version_in(probe: Probe, name: str) -> Version:
    """Return the package's version in a run, or 0 if it has none there."""
    return Version(probe.version(name) or "0")
