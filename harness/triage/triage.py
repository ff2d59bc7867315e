"""One triage, from the report to its result: reproduce, blame, find the fix, and the commit."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from harness.bisect.repository import Repository, locate
from harness.bisect.result import Answer, so_far
from harness.errors import BadFile, Location, ModelError, UsageError
from harness.events import Event, Listener, ignore
from harness.explain.case import Case
from harness.explain.explain import explain_case
from harness.intake.inputs import models_in
from harness.intake.links import follow_links, with_files
from harness.intake.packages import series
from harness.intake.rules import Check
from harness.intake.source import Linked, Report, load_report
from harness.intake.yaml_edit import Keys
from harness.lock.model import needs_pip
from harness.matrix.platforms import PLATFORMS, platform_named
from harness.model import Attachment
from harness.parsing.values import absolute
from harness.pipeline import Options, Pipeline
from harness.pipeline.pipeline import native_platform
from harness.pipeline.scheduler import Task, run_tasks
from harness.report.format import code
from harness.run.store import state_folder
from harness.search.candidates import Locked
from harness.search.journal import Journal, Unfinished
from harness.search.runs import Run
from harness.search.session import run_search
from harness.text import listed
from harness.triage.bugs import timed_out
from harness.triage.culprit import ASK_FOR_OUTPUT, Finding, Fix, Tracker
from harness.triage.lost import LostReleases, sentences_on_lost
from harness.triage.models import FoundModels, Models
from harness.triage.reading import Reading, TriageRequest, read
from harness.triage.releases import Releases
from harness.triage.reproduce import Reproducer, Reproduction, lacking_a_model
from harness.triage.result import PackageVersion, ReportIdentity, Stop, Triage
from harness.triage.scripts import SCRIPT, Scripts, matrix_text, printed, script_text, script_to_run
from harness.triage.stacks import in_main_build, keys_of, label_of, version_in

# A later run can show a bug to be flaky, and so overturn what rested on too few runs.
_MOST_ROUNDS = 3


def triage_report(
    report: str | os.PathLike[str] | Report,
    options: Options | None = None,
    listener: Listener = ignore,
    *,
    script: str | None = None,
    good: str | None = None,
    bad: str | None = None,
    symptom: str | None = None,
    as_of: date | None = None,
    repo: str | None = None,
    explain: bool = False,
    data: Iterable[str | os.PathLike[str]] = (),
    platform: str | None = None,
    budget: float | None = None,
    fresh: bool = False,
) -> Triage:
    """Reproduce a bug report, and find the releases that introduced and fixed the bug.

    `report` is a file or a GitHub issue's URL. `script` is code to run in place of the report's.
    `data` are files or folders for the script. `platform` is by default the engine's own.
    With `explain`, the result also has a shrunk script and the guilty function.
    """
    files = _attachments(data)
    if platform and platform_named(platform) not in PLATFORMS:
        raise UsageError(
            f"`{platform}` is not a supported platform.", f"Use {listed(PLATFORMS, joint='or')}."
        )
    if not isinstance(report, Report):
        report = load_report(os.fspath(report))
    report = with_files(follow_links(report, os.environ, script), files)
    platform = platform_named(platform or native_platform((options or Options()).runtime)())
    request = TriageRequest(
        report, script, good, bad, symptom, as_of, repo, fresh, budget, explain, platform
    )
    with Pipeline(Path.cwd(), options, listener) as pipeline:
        return triage(pipeline, request, Path.cwd())


def _attachments(paths: Iterable[str | os.PathLike[str]]) -> list[Attachment]:
    files: dict[str, Attachment] = {}
    for given in paths:
        path, where = absolute(Path(given)), Location(os.fspath(given))
        if not path.name or not path.exists():
            raise BadFile.at(where, "there is no such file or folder.", "Check --data.")
        if path.name == SCRIPT or files.get(path.name, Attachment(path, "")).source != path:
            cause = f"the script's folder has a {path.name} already."
            raise BadFile.at(where, cause, "Rename it, or give a folder that holds it.")
        files[path.name] = Attachment(path, path.name)
    return list(files.values())


def triage(pipeline: Pipeline, request: TriageRequest, root: Path) -> Triage:
    """Reproduce a reported bug and find its cause and fix, resuming any progress under `root`."""
    if request.repo:
        locate(request.repo)  # A mistyped path is refused now, and not after all the runs.
    folder = state_folder(root) / "triage" / request.identity
    search = partial(_with_its_models, pipeline, request, Models(pipeline.hub))
    result = run_search(pipeline, folder, search, budget=request.budget, fresh=request.fresh)
    return result.model_copy(update={"report": ReportIdentity.of(request.report)})


def _with_its_models(
    pipeline: Pipeline, request: TriageRequest, models: Models, journal: Journal
) -> Triage:
    """Triage the report, and begin again whenever a run asks for another model."""
    linked = request.report.linked
    files = tuple(each for each in linked.files if each.target != SCRIPT)
    scripts = Scripts(pipeline, journal, models, files)
    while True:
        try:
            return _with_inputs(_triage(scripts, request), scripts, linked)
        except FoundModels:
            names = listed(each.name for each in models.given)
            pipeline.listener(Event("note", "triage", f"beginning again, with {names}"))
        except ModelError as error:
            return _stopped(lacking_a_model(error), {})


def _with_inputs(result: Triage, scripts: Scripts, linked: Linked) -> Triage:
    """Add the script's models and files to the result."""
    if not result.matrix:
        return result
    models = scripts.models
    repairs = [f"Fetched {code(url)}." for url in linked.followed]
    repairs += [f"Gave the script the model {code(each)}." for each in models.as_in_a_matrix]
    update = {
        "models": {each.name: each.commit for each in models.given},
        "data": {each.target: str(each.source) for each in scripts.files},
        "repairs": (*repairs, *result.repairs),
        "repaired_by": ("add_models",) * bool(models.given) + result.repaired_by,
    }
    return result.model_copy(update=update)


