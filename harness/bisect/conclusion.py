"""From what an investigation found to an answer that claims no more than that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.bisect.answer import Answer, Culprit, Outcome, Pin, Reproduction, Step
from harness.bisect.bench import UNRESOLVED, Bench
from harness.bisect.candidate import Candidate
from harness.bisect.changes import Change, changes
from harness.bisect.examiner import Examiner, Finding, Run
from harness.bisect.investigation import Blame, Found, Investigation
from harness.bisect.search import Refusal
from harness.bisect.sentence import blame_sentence, listed, refusal_sentence, spell_changes
from harness.matrix.model import Scenario

_LONGEST_SCRIPT = 20_000
_NO_PIN = (
    "There is no pin: the bad side does not work with only this put back. "
    "To look for a fix, give a later release as --good."
)


@dataclass(frozen=True)
class Conclusion:
    scenario: Scenario
    bench: Bench
    examiner: Examiner[Candidate]
    investigation: Investigation

    def answer(self, found: Found) -> Answer:
        answer = self._refuse(found) if isinstance(found, Refusal) else self._blame(found)
        steps = tuple(map(self.step, self.examiner.findings))
        sweep = tuple(self.step(self._summary(point)) for point in self.investigation.swept)
        notes = (*answer.notes, *self._notes_on_the_search(steps))
        if answer.exit_code == 3 and any(step.reason.startswith(UNRESOLVED) for step in steps):
            notes += ("To force a package against what others declare, name it under `overrides`.",)
        rest = {"steps": steps, "sweep": sweep, "notes": notes, "rules": self.scenario.metrics}
        return answer.model_copy(update=rest)

    def step(self, finding: Finding[Candidate]) -> Step:
        run = _telling(finding.runs)
        reason = run.reason
        if finding.mark == "skip" and run.ending == "failed":
            same = self.examiner.bug.intersection(run.signatures) or not self.examiner.bug
            reason = f"{'failed only once' if same else 'fails in another way'}: {reason}"
        elif finding.mark == "skip" and run.ending == "clean":
            reason = "did not fail again"
        start, locked = self.investigation.start, self.bench.try_locked(finding.point)
        return Step(
            label=finding.point.label,
            purpose=finding.purpose,
            verdict=finding.mark,
            runs=len(finding.runs),
            reason=reason,
            seconds=round(sum(each.seconds for each in finding.runs), 1),
            metrics=run.metrics,
            ratios=run.ratios,
            moved=tuple(changes(start, locked)) if start and locked else (),
            excerpt="" if run.ending == "clean" else run.excerpt,
            log=run.log,
        )

    def _refuse(self, refusal: Refusal[Candidate]) -> Answer:
        step = self.step(self._summary(refusal.point))
        hint = "If the bug is rarer than that, raise --patience."
        return Answer(
            scenario=self.scenario.name,
            outcome="none",
            sentence=refusal_sentence(refusal, step.runs, step.reason),
            alike=refusal.why != "untestable",
            notes=(hint,) if refusal.why == "no bug" and not self.scenario.is_timed else (),
        )

    def _blame(self, blames: Sequence[Blame]) -> Answer:
        culprits = [self._culprit(blame, change) for blame in blames for change in blame.changes]
        outcome, pin = self._outcome(blames, culprits), self._pin()
        notes = [note for culprit in culprits for note in _notes_on(culprit)]
        if self.investigation.pins and not pin:
            notes.append(_NO_PIN)
        return Answer(
            scenario=self.scenario.name,
            outcome=outcome,
            sentence=blame_sentence(outcome, culprits),
            culprits=tuple(culprits),
            pin=pin,
            notes=tuple(dict.fromkeys(notes)),
            reproduction=self._reproduction(blames[-1].pair.bad) if blames else None,
        )

    def _outcome(self, blames: Sequence[Blame], culprits: Sequence[Culprit]) -> Outcome:
        pairs = [blame.pair for blame in blames] if self.examiner.relative else []
        jumps = {self.examiner.compare(pair.good, pair.bad) for pair in pairs}
        if jumps == {"good"}:
            return "gradual"
        is_certain = blames and jumps <= {"bad"} and not any(c.untested for c in culprits)
        return "exact" if is_certain else "range"

    def _culprit(self, blame: Blame, change: Change) -> Culprit:
        history = self.investigation.history
        differences = changes(*map(self.bench.locked, (blame.pair.good, blame.pair.bad)))
        blamed = {each.name for each in blame.changes}
        return Culprit(
            **change.model_dump(),
            untested=tuple(history.between(change)),
            left_out=tuple(history.left_out(change)),
            moved=tuple(each for each in differences if each.name not in blamed),
            alongside=tuple(each.spell(each.bad) for each in blame.alongside),
        )

    def _pin(self) -> Pin | None:
        for candidate, culprits in self.investigation.pins:
            if self.examiner.mark(candidate, "pin") == "good":
                overridden = {each.name for each in candidate.environment.overrides}
                return Pin(
                    changes=culprits,
                    tested_in=candidate.label,
                    forced=any(culprit.name in overridden for culprit in culprits),
                )
        return None

    def _notes_on_the_search(self, steps: Sequence[Step]) -> Iterator[str]:
        for days in self.investigation.days:
            yield f"It is good as of {days.good.label}, and bad as of {days.bad.label}."
        lost = [step.label for step in steps if (step.purpose, step.verdict) == ("end", "skip")]
        if lost and any(step.purpose == "end" and step.label not in lost for step in steps):
            yield f"Passed over at the ends, as they could not be tested: {listed(lost)}."
        if (rate := self.examiner.rate).is_flaky:
            yield (
                f"The bug is flaky: it showed in {rate.sightings} of {rate.runs} runs, "
                f"so good took {rate.runs_for_step} clean runs, and more to confirm."
            )

    def _summary(self, point: Candidate) -> Finding[Candidate]:
        """Every run of a point, under its last mark."""
        same = self.bench.canonical(point)
        own = [f for f in self.examiner.findings if f.point == same and f.purpose != "pair"]
        runs = tuple(run for finding in own for run in finding.runs)
        return Finding(point, "search", own[-1].mark, runs)

    def _reproduction(self, bad: Candidate) -> Reproduction:
        locked, script = self.bench.locked(bad), self.scenario.script
        is_short = script and script.source.stat().st_size <= _LONGEST_SCRIPT
        return Reproduction(
            python=locked.lock.python,
            packages=locked.lock.versions,
            env={**locked.environment.env, **self.scenario.env},
            apt=locked.lock.apt,
            conda=locked.environment.conda,
            cuda=locked.lock.cuda.cuda if locked.lock.cuda else None,
            command=self.scenario.command,
            script=script.target if script else None,
            source=script.source.read_text("utf-8", "replace") if script and is_short else None,
            output=_telling(self._summary(bad).runs).excerpt,
        )


def _telling(runs: Sequence[Run]) -> Run:
    return next((run for run in reversed(runs) if run.ending != "clean"), runs[-1])


def _notes_on(culprit: Culprit) -> Iterator[str]:
    name = culprit.name
    if culprit.untested:
        yield f"Could not be judged: {name} {listed(culprit.untested)}."
    if culprit.left_out:
        yield f"Left out between the two: {name} {listed(culprit.left_out)}."
    if culprit.moved:
        moved = spell_changes(culprit.moved, most=12)
        yield f"From good to bad, these had to move with {name}: {moved}."
    if culprit.alongside:
        yield f"Both were run with {listed(culprit.alongside)}, which the bad one needs."
