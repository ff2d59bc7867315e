"""Making a report run: trying hypotheses, the cheapest first, until a run shows the bug."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import islice

from harness.errors import ModelError
from harness.intake.inputs import models_in
from harness.intake.output import in_both, only_in
from harness.intake.rules import Check, Rules
from harness.intake.script import NEVER_CALLED
from harness.intake.symptom import generalise
from harness.report.format import code
from harness.run.failure import Failure
from harness.search.candidates import Candidate, Locked
from harness.search.claims import Doubt, Evidence, NotReproduced
from harness.search.oracle import PATIENCE, Oracle
from harness.search.runs import Run
from harness.text import counted, listed
from harness.triage.bugs import (
    RERUNS,
    Bug,
    CostBug,
    HangBug,
    OutputBug,
    ended_cleanly,
    lacks_a_download,
    steady_output,
    timed_out,
)
from harness.triage.hypothesis import Attempt, Guess, Hypothesis, Queue
from harness.triage.lost import sentences_on_lost
from harness.triage.repairs import (
    MISSING_MODULE,
    NO_WEIGHTS,
    UNDEFINED_NAME,
    Knowledge,
    failure_of,
    is_a_clash,
    is_a_wrong_guess,
    lacks_something,
    leaves_versions_to_the_date,
    repaired,
)
from harness.triage.result import Stop, offers
from harness.triage.scripts import Scripts, printed
from harness.triage.stacks import label_of, version_in

_MOST_HYPOTHESES = 60
_MOST_STACKS = 12
_MOST_COST = 7
_ALIKE = 0.8
_DISTINCTIVE_LENGTH = 40
_QUOTED_NAME = re.compile(r"""['"`]([\w.]+)['"`]""")
_NEEDS_DATA = (
    "Can the script make its own data? It needs a file or a download that we lack. "
    "Triage takes such a file as `--data`, and a script that needs none as `--script`."
)
_ADDRESS = re.compile(r"""https?://(?!127\.)[^\s'"`<>)]+(?<![:.,])""")
_NEEDS_A_MODEL = "Does the bug show with a small, public model, or with one that the script builds?"
_PASTE_AGAIN = "Please paste the script again, whole and between ``` lines, with its indentation."
_ASK_FOR_ALL = "Please send a script that runs by itself, with its whole output and `pip freeze`."
_QUESTIONS = {
    **dict.fromkeys(("FileNotFoundError", "IOError", "OSError", "URLError"), _NEEDS_DATA),
    **dict.fromkeys(("SyntaxError", "IndentationError", "TabError"), _PASTE_AGAIN),
}


@dataclass(frozen=True)
class Reproduction:
    """A confirmed or possible bug, and the script and environment that showed it."""

    bug: Bug
    hypothesis: Hypothesis
    locked: Locked