def _triage(scripts: Scripts, request: TriageRequest) -> Triage:
    pipeline, journal, index = scripts.pipeline, scripts.journal, scripts.pipeline.locker.index
    lost = LostReleases(index.releases, index.conda_releases)
    releases = Releases(index.releases, journal.today, lost)
    try:
        reading = read(request, releases, partial(_may_use_a_gpu, pipeline))
        scripts.models.add(map(str, models_in(reading.hypotheses[0].check.code)))
        found = Reproducer(scripts, reading.known).reproduce(reading.hypotheses)
        tracker, culprit = _first_with_a_culprit(scripts, reading, found)
        for _ in range(_MOST_ROUNDS):
            result = _conclusion(scripts, tracker, culprit, explain=request.explain)
            if not tracker.evidence.settle(tracker.claim_of(culprit)):
                break
            culprit = tracker.find_culprit()
        else:
            raise Stop("incomplete", "The runs contradict each other.", ASK_FOR_OUTPUT)
    except Stop as stop:
        return _stopped(stop, scripts.inputs)
    except Unfinished:
        return Triage(outcome="incomplete", sentence="Triage was stopped before it had an answer.")
    if request.repo:
        return _with_commit(result, culprit, request.repo, journal.folder / "commits")
    return result


def _may_use_a_gpu(pipeline: Pipeline) -> bool:
    choice = pipeline.options.device
    return choice == "gpu" or (choice == "auto" and bool(pipeline.devices.host.gpus))


def _first_with_a_culprit(
    scripts: Scripts, reading: Reading, found: Sequence[Reproduction]
) -> tuple[Tracker, Finding]:
    """Bisect each reproduced bug until a culprit is found. Return the search and the culprit."""
    stops = []
    for each in chain(found, _other_exceptions(scripts, reading, found[0])):
        working = reading.working_for(each.hypothesis)
        tracker = Tracker(scripts, reading.known.releases, each, working)
        try:
            return tracker, tracker.find_culprit()
        except Stop as stop:
            stops.append(stop)
            if other := tracker.retry_in_main_build():
                again = Reproducer(scripts, reading.known).reproduce([other])
                said = [in_main_build(x, each.hypothesis.subject) for x in reading.working]
                return _first_with_a_culprit(scripts, replace(reading, working=said), again)
        except Unfinished:
            raise tracker.unfinished(so_far(tracker.oracle)) from None
    raise stops[0]


