"""One triage, from the report to its result: reproduce, find a good end, blame, find the fix."""

import difflib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from harness.bisect.repository import locate
from harness.bisect.result import Answer, listed
from harness.errors import UsageError
from harness.intake.packages import series
from harness.intake.rules import WARNINGS_VARIABLE, Check
from harness.intake.yaml_edit import Keys
from harness.lock.index import Release
from harness.pipeline import Pipeline
from harness.run.store import state_folder
from harness.stored import digest
from harness.triage.bugs import Bug, OutputBug
from harness.triage.ends import ASK_FOR_GOOD, ASK_FOR_OUTPUT, Walk, find_ends, version_in, walk_back
from harness.triage.reading import TriageRequest, read
from harness.triage.reproduce import Reproducer
from harness.triage.result import PackageVersion, Stop, Triage
from harness.triage.runner import Probe, StackRunner, matrix_text, open_runner, script_text
from harness.triage.stacks import Releases, Stack, exactly

_GONE_TODAY = "The bug does not show with today's releases of the other packages."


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
            bug = find_ends(runner, releases, bugs, reading)
            assert bug.good
            walk, subject = walk_back(runner, releases, bug), bug.bad.stack.subject
            pair = _blame_closing_in(walk, releases, subject, bug.good, bug.bad)
            fix = _find_fix(runner, releases, bug, pair)
            result = _blamed(bug, pair, fix)
            if request.repo:
                result = _with_commit(result, runner, bug, pair, request.repo)
        except Stop as stop:
            result = _stopped(stop)
    return result.model_copy(update={"seconds": round(time.monotonic() - started, 1)})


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
        between = releases.between(name, version_in(good, name), version_in(bad, name))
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
        raise Stop("incomplete", ends, ASK_FOR_GOOD, ran=(bug.check, bad), reason=why)
    answer = runner.search(bug.check, good.stack, bad.stack)
    if answer.outcome != "exact" or any(each.kind == "setting" for each in answer.culprits):
        raise Stop("incomplete", ends, ASK_FOR_GOOD, ran=ran, reason=answer.sentence)
    # The search takes any clean run for good, even one that is wrong in a new way.
    walk = Walk(runner, bug, lambda _: ())
    good_mark, last_good = walk.test(_final_stacks(answer, bad, "good"))
    bad_mark, first_bad = walk.test(_final_stacks(answer, bad, "bad"))
    if (good_mark, bad_mark) != ("good", "bad"):
        odd = last_good if good_mark != "good" else first_bad
        seen = odd.reason or "it runs to its end"
        doubt = f"The search ended at {odd.label()}, where a new run disagrees: {seen}"
        raise Stop("incomplete", ends, ASK_FOR_OUTPUT, ran=ran, reason=doubt)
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
    last_bad = max([pair.bad, *walk.bad], key=lambda probe: version_in(probe, name))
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