class Reproducer:
    """Finds a script and an environment that reproduce a reported bug."""

    def __init__(self, scripts: Scripts, known: Knowledge) -> None:
        self._scripts = scripts
        self._known = known
        self._findings = known.findings
        self._attempts: list[Attempt] = []

    def reproduce(self, readings: Sequence[Hypothesis]) -> list[Reproduction]:
        """Try the scripts and environments in `readings` until one reproduces the reported bug.

        Return that reproduction, or else the unconfirmed ones. With neither, end the triage.
        """
        queue = Queue(readings)
        possible: list[Reproduction] = []
        for hypothesis in islice(queue, _MOST_HYPOTHESES):
            if self._is_settled(possible) and hypothesis.cost > possible[0].hypothesis.cost:
                break
            if self._is_hopeless(hypothesis):
                continue
            attempt = self._attempt(hypothesis)
            self._attempts.append(attempt)
            bug = self._bug_in(attempt)
            if bug and attempt.locked:
                if bug.is_confirmed:
                    return [Reproduction(bug, hypothesis, attempt.locked)]
                possible.append(Reproduction(bug, hypothesis, attempt.locked))
            for other in repaired(self._known, attempt):
                queue.add(other)
        if not possible:
            raise self._refusal(readings[0].check)
        raised = [each for each in possible if not ended_cleanly(each.bug.bad)]
        if raised or self._is_settled(possible):
            return raised or possible
        first = possible[0]
        if first.bug.is_a_mere_change and not self._quotes_output_of(first.bug):
            # Whatever else the releases print differently, it is not that error.
            ran = Attempt(first.hypothesis, first.locked, first.bug.bad)
            sentence = f"The report tells of an error, but on {_label(ran)} the script ends well."
            raise Stop("incomplete", sentence, _ASK_FOR_ALL, ran=ran)
        return [first]

    def _quotes_output_of(self, bug: Bug) -> bool:
        """Return whether the report shows wrong output, or any line that the script printed."""
        shown = self._findings.output
        return bool(shown.actual or in_both(printed(bug.bad, bug.check), shown.quoted))

    def _is_settled(self, possible: Sequence[Reproduction]) -> bool:
        """Return whether `possible` has a plausible reproduction: a crash, if one was reported."""
        has_raised = any(not ended_cleanly(each.bug.bad) for each in possible)
        return has_raised or (bool(possible) and self._findings.complaint != "crash")

    def _is_hopeless(self, hypothesis: Hypothesis) -> bool:
        """Return whether a hypothesis is not worth trying, given the attempts so far."""
        stacks = {each.locked.contents for each in self._attempts if each.locked}
        is_new = all(each.hypothesis.candidate != hypothesis.candidate for each in self._attempts)
        if hypothesis.cost > _MOST_COST or (is_new and len(stacks) >= _MOST_STACKS):
            return True
        is_a_reading = not hypothesis.repaired_by
        if is_a_reading and self._attempts and lacks_a_download(self._attempts[0].run):
            return True
        for earlier in self._attempts:
            is_same_script = earlier.hypothesis.check.code == hypothesis.check.code
            is_stuck = failure_of(earlier).type in _QUESTIONS or lacks_a_download(earlier.run)
            if timed_out(earlier.run) or (is_same_script and is_stuck):
                return True
        return False

    def _attempt(self, hypothesis: Hypothesis) -> Attempt:
        runner, stack = self._scripts.runner(hypothesis.check), hypothesis.candidate
        reasons = (*hypothesis.check.repairs, *hypothesis.repairs) if hypothesis.repaired_by else ()
        why = reasons[-1] if reasons else "It is what the report describes."
        if hypothesis.tries > 1:
            why = f"The bug may be flaky, so it gets {hypothesis.tries} runs."
        runner.note(stack.label, f"trying it. {why}")
        for position in range(hypothesis.tries):
            run = runner.nth_run(stack, position)
            if run.ending != "clean":
                break
        runner.note(stack.label, run.reason or "runs to its end")
        return Attempt(hypothesis, runner.try_locked(stack), run)

    # What a run showed

    def _bug_in(self, attempt: Attempt) -> Bug | None:
        run, check, symptom = attempt.run, attempt.hypothesis.check, self._findings.symptom
        if run.observation is None or lacks_a_download(run) or is_a_wrong_guess(attempt):
            return None
        if run.observation.symptom and not (symptom and symptom.is_only_a_class):
            return Bug(check, run, is_confirmed=True)
        if timed_out(run) and check.rules.hangs:
            return HangBug(check, run, is_confirmed=True)
        if run.observation.failure and not (run.observation.setup_fault or run.observation.fault):
            return self._crash(attempt, run.observation.failure)
        if not ended_cleanly(run) or check.rules.symptom or check.rules.hangs:
            return None
        if check.rules.ratios:
            return CostBug(check, run, is_confirmed=False)
        return self._odd_output(attempt)

    def _odd_output(self, attempt: Attempt) -> Bug | None:
        """Treat the attempt's output as a possible bug. Return None if the output looks correct."""
        hypothesis, shown = attempt.hypothesis, self._findings.output
        check, runner = hypothesis.check, self._scripts.runner(hypothesis.check)
        count = max(RERUNS, hypothesis.tries)
        runs = [runner.nth_run(hypothesis.candidate, position) for position in range(count)]
        output = steady_output(runs, check)
        is_wrong = bool(shown.actual) and not only_in(shown.actual, output)
        is_right = bool(shown.expected) and not only_in(shown.expected, output)
        prints_more = bool(only_in(output, shown.expected))
        # With no wrong output to go by, any line beside the expected ones may be the bug.
        is_healthy = is_right and not is_wrong and (shown.actual or not prints_more)
        if is_healthy or not all(map(ended_cleanly, runs)):
            return None
        working = self._findings.stacks.working.items()
        said_to_work = frozenset((name, claim.version) for name, claim in working)
        return OutputBug(check, runs[0], is_wrong and not is_right, output, shown, said_to_work)

    def _crash(self, attempt: Attempt, failure: Failure) -> Bug | None:
        """Return the attempt's crash as a confirmed or possible bug, or None if it is unrelated."""
        check, findings = attempt.hypothesis.check, self._findings
        symptom, shown = findings.symptom, findings.output
        if failure.kind not in ("exception", "signal"):
            return None
        if any(_is_alike(failure.summary, line) for line in shown.expected):
            return None  # The reporter wants this exception, so it is not the bug.
        is_named = bool(symptom and symptom.is_only_a_class and symptom.describes(failure))
        is_quoted = any(_is_alike(failure.summary, line) for line in shown.quoted)
        is_own_check = failure.type == "AssertionError" and "assert" in check.code and not symptom
        is_confirmed = is_named or is_quoted or is_own_check
        is_about_another = symptom or shown.actual or findings.complaint not in (None, "crash")
        # A release that came after the report may break the script in a way that nobody saw.
        is_our_own = "next_release" in attempt.hypothesis.repaired_by or is_a_clash(attempt)
        is_unrelated = is_about_another or is_our_own or lacks_something(self._known, attempt)
        if is_unrelated and not is_confirmed:
            return None
        pattern = failure.type
        if failure.kind == "exception":
            pattern = _pattern_for(failure, attempt.run)
        check = replace(check, rules=Rules(pattern))
        runner = self._scripts.runner(check)
        for position in range(PATIENCE):
            run = runner.nth_run(attempt.hypothesis.candidate, position)
            if run.ending != "clean":
                break
        return Bug(check, run, is_confirmed) if run.ending == "failed" else None

    # What to say where no run showed it

    def _refusal(self, likeliest: Check) -> Stop:
        """Return the exception that ends the triage and explains why the bug was not reproduced."""
        # Only the likeliest script on the reported stacks can clear it. Another choice of blocks
        # may lack the failing line, and a later release may have the fix.
        furthest: dict[str, Attempt] = {}
        for attempt in self._attempts:
            stack, check = attempt.hypothesis.stands_for, attempt.hypothesis.check
            is_likeliest = check.rules == likeliest.rules and _has_all_lines(check, likeliest)
            if stack and is_likeliest:
                furthest[stack] = max(attempt, furthest.get(stack, attempt), key=_progress)
        # On whichever stack the script ran, a name that it lacks is the first thing to ask for.
        unnamed = [x for x in self._attempts if failure_of(x).type == "NameError"]
        if unnamed and not any(each.run.observation for each in furthest.values()):
            furthest = {"": unnamed[-1]}
        for attempt in furthest.values():
            if stop := self._obstacle(attempt):
                return stop
        return self._not_reproduced(list(furthest.values()))

    def _obstacle(self, attempt: Attempt) -> Stop | None:
        """Return why the attempt could not test for the bug, such as a failed install, or None."""
        run, failure, script = attempt.run, failure_of(attempt), self._findings.script
        if run.observation is None:
            # What the index lacks, no reporter can supply.
            is_conflict = "No packages satisfy" in run.reason
            ask = ["Please send `python -VV` and `pip freeze` from where it fails."] * is_conflict
            sentence = f"{attempt.hypothesis.stands_for} could not be installed."
            lost = self._known.releases.lost.unmatched(attempt.hypothesis.environment)
            if gone := attempt.hypothesis.gone or tuple(lost):
                sentence, ask = " ".join([sentence, *gone]), []
            return Stop("incomplete", sentence, *ask, reason=run.reason)
        # transformers before 4.0 fails for want of a model without asking the Hub.
        named = map(str, models_in(attempt.hypothesis.check.code))
        for name in (*run.observation.unlisted_models, *named):
            if name in self._scripts.models.refused and not ended_cleanly(run):
                return lacking_a_model(self._scripts.models.refused[name])
        if script and NEVER_CALLED in script.problems and failure.kind != "exception":
            sentence = "The script defines functions or classes, and never calls them."
            return Stop("incomplete", sentence, "Please add the call that fails.", ran=attempt)
        if ended_cleanly(run):
            return None
        sentence = f"On {_label(attempt)} the script stops before it shows the bug."
        sentence = " ".join([sentence, *attempt.hypothesis.gone])
        questions = (_question(attempt), *offers(self._findings.linked))
        return Stop("incomplete", sentence, *questions, ran=attempt, reason=run.reason)

    def _not_reproduced(self, attempts: Sequence[Attempt]) -> Stop:
        """Return the exception that ends the triage when the script ran without showing the bug."""
        first = attempts[0]
        guesses = [guess for attempt in attempts for guess in attempt.hypothesis.guesses]
        if self._findings.gpu and not any(each.hypothesis.environment.cuda for each in attempts):
            question = "Does it show on a CPU too? If not, this needs a machine with a GPU."
            guesses.insert(0, Guess("No GPU was used.", question))
        guesses += self._stand_in_guesses(first)
        if not self._known.is_dated and any(map(leaves_versions_to_the_date, attempts)):
            question = "When did you last install or upgrade? Please send `pip freeze`."
            guesses.append(
                Guess("The report has no date, so the dependencies are a guess.", question)
            )

        clean = dict.fromkeys(_label(each) for each in self._attempts if ended_cleanly(each.run))
        runs = counted(first.hypothesis.tries, "run")
        sentence = (
            f"The script runs to its end without the bug on {listed(list(clean))}, on Linux "
            f"({runs} of the reported stack)."
        )
        for attempt in attempts:
            if doubt := self._doubt(attempt.hypothesis, guesses):
                questions = {guess.sentence: guess.question for guess in guesses}
                question = questions.get(
                    doubt.reason, "What does the script print for you, in full?"
                )
                return Stop("incomplete", f"{sentence} {doubt.reason}", question, ran=attempt)
        question = (
            "Does the script below show the bug for you in a new virtual environment? If so, "
            "please send its whole output, `python -VV`, `pip freeze`, and your operating "
            "system and hardware."
        )
        return Stop("not-reproduced", sentence, question, ran=first)

    def _stand_in_guesses(self, attempt: Attempt) -> Iterator[Guess]:
        """Yield each thing that the reporter had, and that a clean run had to do without."""
        for sentence in sentences_on_lost(attempt.hypothesis.environment):
            yield Guess(sentence, "Does the bug show with releases that the index still has?")
        for error in self._scripts.models.refused.values():
            yield Guess(error.cause, _NEEDS_A_MODEL)
        if self._findings.linked.programs and not self._has_run_linked_code():
            yield Guess("The linked code did not run to its end.", "Which script shows the bug?")

    def _has_run_linked_code(self) -> bool:
        linked = self._findings.linked.programs[0].splitlines()
        calls = {line.strip() for line in linked if line.endswith(")") and "print" not in line}
        codes = [x.hypothesis.check.code for x in self._attempts if ended_cleanly(x.run)]
        return any(all(call in each for call in calls) for each in codes)

    def _doubt(self, hypothesis: Hypothesis, guesses: Sequence[Guess]) -> Doubt | None:
        """Return a reason why a passing run of `hypothesis` may have missed the bug, or None."""
        runner = self._scripts.runner(hypothesis.check)
        # With no bad run to compare with, whatever the script catches may have hidden the bug.
        reader = Bug(hypothesis.check, Run(ending="untested"), is_confirmed=False)
        oracle: Oracle[Candidate] = Oracle(lambda stack, _: reader.read(runner.run(stack, None)))
        oracle.mark(hypothesis.candidate)
        claim = NotReproduced((hypothesis.candidate,), tuple(each.sentence for each in guesses))
        return Evidence(oracle, runner.locked).doubt(claim)