def _other_exceptions(
    scripts: Scripts, reading: Reading, first: Reproduction
) -> Iterator[Reproduction]:
    """Yield reproductions of the other exceptions that the bug report shows."""
    for hypotheses in reading.with_other_symptoms(first.hypothesis):
        with suppress(Stop):
            yield from Reproducer(scripts, reading.known).reproduce(hypotheses)


def _conclusion(scripts: Scripts, tracker: Tracker, culprit: Finding, *, explain: bool) -> Triage:
    """Find the fix and a pin. With `explain`, explain the culprit at the same time."""
    find_fix = partial(_with_fix_and_pin, tracker, culprit, scripts.inputs)
    if not explain:
        return find_fix()
    explain_it = partial(explain_case, scripts.pipeline, scripts.journal, _case(tracker, culprit))
    tasks: list[Task[Any]] = [Task("fix", "search", find_fix), Task("why", "search", explain_it)]
    width = 1 if tracker.runner.scenario.runs_alone else scripts.pipeline.scheduler.jobs
    done = dict(run_tasks(tasks, lambda _: width))
    result: Triage = done["fix"]
    return result.model_copy(update={"explanation": done["why"]})


def _with_fix_and_pin(tracker: Tracker, culprit: Finding, inputs: Keys) -> Triage:
    answer, bug, pair = culprit.answer, tracker.bug, culprit.blame.pair
    name = answer.culprits[0].name
    fix = Fix(note="The search for a fix was stopped before its end.")
    with suppress(Unfinished):
        fix = tracker.find_fix(answer.culprits[0])
    stacks = {"good": pair.good, "bad": pair.bad}
    fixed_in = still_broken_in = pin = None
    if fix.found:
        stacks["fixed"], fixer = fix.found.blame.pair.good, fix.found.answer.culprits[0]
        fixed_in = PackageVersion(name=fixer.name, version=fixer.good or "")
        pin = tracker.pin_to(fixer)
    elif not tracker.runner.is_stopped:
        pin = culprit.conclusion.pin()
    may_be_fixed_later = False
    if fix.still_broken:
        still_broken_in = PackageVersion(name=name, version=fix.still_broken)
        may_be_fixed_later = tracker.has_release_after(name, fix.still_broken)

    good, bad = map(tracker.runner.locked, (pair.good, pair.bad))
    labels = [label_of(name, version_in(side, name)) for side in (good, bad)]
    last_good, first_bad = _good_and_bad_run(tracker, culprit)
    check, sentence = bug.published, answer.sentence
    if version_in(bad, name) != tracker.reported_version(name):
        # Not every release up to the reported one was run, so a later one may be good too.
        sentence = sentence.replace("the last good release", "the last good release before it")
    keys = {role: keys_of(each, tracker.runner.locked(each)) for role, each in stacks.items()}
    return Triage(
        outcome="blamed",
        sentence=sentence if bug.is_confirmed else _change_sentence(answer),
        culprits=answer.culprits,
        fixed_in=fixed_in,
        still_broken_in=still_broken_in,
        may_be_fixed_later=may_be_fixed_later,
        pin=pin,
        is_confirmed=bug.is_confirmed,
        evidence=bug.evidence(last_good, first_bad, (labels[0], labels[1])),
        repairs=(*check.repairs, *tracker.hypothesis.repairs, *sentences_on_lost(bad.environment)),
        repaired_by=tracker.hypothesis.repaired_by,
        notes=tuple(filter(None, (*answer.notes, fix.note))),
        script=script_text(check.code),
        matrix=matrix_text(check, keys, "good", {**inputs, "expect": {"bad": _expectation(check)}}),
        command=_uv_command(check, bad),
    )


