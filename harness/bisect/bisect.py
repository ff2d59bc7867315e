"""One search, from its ends to its answer."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from harness.bisect.candidates import Candidate, side_that_ties
from harness.bisect.investigation import Investigation
from harness.bisect.oracle import PATIENCE, Decision, Oracle, describes_bug
from harness.bisect.result import Answer, Conclusion
from harness.bisect.runner import CandidateRunner, open_journal
from harness.bisect.timelines import Ends, Environments, History
from harness.events import Event, Listener
from harness.lock.index import Release
from harness.lock.project import project_files
from harness.matrix.model import Environment, Matrix, Scenario
from harness.pipeline import Options, Workshop
from harness.run.attachments import attachments_stamp, check_attachments
from harness.run.legacy import plain_fields
from harness.run.store import STATE_FOLDER
from harness.stored import digest
from harness.text import counted
from harness.tree import content_digest, files_under


@dataclass(frozen=True)
class SearchRequest:
    scenario: Scenario
    ends: Ends
    sweep: bool = False
    prereleases: bool = False
    yanked: bool = False
    patience: int | None = None
    fresh: bool = False
    keep_images: bool = False


def bisect(matrix: Matrix, request: SearchRequest, options: Options, listener: Listener) -> Answer:
    scenario, started = request.scenario, time.monotonic()
    scenarios = _with_inputs(matrix, scenario)
    for each in scenarios:
        check_attachments(each)
    stamp = digest([attachments_stamp(each) for each in scenarios])
    folder = matrix.root / STATE_FOLDER / "bisect" / _identity(matrix, request, options)
    with Workshop.of(matrix, options, listener) as shop, open_journal(folder, stamp) as journal:
        if request.fresh:
            journal.forget_steps()
        elif journal.is_migrated:
            words = "resuming an older release's search: its locks are kept, its runs are repeated"
            listener(Event("note", "bisect", words))
        elif journal.saved_runs:
            listener(
                Event("note", "bisect", f"resuming after {counted(journal.saved_runs, 'run')}")
            )
        bench = CandidateRunner(shop, matrix, shop.snapshots.of_scenario(scenario), journal)

        def on_finding(finding: Decision[Candidate]) -> None:
            step = conclusion.step(finding)
            words = f"{step.verdict} ({step.purpose}, {counted(step.runs, 'run')}) {step.reason}"
            listener(Event("note", step.label, words.strip()))
            if not request.keep_images:
                bench.remove_images(but=_still_needed(examiner))

        examiner = Oracle(
            bench.run,
            canonical=bench.canonical,
            on_finding=on_finding,
            patience=request.patience or max(PATIENCE, scenario.repeat),
            relative=scenario.needs_baseline,
            timed=scenario.is_timed,
            described=describes_bug(scenario),
        )
        investigation = Investigation(
            bench, examiner, _history(shop, request), sweeping=request.sweep
        )
        conclusion = Conclusion(scenario, bench, examiner, investigation)
        answer = conclusion.answer(investigation.run(request.ends))
        if not request.keep_images:
            bench.remove_images()
    return answer.model_copy(update={"seconds": round(time.monotonic() - started, 1)})


def _history(shop: Workshop, request: SearchRequest) -> History:
    sides = _sides(request.ends)

    def releases_of(name: str) -> Sequence[Release]:
        return shop.locker.index.releases(name, side_that_ties(name, sides) or sides[0])

    return History(releases_of, request.prereleases, request.yanked)


def _still_needed(examiner: Oracle[Candidate]) -> list[Candidate]:
    """The baseline, and the latest good and bad steps: the final pair, if the search ended now."""
    latest = {finding.mark: finding.point for finding in examiner.findings}
    return [point for point in (examiner.baseline, latest.get("good"), latest.get("bad")) if point]


def _with_inputs(matrix: Matrix, scenario: Scenario) -> list[Scenario]:
    """The scenario, the one whose output it reads, and so on."""
    scenarios = [scenario]
    while cell := scenarios[-1].input:
        scenarios.append(matrix.scenarios[cell.scenario])
    return scenarios


def _identity(matrix: Matrix, request: SearchRequest, options: Options) -> str:
    """Name the search's folder. Stored searches are found by it, so it must not be changed."""
    scenarios = _with_inputs(matrix, request.scenario)
    inputs = (matrix.environments[each.input.environment] for each in scenarios if each.input)
    environments = [*_sides(request.ends), *inputs]
    copied = [each for s in scenarios for each in (s.script, *s.files) if each]
    trees = [files_under(each.source, each.target) for each in copied]
    trees += [project_files(each.project) for each in environments if each.project]
    mounted = [
        (name, path.stat().st_size, path.stat().st_mtime_ns)
        for each in request.scenario.data
        for name, path in sorted(files_under(each.source, each.target).items())
    ]
    asked = [plain_fields(each) for each in (request.ends, *scenarios, *environments)]
    return digest(asked, list(map(content_digest, trees)), mounted, options.device)[:16]


def _sides(ends: Ends) -> tuple[Environment, ...]:
    return (ends.bad, ends.good) if isinstance(ends, Environments) else (ends.environment,)
