"""One search, from its two ends to its answer."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from harness.bisect.commits import ChangedLines
from harness.bisect.ends import Dates, Ends, Environments
from harness.bisect.investigation import Blame, Investigation
from harness.bisect.repository import Repository
from harness.bisect.result import Answer, Conclusion
from harness.bisect.timelines import History
from harness.events import Event, activity
from harness.host.tree import content_digest, files_under
from harness.lock.index import ReleaseHistory
from harness.lock.project import project_files
from harness.model import Environment, Matrix, Scenario
from harness.pipeline import Experiment, Pipeline
from harness.run.attachments import check_attachments
from harness.run.legacy import plain_fields
from harness.run.store import STATE_FOLDER
from harness.search.algorithms import Boundary, NothingToSearch, between_ends
from harness.search.candidates import Candidate, side_with_own_index
from harness.search.journal import Journal, Unfinished, day_of
from harness.search.oracle import PATIENCE, Decision, Oracle
from harness.search.runner import Runner
from harness.search.runs import describes_bug
from harness.search.session import R, run_search
from harness.stored import digest
from harness.text import counted


@dataclass(frozen=True)
class SearchRequest:
    """The scenario to bisect, and the command-line options of `harness bisect`."""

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
    budget: float | None = None
    """The seconds after which it answers with what it has proven."""
    ends_today: bool = False
    """Whether the later of two dates was given as `today`."""


def bisect(pipeline: Pipeline, matrix: Matrix, request: SearchRequest) -> Answer:
    """Run `harness bisect`: find the change between `--good` and `--bad` that causes the bug."""
    return run_bisection(pipeline, matrix, request, "bisect", lambda each: each.search()[0])


def run_bisection(
    pipeline: Pipeline,
    matrix: Matrix,
    request: SearchRequest,
    command: str,
    conclude: Callable[["Bisection"], R],
) -> R:
    """Set up or resume the search of a `command`, and return what `conclude` makes of it."""
    scenarios = _with_producers(matrix, request.scenario)
    for scenario in scenarios:
        check_attachments(scenario)
    searches = matrix.root / STATE_FOLDER / command
    request = _as_first_asked(matrix, request, pipeline, searches)
    folder = searches / _identity(matrix, request, pipeline)

    # From here on, an edit to a file or a project does not reach the search.
    scenarios = [pipeline.snapshots.of_scenario(scenario) for scenario in scenarios]
    request = replace(request, scenario=scenarios[0], ends=_snapshot_ends(pipeline, request.ends))
    input = _input_experiment(pipeline, matrix, scenarios)

    @cache
    def repository() -> Repository | None:
        if not request.repo:
            return None
        with activity(pipeline.listener, command, "copying the repository"):
            return Repository.open(request.repo, folder / "commits")

    return run_search(
        pipeline,
        folder,
        lambda journal: conclude(Bisection(pipeline, journal, request, input, repository())),
        scenarios=scenarios,
        environments=_sides(request.ends),
        budget=request.budget,
        fresh=request.fresh,
    )


class Bisection:
    """One search between two ends, with the runs that it has made."""

    def __init__(
        self,
        pipeline: Pipeline,
        journal: Journal,
        request: SearchRequest,
        input: Experiment | None,
        repository: Repository | None,
    ) -> None:
        self._pipeline, self._request, self._repository = pipeline, request, repository
        self.journal, self.input = journal, input
        scenario = request.scenario
        self.runner = runner = Runner(pipeline, journal, scenario, input)
        self.oracle = Oracle(
            runner.run,
            canonical=runner.canonical,
            on_decision=self._tell,
            run_ahead=runner.run_ahead,
            patience=request.patience or max(PATIENCE, scenario.repeat),
            relative=scenario.needs_baseline,
            timed=scenario.is_timed,
            described=describes_bug(scenario),
        )
        self._history = _history(pipeline, request)
        self._conclusion = self._begin()

    def search(self, *, is_a_first_step: bool = False) -> tuple[Answer, list[Blame]]:
        """Return the answer and what it blames. A first step tests no pin, and ends at releases."""
        request, runner = self._request, self.runner
        # A claim fails only where new runs overturn a mark, so the next round goes another way.
        while True:
            self._conclusion = conclusion = self._begin()
            investigation = conclusion.investigation
            try:
                found = investigation.run(request.ends, to_commits=not is_a_first_step)
            except Unfinished:
                return conclusion.unfinished(), []
            if isinstance(found, NothingToSearch):
                return conclusion.answer(found), []
            proven = [blame for blame in found if investigation.holds(blame)]
            if proven == found:
                break
            if runner.is_stopped:
                return (conclusion.answer(proven) if proven else conclusion.unfinished()), proven
        if request.keep_images and not runner.is_stopped:
            for step in (step for blame in found for step in (blame.pair.good, blame.pair.bad)):
                image = runner.build_image(step)
                investigation.notes.append(f"The image of {step.label} is {image}.")
        return conclusion.answer(found, with_pin=not is_a_first_step), found

    def costly_ends(self) -> Blame | None:
        """Test two environments between which every step is a benchmark. Else return None."""
        ends = self._request.ends
        if not isinstance(ends, Environments) or not self._request.scenario.is_timed:
            return None
        good, bad = Candidate.as_written(ends.good), Candidate.as_written(ends.bad)
        with suppress(Unfinished):
            if not isinstance(between_ends([good, bad], self.oracle), NothingToSearch):
                return Blame(Boundary(good, bad), ())
        return None

    def down_to_commits(self, blame: Blame, suspected: ChangedLines) -> Answer | None:
        """Go on from a blamed release to its commit. Return None if there is no such search."""
        if not self._repository or blame.commit:
            return None
        investigation = self._conclusion.investigation
        blames = investigation.down_to_commits(blame, self._repository, suspected)
        proven = blames if all(map(investigation.holds, blames)) else [blame]
        return self._conclusion.answer(proven, with_pin=False)

    def _begin(self) -> Conclusion:
        investigation = Investigation(
            self.runner,
            self.oracle,
            self._history,
            sweeping=self._request.sweep,
            repository=self._repository,
        )
        return Conclusion(self._request.scenario, self.runner, self.oracle, investigation)

    def _tell(self, decision: Decision[Candidate]) -> None:
        step = self._conclusion.step(decision)
        words = f"{step.verdict} ({step.purpose}, {counted(step.runs, 'run')}) {step.reason}"
        done = len(self.oracle.decisions)
        count = f"step {done}"
        if self.oracle.expected_steps >= done:
            count += f" of about {self.oracle.expected_steps}"
        self._pipeline.listener(Event("count", "search", count))
        self.runner.note(step.label, words.strip())


def _as_first_asked(
    matrix: Matrix, request: SearchRequest, pipeline: Pipeline, searches: Path
) -> SearchRequest:
    """Replace `today` in a resumed date search with the day on which that search started."""
    ends = request.ends
    if request.fresh or not isinstance(ends, Dates) or not request.ends_today:
        return request
    for folder in sorted(searches.glob("*")):
        if day := day_of(folder):
            then = replace(ends, bad=day) if ends.bad > ends.good else replace(ends, good=day)
            if _identity(matrix, replace(request, ends=then), pipeline) == folder.name:
                return replace(request, ends=then)
    return request


def _history(pipeline: Pipeline, request: SearchRequest) -> History:
    sides = _sides(request.ends)

    def releases_of(name: str) -> ReleaseHistory:
        side = side_with_own_index(name, sides) or max(sides, key=lambda side: bool(side.indexes))
        return pipeline.locker.index.releases(name, side)

    prereleases = request.prereleases or any(side.pre for side in sides)
    return History(releases_of, prereleases, request.yanked)


def _with_producers(matrix: Matrix, scenario: Scenario) -> list[Scenario]:
    """Return the scenario, followed by the chain of scenarios that produce its input."""
    scenarios = [scenario]
    while cell := scenarios[-1].input:
        scenarios.append(matrix.scenarios[cell.scenario])
    return scenarios


def _input_experiment(
    pipeline: Pipeline, matrix: Matrix, scenarios: list[Scenario]
) -> Experiment | None:
    """Return the experiment that produces the first scenario's input, if it takes one."""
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
    """Hash the request and its input files, to name the folder where the search is saved."""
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
