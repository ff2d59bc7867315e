"""One triage, from the report to its result: reproduce, find a good end, blame, find the fix."""

import difflib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from harness.bisect.oracle import Mark
from harness.bisect.repository import locate
from harness.bisect.result import Answer, listed
from harness.errors import UsageError
from harness.frameworks import family
from harness.intake.packages import series
from harness.intake.propose import ANY
from harness.intake.rules import WARNINGS_VARIABLE, Check
from harness.intake.yaml_edit import Keys
from harness.lock.index import Release
from harness.pipeline import Pipeline
from harness.run.store import state_folder
from harness.stored import digest
from harness.triage.bugs import Bug, HangBug, OutputBug
from harness.triage.ends import Walk
from harness.triage.reading import Reading, TriageRequest, read
from harness.triage.reproduce import Reproducer
from harness.triage.result import PackageVersion, Stop, Triage
from harness.triage.runner import Probe, StackRunner, matrix_text, open_runner, script_text
from harness.triage.stacks import Releases, Stack, exactly

# If the oldest releases do not install, `not-a-regression` takes this many that have the bug.
_ENOUGH_OLDER_RELEASES = 3
# Go back far enough, and any output differs. That is not what the reporter has just noticed.
_RECENT_SERIES, _RECENT_NIGHTS = 4, 32
_ASK_FOR_GOOD = "Which versions worked? Please send `python -VV` and `pip freeze` from there."
_GONE_TODAY = "The bug does not show with today's releases of the other packages."
_ASK_FOR_OUTPUT = "What does the script print for you, and what should it print?"


def state_of(root: Path, request: TriageRequest) -> Path:
    """Return the folder from which this request resumes."""
    asked = replace(request, today=request.today.min, fresh=False)
    return state_folder(root) / "triage" / digest(repr(asked))[:16]


def triage(pipeline: Pipeline, request: TriageRequest, state: Path) -> Triage:
    """Triage a report, resuming from the folder `state` if an earlier attempt was interrupted."""
    started = time.monotonic()
    if request.repo:
        locate(request.repo)  # A mistyped path is refused now, and not after all the runs.
    releases = Releases(pipeline.locker.index.releases, request.today)
    with open_runner(pipeline, state, fresh=request.fresh) as runner:
        try:
            reading = read(request, releases)
            reproducer = Reproducer(runner, releases, reading.findings)
            failing = reading.failing[-1:] if pipeline.options.device == "cpu" else reading.failing
            bugs = reproducer.reproduce(reading.checks, failing)
            bug = _find_ends(runner, releases, bugs, reading)
            assert bug.good
            walk, subject = _walk_back(runner, releases, bug), bug.bad.stack.subject
            pair = _blame_closing_in(walk, releases, subject, bug.good, bug.bad)
            fix = _find_fix(runner, releases, bug, pair)
            result = _blamed(bug, pair, fix)
            if request.repo:
                result = _with_commit(result, runner, bug, pair, request.repo)
        except Stop as stop:
            result = _stopped(stop)
    return result.model_copy(update={"seconds": round(time.monotonic() - started, 1)})


# The ends


