"""One search, from its two ends to its answer."""

import time
from dataclasses import dataclass, replace

from harness.bisect.candidates import Candidate, side_that_ties
from harness.bisect.investigation import Investigation
from harness.bisect.journal import Journal, open_journal
from harness.bisect.oracle import PATIENCE, Decision, Oracle, describes_bug
from harness.bisect.repository import Repository
from harness.bisect.result import Answer, Conclusion
from harness.bisect.runner import CandidateRunner
from harness.bisect.timelines import Ends, Environments, History
from harness.events import Event, activity
from harness.lock.index import ReleaseHistory
from harness.lock.project import project_files
from harness.matrix.model import Environment, Matrix, Scenario
from harness.pipeline import Experiment, Pipeline
from harness.run.attachments import check_attachments
from harness.run.job import scenario_digest
from harness.run.legacy import plain_fields
from harness.run.store import STATE_FOLDER
from harness.stored import digest
from harness.text import counted
from harness.tree import content_digest, files_under


@dataclass(frozen=True)
class SearchRequest:
    """What to search for, and how. The options are those of `harness bisect`."""

    scenario: Scenario
    ends: Ends
    sweep: bool = False
    prereleases: bool = False
    yanked: bool = False
    patience: int | None = None
    fresh: bool = False
    keep_images: bool = False
    repo: str | None = None
    """The path or URL of a git repository, in which the search goes on to the commit."""


def bisect(pipeline: Pipeline, matrix: Matrix, request: SearchRequest) -> Answer:
    """Find the change between the two ends that brings the bug, resuming an unfinished search."""
    started = time.monotonic()
    scenarios = _with_producers(matrix, request.scenario)
    for scenario in scenarios:
        check_attachments(scenario)
    folder = matrix.root / STATE_FOLDER / "bisect" / _identity(matrix, request, pipeline)

    # From here on, an edit to a file or a project does not reach the search.
    scenarios = [pipeline.snapshots.of_scenario(scenario) for scenario in scenarios]
    request = replace(request, scenario=scenarios[0], ends=_snapshot_ends(pipeline, request.ends))
    input = _input_experiment(pipeline, matrix, scenarios)

    digests = [scenario_digest(scenario) for scenario in scenarios]
    with open_journal(folder, digests, _machine(pipeline, request.ends)) as journal:
        if request.fresh:
            journal.forget_steps()
        _announce_resuming(pipeline, journal, request)
        runner = CandidateRunner(pipeline, journal, request.scenario, input)
        repository = None
        if request.repo:
            with activity(pipeline.listener, "bisect", "copying the repository"):
                repository = Repository.open(request.repo, folder / "commits")
        answer = _search(pipeline, runner, request, repository)
        for tag in journal.images:
            pipeline.discard(tag)
    return answer.model_copy(update={"seconds": round(time.monotonic() - started, 1)})


def _search(
    pipeline: Pipeline,
    runner: CandidateRunner,
    request: SearchRequest,
    repository: Repository | None,
) -> Answer:
    scenario = request.scenario

    def on_decision(decision: Decision[Candidate]) -> None:
        step = conclusion.step(decision)
        words = f"{step.verdict} ({step.purpose}, {counted(step.runs, 'run')}) {step.reason}"
        done = len(oracle.decisions)
        count = f"step {done}"
        if oracle.expected_steps >= done:
            count += f" of about {oracle.expected_steps}"
        pipeline.listener(Event("count", "search", count))
        pipeline.listener(Event("note", step.label, words.strip()))

    oracle = Oracle(
        runner.run,
        canonical=runner.canonical,
        on_decision=on_decision,
        run_ahead=runner.run_ahead,
        patience=request.patience or max(PATIENCE, scenario.repeat),
        relative=scenario.needs_baseline,
        timed=scenario.is_timed,
        described=describes_bug(scenario),
    )
    history = _history(pipeline, request)
    investigation = Investigation(
        runner, oracle, history, sweeping=request.sweep, repository=repository
    )
    conclusion = Conclusion(scenario, runner, oracle, investigation)
    found = investigation.run(request.ends)
    if request.keep_images and isinstance(found, list):
        for step in (step for blame in found for step in (blame.pair.good, blame.pair.bad)):
            investigation.notes.append(f"The image of {step.label} is {runner.build_image(step)}.")
    return conclusion.answer(found)