def lacking_a_model(error: ModelError) -> Stop:
    """Return the exception that ends a triage whose model is missing, gated or too large."""
    return Stop("incomplete", error.cause, _NEEDS_A_MODEL, reason=error.remedy)


def _pattern_for(exception: Failure, run: Run) -> str:
    """Return a symptom that matches the exception with which `run` ended."""
    words = generalise(exception.message.partition("\n")[0])
    if not words:
        return rf"\b{exception.type}\b"
    # NumPy's assertions begin their message on a line of its own. Looking behind for the class
    # makes that line the evidence.
    if run.observation and f"{exception.type}: \n" in run.observation.tail:
        return rf"(?<={exception.type}: \n).*{words}"
    return f"{exception.type}:.*{words}"


def _has_all_lines(check: Check, other: Check) -> bool:
    return set(other.code.splitlines()) <= set(check.code.splitlines())


def _progress(attempt: Attempt) -> tuple[bool, bool, bool, int]:
    """Return a sort key that ranks attempts by how far they got: installed, ran, finished."""
    has_run = attempt.run.observation is not None
    # The first failure to install names the cause. After that, later attempts have more repairs.
    order = attempt.hypothesis.tries if has_run else -len(attempt.hypothesis.repaired_by)
    return has_run, ended_cleanly(attempt.run), not is_a_wrong_guess(attempt), order