def _find_ends(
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
            needed = {name: ANY for name in bad.packages if family(name) not in has}
            kept = {x: bad.packages[x] for x in bad.needed if stack.packages.get(x) == ANY}
            return replace(stack, packages={**stack.packages, **needed, **kept})
    return None


def _walk_back(runner: StackRunner, releases: Releases, bug: Bug) -> Walk:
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
    version, walk = bug.bad.version(name), _walk_back(runner, releases, bug)
    claim: Mark | None = None  # on an earlier stack that is said to work
    if working := bug.said_to_work:
        mark, probe = walk.test([working, *releases.on_any_python(working)])
        # A later release that works has the fix, and says nothing of where the bug came from.
        is_later = _version(probe, name) > _version(bug.bad, name)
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
    oldest = min([bug.bad, *walk.bad], key=lambda probe: _version(probe, name))
    span = f"from {oldest.label(name)} to {bug.bad.label()}"
    # Older releases that do not install may be good. One that cannot run the script is not.
    before = [each for each in walk.skipped if _version(each, name) < _version(oldest, name)]
    is_cut_short = bool(before) and not any(each.lock for each in before)
    tested = {_version(each, name) for each in walk.bad}
    tested = {each for each in tested if each < _version(bug.bad, name)}
    is_too_few = len(tested) < (_ENOUGH_OLDER_RELEASES if is_cut_short else 1)
    if not bug.bad.version(name) or claim == "skip" or (has_older and is_too_few):
        why = "\n".join(f"{each.label(name)}: {each.reason}" for each in walk.skipped)
        sentence = f"The script runs on {bug.bad.label()}, but no good release was found."
        questions = [_ASK_FOR_GOOD] if bug.is_confirmed else [_ASK_FOR_GOOD, _ASK_FOR_OUTPUT]
        return Stop("incomplete", sentence, *questions, ran=ran, reason=why)
    if isinstance(bug, HangBug):
        sentence = f"The script does not end in time {span}. It may hang, or just be long."
        return Stop("incomplete", sentence, _ASK_FOR_GOOD, ran=ran)
    if not bug.is_confirmed:
        sentence = f"The script behaves alike {span}, and nothing tells whether that is the bug."
        return Stop("incomplete", sentence, _ASK_FOR_OUTPUT, _ASK_FOR_GOOD, ran=ran)
    if claim == "bad":
        # The reporter saw a difference that these runs do not, so they may fail for another cause.
        sentence = f"The script fails alike {span}, though the report says that one of them works."
        return Stop("incomplete", sentence, _ASK_FOR_GOOD, ran=ran)
    sentence = f"This is no regression: the bug shows in every release that was tested, {span}."
    if walk.skipped:
        sentence += f" Could not be tested: {listed([each.label() for each in walk.skipped])}."
    return Stop("not-a-regression", sentence, ran=ran)


def _version(probe: Probe, name: str) -> Version:
    return Version(probe.version(name) or "0")


# The culprit


@dataclass(frozen=True)
class Pair:
    """A search's answer, with runs of the two stacks between which it found the change."""

    answer: Answer
    good: Probe
    bad: Probe


def _blame_closing_in(walk: Walk, releases: Releases, name: str, good: Probe, bad: Probe) -> Pair:
    """Search between the ends, and if that fails, between closer releases of the package.

    A search holds all else still, which releases that lie far apart may not bear. The walk gives
    each the Python and the dependencies of its day.
    """
    try:
        return _blame(walk.runner, walk.bug, good, bad)
    except Stop:
        between = releases.between(name, _version(good, name), _version(bad, name))
        closer = walk.close_in(between, good, bad)
        if closer == (good, bad):
            raise
        return _blame(walk.runner, walk.bug, *closer)


def _blame(runner: StackRunner, bug: Bug, good: Probe, bad: Probe) -> Pair:
    """Search between the ends. Raises `Stop` unless the answer is exact, and holds on new runs."""
    ends = f"{bad.label()} differs from {good.label(bad.stack.subject)}, but no culprit is certain."
    ran = (bug.check, bug.bad)
    if good.stack.conda != bad.stack.conda:
        why = "One has no wheel, and conda-forge's build differs in more than the release."
        raise Stop("incomplete", ends, _ASK_FOR_GOOD, ran=(bug.check, bad), reason=why)
    answer = runner.search(bug.check, good.stack, bad.stack)
    if answer.outcome != "exact" or any(each.kind == "setting" for each in answer.culprits):
        raise Stop("incomplete", ends, _ASK_FOR_GOOD, ran=ran, reason=answer.sentence)
    # The search takes any clean run for good, even one that is wrong in a new way.
    walk = Walk(runner, bug, lambda _: ())
    good_mark, last_good = walk.test(_final_stacks(answer, bad, "good"))
    bad_mark, first_bad = walk.test(_final_stacks(answer, bad, "bad"))
    if (good_mark, bad_mark) != ("good", "bad"):
        odd = last_good if good_mark != "good" else first_bad
        seen = odd.reason or "it runs to its end"
        doubt = f"The search ended at {odd.label()}, where a new run disagrees: {seen}"
        raise Stop("incomplete", ends, _ASK_FOR_OUTPUT, ran=ran, reason=doubt)
    return Pair(answer, last_good, first_bad)


def _final_stacks(answer: Answer, bad_end: Probe, side: str) -> Iterator[Stack]:
    """Yield one side of a search's final pair: as plain pins, and then forced, as it was run."""
    found, stack = answer.reproduction, bad_end.stack
    assert found
    versions: dict[str, str | None] = {**found.packages}
    python, variables = found.python, dict(found.env)
    variables.pop(WARNINGS_VARIABLE, None)  # That is the scenario's, and not the stack's.
    changes = [each for culprit in answer.culprits for each in (culprit, *culprit.moved)]
    for change in changes:
        value = change.good if side == "good" else change.bad
        if change.kind == "package":
            versions[change.name] = value
        elif change.kind == "python":
            python = value or python
        elif change.kind == "variable":
            variables[change.name] = value or ""
    # The date settles all that is as it was at the bad end.
    unlike = [name for name in versions if versions[name] != bad_end.version(name)]
    names = [*(each.name for each in answer.culprits), *stack.packages, *stack.overrides, *unlike]
    pins = {name: exactly(version) for name in names if (version := versions.get(name))}
    settings: Keys = {**stack.settings, "env": {**variables}}
    plain = Stack(pins, stack.as_of, series(python), settings=settings)
    yield plain
    yield replace(plain, overrides=pins)


# The fix


@dataclass(frozen=True)
class Fix:
    """The first release without the bug, or else the newest that is known to have it."""

    fixed: Pair | None = None
    still_broken: Probe | None = None
    note: str = ""


def _find_fix(runner: StackRunner, releases: Releases, bug: Bug, pair: Pair) -> Fix:
    """Try the culprit's newest release, and unless it has the bug search for the first without."""
    culprit = pair.answer.culprits[0]
    if culprit.kind != "package" or not culprit.has_releases or culprit.is_fix:
        return Fix()
    name, stack, lock = culprit.name, pair.bad.stack, pair.bad.lock
    assert lock
    newer = releases.newer(name, culprit.bad or "")
    if not newer:
        return Fix(still_broken=pair.bad)

    def stacks_for(release: Release) -> Iterator[Stack]:
        yield from releases.held_still(stack, lock, name, release)
        yield from releases.of_its_day(stack, lock, name, release)

    walk = Walk(runner, bug, stacks_for)
    mark, newest = walk.test(stacks_for(newer[-1]))
    if mark == "bad":
        is_gone_today = walk.test(releases.of_its_day(stack, lock, name, newer[-1]))[0] == "good"
        return Fix(still_broken=newest, note=_GONE_TODAY if is_gone_today else "")
    good = walk.first_good(newer) or (newest if mark == "good" else None)
    last_bad = max([pair.bad, *walk.bad], key=lambda probe: _version(probe, name))
    if good is None:
        note = f"The newest release, {newest.label(name)}, could not be judged: {newest.reason}"
        return Fix(still_broken=last_bad, note=note)
    try:
        fixed = _blame_closing_in(walk, releases, name, good, last_bad)
    except Stop:
        fixed = None
    if fixed and all(each.is_fix for each in fixed.answer.culprits):
        return Fix(fixed=fixed)
    return Fix(note=f"{good.label(name)} lacks the bug, but the first such release was not found.")


# The result


def _blamed(bug: Bug, pair: Pair, fix: Fix) -> Triage:
    answer, name = pair.answer, pair.answer.culprits[0].name
    stacks = {"good": pair.good.stack, "bad": pair.bad.stack}
    fixed_in = still_broken_in = None
    if fix.fixed:
        stacks["fixed"] = fix.fixed.good.stack
        fixer = fix.fixed.answer.culprits[0]
        fixed_in = PackageVersion(name=fixer.name, version=fixer.good or "")
    if fix.still_broken:
        still_broken_in = PackageVersion(name=name, version=fix.still_broken.version(name) or "")
    return Triage(
        outcome="blamed",
        sentence=answer.sentence if bug.is_confirmed else _change_sentence(answer),
        culprits=answer.culprits,
        fixed_in=fixed_in,
        still_broken_in=still_broken_in,
        pin=answer.pin,
        is_confirmed=bug.is_confirmed,
        evidence=_evidence(bug, pair),
        repairs=(*bug.check.repairs, *bug.bad.stack.repairs),
        notes=tuple(filter(None, (*answer.notes, fix.note))),
        script=script_text(bug.check),
        matrix=matrix_text(bug.check, stacks, "good", {"expect": {"bad": _expectation(bug.check)}}),
    )


def _change_sentence(answer: Answer) -> str:
    culprits = answer.culprits
    after = listed([each.spell(each.bad) for each in culprits])
    before = listed([each.spell(each.good) for each in culprits])
    verb = "changes" if len(culprits) == 1 else "together change"
    return (
        f"{after} {verb} what the script does, from what it does with {before}. "
        "The report does not show which is right."
    )


def _evidence(bug: Bug, pair: Pair) -> str:
    if isinstance(bug, OutputBug):
        labels = pair.good.label(), pair.bad.label()
        diff = difflib.unified_diff(pair.good.output, pair.bad.output, *labels, lineterm="")
        return "\n".join(diff)
    return pair.bad.symptom or pair.bad.reason


def _with_commit(result: Triage, runner: StackRunner, bug: Bug, pair: Pair, repo: str) -> Triage:
    """Search the repository, and put the commit in the release's place. Else note why not."""

    def noting(*notes: str) -> Triage:
        return result.model_copy(update={"notes": tuple(dict.fromkeys((*result.notes, *notes)))})

    try:
        answer = runner.search(bug.check, pair.good.stack, pair.bad.stack, repo)
    except UsageError as error:
        return noting(f"No commit was found: {error.cause}")
    if answer.outcome != "exact":
        return noting(*answer.notes, f"No single commit was found. {answer.sentence}")
    if answer.release is None:
        return noting(*answer.notes)
    return result.model_copy(update={"culprits": answer.culprits, "release": answer.release})


def _stopped(stop: Stop) -> Triage:
    result = Triage(
        outcome=stop.outcome, sentence=stop.sentence, missing=stop.missing, evidence=stop.reason
    )
    if stop.ran is None:
        return result
    check, probe = stop.ran
    return result.model_copy(
        update={
            "is_confirmed": stop.outcome == "not-a-regression",
            "evidence": stop.reason or probe.symptom or "\n".join(probe.output),
            "repairs": (*check.repairs, *probe.stack.repairs),
            "script": script_text(check),
            "matrix": _reported_matrix(check, probe),
        }
    )


def _reported_matrix(check: Check, probe: Probe) -> str:
    """Return a matrix that repeats the one run."""
    python = series(probe.lock.python) if probe.lock else probe.stack.python
    stacks = {"reported": replace(probe.stack, python=python)}
    expect = (
        _expectation(check) if probe.symptom or (check.rules.hangs and probe.timed_out) else "any"
    )
    return matrix_text(check, stacks, None, {"expect": expect})


def _expectation(check: Check) -> str:
    """Return the matrix's `expect` for a stack that has the bug."""
    return "timeout" if check.rules.hangs else "fail"