def _announce_resuming(pipeline: Pipeline, journal: Journal, request: SearchRequest) -> None:
    if journal.is_migrated and not request.fresh:
        words = "resuming an older release's search: its locks are kept, its runs are repeated"
        pipeline.listener(Event("note", "bisect", words))
    elif journal.has_moved and not request.fresh:
        words = "the runtime, GPU or driver has changed, so the search's runs are repeated"
        pipeline.listener(Event("note", "bisect", words))
    elif journal.trial_count:
        words = f"resuming after {counted(journal.trial_count, 'run')}"
        pipeline.listener(Event("note", "bisect", words))


def _machine(pipeline: Pipeline, ends: Ends) -> str:
    """Describe what the steps run on. A resumed search keeps only the runs that were made there."""
    words = [pipeline.runtime.name]
    if pipeline.options.device != "cpu" and any(side.cuda for side in _sides(ends)):
        host = pipeline.devices.host
        words += [*sorted({gpu.name for gpu in host.gpus}), f"driver {host.driver}"]
    return ", ".join(words)


def _history(pipeline: Pipeline, request: SearchRequest) -> History:
    sides = _sides(request.ends)

    def releases_of(name: str) -> ReleaseHistory:
        side = side_that_ties(name, sides) or max(sides, key=lambda side: bool(side.indexes))
        return pipeline.locker.index.releases(name, side)

    return History(releases_of, request.prereleases, request.yanked)


def _with_producers(matrix: Matrix, scenario: Scenario) -> list[Scenario]:
    """Return the scenario, the one whose output it reads, and so on."""
    scenarios = [scenario]
    while cell := scenarios[-1].input:
        scenarios.append(matrix.scenarios[cell.scenario])
    return scenarios


def _input_experiment(
    pipeline: Pipeline, matrix: Matrix, scenarios: list[Scenario]
) -> Experiment | None:
    """Return the experiment whose output the first scenario reads. Every step shares it."""
    cell, producers = scenarios[0].input, scenarios[1:]
    if cell is None:
        return None
    return Experiment(
        replace(producers[0], baseline=None),
        pipeline.snapshots.of_environment(matrix.environments[cell.environment]),
        input=_input_experiment(pipeline, matrix, producers),
        device_choice=pipeline.options.device,
    )


def _snapshot_ends(pipeline: Pipeline, ends: Ends) -> Ends:
    snapshot = pipeline.snapshots.of_environment
    if isinstance(ends, Environments):
        return Environments(snapshot(ends.good), snapshot(ends.bad))
    return replace(ends, environment=snapshot(ends.environment))


def _sides(ends: Ends) -> tuple[Environment, ...]:
    return (ends.bad, ends.good) if isinstance(ends, Environments) else (ends.environment,)


def _identity(matrix: Matrix, request: SearchRequest, pipeline: Pipeline) -> str:
    """Name the search's folder. Stored searches are found by it, so it must not be changed.

    Whether the runs in that folder still count is decided by `scenario_digest`.
    """
    scenarios = _with_producers(matrix, request.scenario)
    inputs = [matrix.environments[each.input.environment] for each in scenarios if each.input]
    environments = [*_sides(request.ends), *inputs]
    asked = [plain_fields(each) for each in (request.ends, *scenarios, *environments)]

    trees = []
    for scenario in scenarios:
        copied = [each for each in (scenario.script, *scenario.files) if each]
        trees += [files_under(each.source, each.target) for each in copied]
    trees += [project_files(each.project) for each in environments if each.project]

    mounted = []
    for data in request.scenario.data:
        for name, path in sorted(files_under(data.source, data.target).items()):
            mounted.append((name, path.stat().st_size, path.stat().st_mtime_ns))

    contents = [content_digest(tree) for tree in trees]
    if request.repo:
        asked.append({"repo": request.repo})
    return digest(asked, contents, mounted, pipeline.options.device)[:16]