def _label(attempt: Attempt) -> str:
    subject = attempt.hypothesis.subject
    return label_of(subject, version_in(attempt.locked, subject) if attempt.locked else "")


def _is_alike(summary: str, line: str) -> bool:
    """Return whether a line of the report nearly matches the exception text in `summary`."""
    kind, _, message = summary.partition(": ")
    _, found, theirs = line.partition(f"{kind}: ")
    if not found and len(message) > _DISTINCTIVE_LENGTH:  # People quote a message by itself.
        theirs = line
    if set(_QUOTED_NAME.findall(message[:200])) != set(_QUOTED_NAME.findall(theirs[:200])):
        return False  # Another missing attribute or key is another error.
    return bool(theirs) and SequenceMatcher(None, message[:200], theirs[:200]).ratio() > _ALIKE


def _question(attempt: Attempt) -> str:
    failure = failure_of(attempt)
    if undefined := UNDEFINED_NAME.search(failure.message):
        return f"How is `{undefined[1]}` defined? Please add that to the script."
    if missing := MISSING_MODULE.search(failure.message):
        return f"Where does `{missing[1]}` come from? Please name its package, or paste its code."
    if lacks_a_download(attempt.run):
        addresses = _ADDRESS.findall(f"{failure.message}\n{attempt.hypothesis.check.code}")
        return f"The script downloads {code(addresses[0]) if addresses else 'data'}. {_NEEDS_DATA}"
    if NO_WEIGHTS.search(failure.message):
        return f"The model may have no weights in a format that this stack reads. {_NEEDS_A_MODEL}"
    if timed_out(attempt.run):
        return "Can the script be made smaller? It did not end within the time limit."
    return _QUESTIONS.get(failure.type, _ASK_FOR_ALL)
