"""One explanation: shrink the script, then look for the place with each kind of proof."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import get_args

from harness.explain import diverge
from harness.explain.case import Case
from harness.explain.lab import Lab, main_record
from harness.explain.profile import Profile, Slowdown, multiplied
from harness.explain.result import Explanation, Lines, Place, Proof
from harness.explain.script import line_count, normalised, users_script
from harness.explain.shrink import Shrinker
from harness.explain.survey import Function, Sources, Survey, watched
from harness.explain.undo import Undoer
from harness.model import Scenario
from harness.pipeline import Pipeline
from harness.report.format import number
from harness.run.attachments import notebook_file
from harness.search.candidates import Candidate
from harness.search.journal import Journal, Unfinished
from harness.search.runs import Run

DEFAULT_BUDGET = 600.0

# One profile of each stack shows a known slowdown from the first ratio on, and any from the second.
_SLOWER, _SURELY_SLOWER = 1.2, 3.0
# A bug of another kind is profiled too, if this many functions are called far more often.
_MANY_FUNCTIONS = 30
_MOST_SETTINGS = 3
_REFUSED_CALL = re.compile(r"([\w.]+)\(\) (?:got|takes|missing) ")
_WARNING = re.compile("warn", re.IGNORECASE)


def explain_case(pipeline: Pipeline, journal: Journal, case: Case) -> Explanation:
    """Shrink the case's script, and find where in its packages the change lies.

    Call it inside `run_search`. If the search is stopped, this returns what is proven so far.
    """
    explainer = _Explainer(Lab(pipeline, journal, case))
    with suppress(Unfinished):
        explainer.run()
    found = explainer.found
    places = sorted(found.places, key=lambda place: get_args(Proof).index(place.proof))
    is_shorter = found.lines and found.lines.after < found.lines.before
    outcome = "explained" if places or is_shorter or found.calls else "unexplained"
    update = {"places": tuple(places), "outcome": outcome, "complete": journal.is_complete}
    return found.model_copy(update=update)


class _Explainer:
    """Adds each finding to `found` as soon as it is proven."""

    def __init__(self, lab: Lab) -> None:
        self._lab, self._bug, self._case = lab, lab.bug, lab.case
        self.found = Explanation(good=lab.good, bad=lab.bad)
        self._scenario = lab.scenario

    def run(self) -> None:
        shrinker = self._shrinker()
        stints = shrinker.stints() if shrinker else iter(())
        # A short script runs less code, and so makes the place easier to find. But a long shrink
        # must not use up the whole budget, so the place is sought after its first stint.
        # A slowdown's profile needs no short script, and costs far less than proving one.
        if not self._bug.is_slowdown:
            self._take(next(stints, None))
        if self._lab.can_watch:
            self._locate(self._scenario)
        else:
            self._note("Finding the place needs Python 3.6 or later.")
        for script in stints:
            self._take(script)
        if shrinker and not shrinker.has_proven:
            self._note("No shorter script was confirmed to show the bug.")

    def _set(self, **fields: object) -> None:
        self.found = self.found.model_copy(update=fields)

    def _note(self, note: str) -> None:
        self._set(notes=(*self.found.notes, note))

    def _add(self, *places: Place) -> None:
        self._set(places=(*self.found.places, *places))

    # The script

    def _shrinker(self) -> Shrinker | None:
        script = self._case.script or users_script(self._lab.scenario)
        if script is None:
            self._note("The scenario has no `script` to shrink.")
            return None
        lines = Lines(before=line_count(script), after=line_count(script))
        # A notebook's cells are no script until they have been run as one.
        self._set(script=None if self._is_notebook else script, lines=lines)
        plain = normalised(script, is_notebook=self._is_notebook)
        if plain is None:
            self._note("The script was not shrunk, because it is not in Python 3's syntax.")
            return None
        return Shrinker(self._lab, plain)

    @property
    def _is_notebook(self) -> bool:
        return notebook_file(self._lab.scenario) is not None

    def _take(self, script: str | None) -> None:
        lines = self.found.lines
        if script and lines and (line_count(script) <= lines.after or self._is_notebook):
            self._set(script=script, lines=Lines(before=lines.before, after=line_count(script)))
            self._scenario = self._lab.with_script(script)

    # The place

    def _locate(self, scenario: Scenario) -> None:
        self._lab.note("recording which functions the script calls")
        survey = Survey(self._lab, scenario)
        sources = survey.sources
        raised = self._raised(survey)
        self._add(*raised)
        suspects = survey.raised.in_packages
        if self._may_be_of_values(survey):
            suspects += self._trace(scenario, sources, self._case.good, self._case.bad)
        ends = self._case.ends
        if self._bug.is_of_values and ends and ends != (self._case.good, self._case.bad):
            self._trace(scenario, sources, *ends)
        if self._bug.is_slowdown or (not self.found.places and self._repeats_work(survey)):
            suspects += self._profile(scenario, survey)

        hints = filter(None, (sources.difference_at(each.file, each.line) for each in suspects))
        script = self.found.script or ""
        undoing = Undoer(self._lab, scenario, script, survey, tuple(dict.fromkeys(hints))).search()
        if undoing.places:
            self._set(places=tuple(x for x in self.found.places if x not in raised))
            self._add(*undoing.places)
        elif undoing.is_elsewhere:
            self._note(self._not_in_python(survey))
        elif undoing.note:
            self._note(undoing.note)

    def _raised(self, survey: Survey) -> list[Place]:
        """Return the last frame in a package that differs between the stacks, or else in any."""
        raised, sources = survey.raised, survey.sources
        # A function that refuses its arguments leaves no frame of its own.
        if refusal := _REFUSED_CALL.match(raised.message):
            named = [x for x in sources.differences if x.bad and x.bad.name == refusal[1]]
            if len(named) == 1 and survey.has_run(named[0]):
                function = Function(refusal[1], named[0].file, named[0].either.start)
                evidence = f"{raised.type} arises as this function is called."
                return [sources.place(function, "raised", evidence)]
        changed = [x for x in raised.in_packages if x.file.partition("/")[0] in sources.packages]
        last = next(iter(changed or raised.in_packages), None)
        if last is None or self._bug.bad.exited_cleanly:
            return []
        verb = "arises in" if last is raised.functions[-1] else "passes through"
        evidence = f"{raised.type or 'The failure'} {verb} this code, at line {last.line}."
        place = sources.place(sources.from_its_start(last), "raised", evidence)
        return [_if_unchanged(place, "so the cause lies in what it is given, calls or reads")]

    def _not_in_python(self, survey: Survey) -> str:
        lab = self._lab
        note = (
            f"The bug stays with all the Python code that the script loads as in {lab.good}. "
            "So the change is in compiled code, data, Python itself or a setting."
        )
        failure = self._bug.bad.failure
        if self.found.places:
            return f"{note} The last Python call on the way in is {self.found.places[0].function}."
        seen = survey.bad.observation.failure if survey.bad.observation else None
        if failure and seen and seen.type == failure.type != "AssertionError" and seen.frames:
            source = seen.frames[-1].source or f"line {seen.frames[-1].line}"
            return f"{note} The last Python call on the way in is the script's own: {source}"
        return note

    # Values

    def _may_be_of_values(self, survey: Survey) -> bool:
        """Return whether the script may have been handed a wrong value."""
        bad = self._bug.bad
        if bad.ending != "exit" or self._bug.ratio_rule or self._bug.is_slowdown:
            return False
        if _WARNING.search(bad.symptom or ""):
            return False
        is_a_check = bad.failure is not None and bad.failure.type == "AssertionError"
        return is_a_check or not survey.raised.in_packages

    def _trace(
        self, scenario: Scenario, sources: Sources, good: Candidate, bad: Candidate
    ) -> list[Function]:
        """Add the call at which two stacks diverge. Return it, and the functions around it."""
        lab = self._lab
        labels = lab.labels(good, bad)
        is_the_pair = (good, bad) == (self._case.good, self._case.bad)
        lab.note(f"comparing the values of each call in {labels[0]} and {labels[1]}")
        runs = lab.runs(watched(lab, scenario, "values"), [good, bad, good])
        if is_the_pair and not self._still_differ(runs[0], runs[1]):
            self._note("The difference vanishes when the script runs seeded, eagerly and watched.")
            return []
        first, after, second = (
            main_record(run, "values", diverge.read_calls) or [] for run in runs
        )
        before = diverge.steady(first, second)
        found = diverge.first_divergence(before, after, sources.packages)
        if not found or found.bad.function.name in {each.function for each in self.found.places}:
            return []
        function, old = found.bad.function, found.good.function
        evidence = (
            f"This is the first call whose inputs agree in {labels[0]} and {labels[1]}, "
            "and whose result differs."
        )
        if is_the_pair:
            layers = diverge.layer_differences(before, after, found.bad.script_line)
            self._set(layers=tuple(layers))
        else:
            sources = Sources(lab, good, bad, {function.file, old.file})
            evidence += " Those are the search's two ends, so this may be another change."
        place = sources.place(function, "diverges", evidence, old)
        place = _if_unchanged(place, "so the change lies in what it calls or reads")
        details = {"layer": found.bad.layer, "values": _values(found, labels)}
        self._add(place.model_copy(update=details))
        return [call.function for call in diverge.calls_around(after, found.bad)]

    def _still_differ(self, good: Run, bad: Run) -> bool:
        marks = self._bug.mark(good), self._bug.mark(bad)
        if not self._bug.bad.exited_cleanly or self._bug.bad.symptom:
            return marks == ("good", "bad")
        # Eager code rounds in other ways, so its outputs need not match those of either stack.
        return _have_ended(good, bad) and marks[0] != "bad" and marks[1] != "good"

    # Time

    def _repeats_work(self, survey: Survey) -> bool:
        """Return whether the bad stack does something over and over, as when it retraces."""
        return self._bug.bad.exited_cleanly and len(multiplied(*survey.counts)) >= _MANY_FUNCTIONS

    def _profile(self, scenario: Scenario, survey: Survey) -> list[Function]:
        """Add where the extra time goes. Return the functions that have much of it."""
        lab = self._lab
        lab.note("profiling both stacks")
        sampled = watched(lab, scenario, "sampler", with_imports=self._bug.is_of_the_process)
        runs = lab.runs(replace(sampled, is_profiled=True), [self._case.good, self._case.bad])
        slowdown = Slowdown(
            *(main_record(run, "profile", Profile.of) or Profile([]) for run in runs)
        )
        if not _have_ended(*runs):
            self._note("The script does not get to its end under the profiler.")
            return []
        self._set(calls=tuple(slowdown.changed_counts(*survey.counts)))
        least = _SLOWER if self._bug.is_slowdown else _SURELY_SLOWER
        if not 0 < least * slowdown.good.total < slowdown.bad.total:
            if self._bug.is_slowdown:
                self._note("The slowdown does not show in a profile of the script's main thread.")
            return []
        self._set(flames=tuple(slowdown.flames()))
        for function in slowdown.culprits():
            bad, good = slowdown.bad.inside[function], slowdown.good.inside.get(function, 0.0)
            counts = [each[function] for each in survey.counts]
            evidence = (
                f"{min(1, (bad - good) / slowdown.extra):.0%} of the extra time is spent in this "
                f"function and what it calls: {number(bad, 2)} s in {counts[1]:,} calls, against "
                f"{number(good, 2)} s in {counts[0]:,}."
            )
            # The good stack may have it in another file.
            before = next((each for each in survey.counts[0] if each == function), None)
            place = survey.sources.place(function, "slower", evidence, before)
            self._add(_if_unchanged(place, "so this is where the time goes, and not the change"))
        return slowdown.suspects()


def _have_ended(*runs: Run) -> bool:
    return all(run.observation and run.observation.exited_cleanly for run in runs)


def _if_unchanged(place: Place, consequence: str) -> Place:
    if place.diff:
        return place
    evidence = f"{place.evidence} Its source did not change, {consequence}."
    return place.model_copy(update={"evidence": evidence})


def _values(found: diverge.Divergence, labels: tuple[str, str]) -> tuple[str, ...]:
    lines = [f"{label}: {value}" for label, value in zip(labels, found.values, strict=True)]
    for path in found.settings[:_MOST_SETTINGS]:
        lines.append(
            f"input {path} differs: {found.good.inputs[path]}, then {found.bad.inputs[path]}"
        )
    return tuple(lines)