def _good_and_bad_run(tracker: Tracker, culprit: Finding) -> tuple[Run, Run]:
    pair, runs_of = culprit.blame.pair, tracker.oracle.runs_of
    return runs_of(pair.good)[-1], next(x for x in runs_of(pair.bad) if x.ending == "failed")


def _case(tracker: Tracker, culprit: Finding) -> Case:
    """Return the culprit's two stacks and their script, as `explain` takes them."""
    pair, oracle = culprit.blame.pair, tracker.oracle
    return Case(
        tracker.runner.scenario,
        oracle.canonical(pair.good),
        oracle.canonical(pair.bad),
        *_good_and_bad_run(tracker, culprit),
        read=tracker.bug.read,
        script=tracker.bug.check.code,
        prepare=partial(script_to_run, rules=tracker.bug.check.rules),
        tries=oracle.rate.runs_for_step,
        input=tracker.runner.locked_input(),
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


def _with_commit(result: Triage, culprit: Finding, repo: str, folder: Path) -> Triage:
    """Bisect the commits of the culprit release, and add the outcome to `result`."""

    def noting(*notes: str) -> Triage:
        return result.model_copy(update={"notes": tuple(dict.fromkeys((*result.notes, *notes)))})

    investigation = culprit.conclusion.investigation
    suspected = result.explanation.changed_lines if result.explanation else None
    try:
        repository = Repository.open(repo, folder)
        blames = investigation.down_to_commits(culprit.blame, repository, suspected)
    except UsageError as error:
        return noting(f"No commit was found: {error.cause}")
    answer = culprit.conclusion.answer(blames, with_pin=False)
    if answer.outcome != "exact" or not all(map(investigation.holds, blames)):
        return noting(*answer.notes, f"No single commit was found. {answer.sentence}")
    if answer.release is None:
        return noting(*answer.notes)
    return result.model_copy(update={"culprits": answer.culprits, "release": answer.release})


def _stopped(stop: Stop, inputs: Keys) -> Triage:
    result = Triage(
        outcome=stop.outcome, sentence=stop.sentence, missing=stop.missing, evidence=stop.reason
    )
    if stop.ran is None or stop.ran.locked is None:
        return result
    hypothesis, locked, run = stop.ran.hypothesis, stop.ran.locked, stop.ran.run
    check, symptom = hypothesis.check, run.observation.symptom if run.observation else None
    has_bug = symptom or (check.rules.hangs and timed_out(run))
    expect = {**inputs, "expect": _expectation(check) if has_bug else "any"}
    details = {
        "is_confirmed": stop.outcome == "not-a-regression",
        "evidence": stop.reason or symptom or "\n".join(printed(run, check)),
        "repairs": (*check.repairs, *hypothesis.repairs, *sentences_on_lost(locked.environment)),
        "repaired_by": hypothesis.repaired_by,
        "script": script_text(check.code),
        "matrix": matrix_text(
            check, {"reported": keys_of(hypothesis.candidate, locked)}, None, expect
        ),
        "command": _uv_command(check, locked),
    }
    return result.model_copy(update=details)


def _expectation(check: Check) -> str:
    """Return the `expect` value, `timeout` or `fail`, for an environment that has the bug."""
    return "timeout" if check.rules.hangs else "fail"


def _uv_command(check: Check, stack: Locked) -> str | None:
    """Return shell commands that reproduce the bug with uv alone, or None if uv cannot."""
    lock = stack.lock
    if check.saver or lock.conda or lock.cuda or needs_pip(lock.python):
        return None
    lines = [f"uv venv --python {series(lock.python)} repro-env"]
    if lock.packages:
        pins = shlex.join(package.pin for package in lock.packages)
        lines.append(f"uv pip install --python repro-env --no-deps {pins}")
    variables = [f"{name}={shlex.quote(value)}" for name, value in stack.environment.env.items()]
    return "\n".join([*lines, " ".join([*variables, "repro-env/bin/python", SCRIPT])])
