"""`harness explain`: search between two ends as `bisect` does, then explain what was found."""

from functools import partial

from harness.bisect.bisect import Bisection, SearchRequest, run_bisection
from harness.bisect.investigation import Blame
from harness.explain.case import Case
from harness.explain.explain import explain_case
from harness.explain.result import Explanation, Outcome
from harness.model import Matrix
from harness.pipeline import Pipeline


def explain(pipeline: Pipeline, matrix: Matrix, request: SearchRequest) -> Explanation:
    """Find the change between the ends, shrink the script, and say where the change lies."""
    return run_bisection(pipeline, matrix, request, "explain", partial(_explain, pipeline))


def _explain(pipeline: Pipeline, bisection: Bisection) -> Explanation:
    # Narrowing a slowdown could take the whole budget, and a profile of the ends needs no culprit.
    ends = bisection.costly_ends()
    explanation = None
    if ends:
        explanation = explain_case(pipeline, bisection.journal, _case(bisection, ends))
    answer, blames = bisection.search(is_a_first_step=True)
    if not blames:
        outcome: Outcome = "alike" if answer.alike else "unexplained"
        explanation = explanation or Explanation(outcome=outcome)
        sentence = answer.sentence
        if any(place.proof == "slower" for place in explanation.places):
            sentence = f"{explanation.bad} is slower than {explanation.good}. {sentence}"
        return explanation.model_copy(update={"sentence": sentence})
    if explanation is None:
        explanation = explain_case(pipeline, bisection.journal, _case(bisection, blames[0]))
    notes = explanation.notes
    if len(blames) > 1 and not ends:
        notes += (f"Of these changes, only the step to {explanation.bad} is explained.",)
    commits = bisection.down_to_commits(blames[0], explanation.changed_lines)
    if commits and commits.release:
        answer = commits
    elif commits:
        notes += tuple(note for note in commits.notes if note not in answer.notes)
    update = {"sentence": answer.sentence, "culprits": answer.culprits, "notes": notes}
    return explanation.model_copy(update=update)


def _case(bisection: Bisection, blame: Blame) -> Case:
    oracle, pair = bisection.oracle, blame.pair
    with oracle.following(blame.tests):
        bad_run = next(run for run in oracle.runs_of(pair.bad) if oracle.read(run) == "bad")
    ends = {each.mark: each.point for each in reversed(oracle.decisions) if each.purpose == "end"}
    good, bad = oracle.canonical(pair.good), oracle.canonical(pair.bad)
    return Case(
        bisection.runner.scenario,
        good,
        bad,
        oracle.runs_of(good)[0],
        bad_run,
        tests=blame.tests,
        tries=oracle.rate.runs_for_step,
        input=bisection.input,
        ends=(ends.get("good", good), ends.get("bad", bad)),
    )
