"""Making a report run: trying its readings, and repairing each, until a run shows the bug."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from difflib import SequenceMatcher

from harness.failure import Failure
from harness.frameworks import catalogue, family
from harness.intake.output import only_in
from harness.intake.packages import ReportedStatus, distribution_of, is_package_name
from harness.intake.parse import Findings
from harness.intake.propose import ANY
from harness.intake.rules import Check, Rules
from harness.intake.script import NEVER_CALLED, is_reporters_own
from harness.intake.symptom import generalise
from harness.triage.bugs import RERUNS, Bug, CostBug, HangBug, OutputBug, SymptomBug
from harness.triage.result import Stop
from harness.triage.runner import Probe, StackRunner
from harness.triage.stacks import Releases, Stack

_MAX_REPAIRS = 8
_MAX_VARIATIONS = 7
_SERIES_BEHIND = (2, 8)
_RUNS_FOR_A_FLAKY_BUG = 4
_ALIKE = 0.8
_QUOTED_NAME = re.compile(r"""['"`]([\w.]+)['"`]""")
# A reporter may run a development build of a neighbour, whose release comes this soon.
_NEIGHBOURS_LAG = timedelta(days=120)
_MISSING_MODULE = re.compile(
    r"No module named '?([A-Za-z]\w*)'?$|Missing optional dependency '([\w-]+)'", re.MULTILINE
)
# A library that warns of this takes another path than it did for a reporter who has the package.
_NOT_INSTALLED = re.compile(r"([A-Za-z][\w-]*)['`]? is not installed")
_UNDEFINED_NAME = re.compile(r"name '(\w+)'(?: is not defined|: [Cc]annot determine Numba type)")
# These say that the script is not whole, unless the report shows them too.
_INCOMPLETE_SCRIPT = {
    *("FileNotFoundError", "IOError", "IndentationError", "ModuleNotFoundError", "NameError"),
    *("SyntaxError", "TabError", "URLError"),
}


class Reproducer:
    """Finds a script and a stack on which the report's bug shows."""

    def __init__(self, runner: StackRunner, releases: Releases, findings: Findings) -> None:
        self._runner = runner
        self._releases = releases
        self._findings = findings

    def reproduce(self, checks: Sequence[Check], reported: Sequence[Stack]) -> list[Bug]:
        """Return the bug that a run confirms, or else each that only a comparison can show.

        Raises `Stop` if there is neither.
        """
        attempts: list[tuple[Check, Probe]] = []
        possible: list[Bug] = []
        for stack in self._stacks(reported, attempts):
            for proposed in checks:
                check, probe = self._run_with_repairs(proposed, stack)
                attempts.append((check, probe))
                bug = self._bug_in(check, probe)
                if bug and bug.is_confirmed:
                    return [bug]
                possible += [bug] if bug else []
                if probe.timed_out and not possible:  # Each further try would take as long.
                    raise self._refusal(attempts)
                if probe.lock is None:
                    break
            # A report of an error is not about the output of a clean run, if any stack raises one.
            raised = [bug for bug in possible if bug.bad.failure]
            if raised or (possible and self._findings.complaint != "crash"):
                return raised or possible
        return possible[:1] or [self._flaky_bug(attempts)]

    def _flaky_bug(self, attempts: Sequence[tuple[Check, Probe]]) -> Bug:
        """Return the bug if more runs of the first clean attempt show it. Else raise `Stop`."""
        for check, probe in attempts:
            if probe.is_clean and check.rules.symptom:
                again = self._runner.run(check, probe.stack, repeat=_RUNS_FOR_A_FLAKY_BUG)
                if again.symptom:
                    runs = 2 * _RUNS_FOR_A_FLAKY_BUG
                    return SymptomBug(check, again, is_confirmed=True, runs=runs)
                break
        raise self._refusal(attempts)

    # The stacks to try

    def _stacks(
        self, reported: Sequence[Stack], attempts: list[tuple[Check, Probe]]
    ) -> Iterator[Stack]:
        """Yield the reported stacks, and then variations. `attempts` grows meanwhile."""
        yield from reported
        if not any(probe.lock for _, probe in attempts):
            stack = reported[-1]
            others = dict.fromkeys(list(stack.packages)[1:], ANY)
            loose = replace(stack, packages={**stack.packages, **others})
            repair = "The reported versions do not install together, so the others' are the date's."
            for each in (loose, *self._releases.on_any_python(loose)):
                if not any(probe.lock for _, probe in attempts):
                    yield each.repaired(repair)
        installed = [probe for _, probe in attempts if probe.lock]
        if installed:
            yield from list(self._variations(installed[0]))[:_MAX_VARIATIONS]

    def _variations(self, probe: Probe) -> Iterator[Stack]:
        """Yield the other versions that the report names, and then each package's next release."""
        stack = probe.stack
        names = {family(name): name for name in stack.packages}
        tried = {(name, probe.version(name)) for name in stack.packages}
        for claim in self._findings.stacks.claims:
            name = names.get(family(claim.subject), "")
            release = self._releases.of(name).get(claim.version) if name else None
            is_named = release and claim.status is not ReportedStatus.GOOD
            if release and is_named and (name, str(release.version)) not in tried:
                tried.add((name, str(release.version)))
                yield stack.trying(name, release, "the report names it too")
        if stack.packages.get(stack.subject) == ANY:  # The reporter may not have had the newest.
            newest = probe.version(stack.subject) or "0"
            for older in self._releases.older(stack.subject, newest)[:2]:
                yield stack.trying(stack.subject, older, "the newer shows no bug")
        for name in _NOT_INSTALLED.findall("\n".join(probe.output)):
            if (fuller := self._with_module(stack, name)) != stack:
                yield fuller
        yield from self._with_older_dependents(probe)
        for name in stack.packages:
            soon = stack.as_of + _NEIGHBOURS_LAG
            later = self._releases.newer(name, probe.version(name) or "0")
            later = [each for each in later if not each.is_later_than(soon)]
            # A development build is ahead of the next patch release, too.
            for release in [*later[:1], *[x for x in later[1:] if not x.version.micro][:1]]:
                yield stack.trying(name, release, "that of the report's date is not enough")

    def _with_older_dependents(self, probe: Probe) -> Iterator[Stack]:
        """Yield older releases of what builds on the subject: people upgrade just one package."""
        stack = probe.stack
        for package in probe.lock.packages if probe.lock else ():
            if stack.packages.get(package.name) == ANY and stack.subject in package.requires:
                older = self._releases.older(package.name, package.version)
                for release in (older[back - 1] for back in _SERIES_BEHIND if back <= len(older)):
                    yield stack.trying(package.name, release, "the report names no release")

    # Repairs

    def _run_with_repairs(self, check: Check, stack: Stack) -> tuple[Check, Probe]:
        probe = self._runner.run(check, stack)
        for _ in range(_MAX_REPAIRS):
            if probe.symptom or probe.failure is None:
                break
            repaired = self._with_import(check, stack, probe.failure)
            fuller = self._with_package(stack, probe.failure)
            if (repaired, fuller) == (check, stack):
                break
            result = self._runner.run(repaired, fuller)
            if result.lock is None or "cannot import name" in result.reason:
                break
            check, stack, probe = repaired, fuller, result
        return check, probe

    def _with_package(self, stack: Stack, failure: Failure) -> Stack:
        """Add the package that the run lacked."""
        missing = _MISSING_MODULE.search(failure.message)
        return self._with_module(stack, missing[1] or missing[2]) if missing else stack

    def _with_module(self, stack: Stack, module: str) -> Stack:
        """Add the package that provides a module, if the index has one."""
        name = "" if is_reporters_own(module) else distribution_of(module)
        if name in stack.packages or not is_package_name(name) or not self._releases.of(name):
            return stack
        fuller = replace(stack, packages={**stack.packages, name: ANY})
        return fuller.repaired(f"Installed {name}, which the script turned out to need.")

    def _with_import(self, check: Check, stack: Stack, failure: Failure) -> Check:
        """Import an undefined name from the report's package, which a reporter may presume."""
        # A compiler such as Numba's wraps the NameError in an error of its own.
        undefined = _UNDEFINED_NAME.search(failure.message)
        if not undefined or not stack.packages:
            return check
        package = family(stack.subject)
        modules = catalogue()[package].modules if package in catalogue() else ()
        module = modules[0] if modules else package.replace("-", "_")
        if undefined[1] == module:
            return check.with_import(f"import {module}")
        return check.with_import(f"from {module} import {undefined[1]}")

    # What a run showed

    def _bug_in(self, check: Check, probe: Probe) -> Bug | None:
        symptom = self._findings.symptom
        if probe.symptom and not (symptom and symptom.is_only_named):
            return SymptomBug(check, probe, is_confirmed=True)
        if probe.timed_out and check.rules.hangs:
            return HangBug(check, probe, is_confirmed=True)
        if probe.failure:
            return self._crash(check, probe, probe.failure)
        if not probe.is_clean or check.rules.symptom or check.rules.hangs:
            return None
        if check.rules.ratios:
            return CostBug(check, probe, is_confirmed=False)
        probe, shown = self._runner.run(check, probe.stack, repeat=RERUNS), self._findings.output
        is_wrong = bool(shown.actual) and not only_in(shown.actual, probe.output)
        is_right = bool(shown.expected) and not only_in(shown.expected, probe.output)
        prints_more = bool(only_in(probe.output, shown.expected))
        # With no wrong output to go by, any line beside the expected ones may be the bug.
        is_healthy = is_right and not is_wrong and (shown.actual or not prints_more)
        if not probe.is_clean or is_healthy:
            return None
        return OutputBug(check, probe, is_confirmed=is_wrong and not is_right, shown=shown)

    def _crash(self, check: Check, probe: Probe, failure: Failure) -> Bug | None:
        """Take a crash for the bug if the report shows it, or for a change if it shows none."""
        if probe.is_setup_fault or failure.kind not in ("exception", "signal"):
            return None
        symptom, message = self._findings.symptom, failure.message.partition("\n")[0]
        shown = self._findings.output
        if any(_is_alike(failure.summary, line) for line in shown.expected):
            return None  # The reporter wants this exception, so it is not the bug.
        is_quoted = any(_is_alike(failure.summary, line) for line in shown.quoted)
        is_own_check = failure.type == "AssertionError" and "assert" in check.code and not symptom
        is_confirmed = is_quoted or is_own_check or bool(probe.symptom)
        is_about_something_else = (
            symptom or shown.actual or self._findings.complaint not in (None, "crash")
        )
        if not is_confirmed and (is_about_something_else or failure.type in _INCOMPLETE_SCRIPT):
            return None
        pattern = failure.type
        if failure.kind == "exception":
            words = generalise(message)
            pattern = f"{failure.type}:.*{words}" if words else rf"\b{failure.type}\b"
        check = replace(check, rules=Rules(pattern))
        probe = self._runner.run(check, probe.stack)
        return SymptomBug(check, probe, is_confirmed) if probe.symptom else None

    def _refusal(self, attempts: Sequence[tuple[Check, Probe]]) -> Stop:
        """Say what happened in place of the bug, and what to ask for."""
        # Only the likeliest script on the reported stack can clear it. Another choice of blocks
        # may lack the failing line, and a later release may have the fix.
        ran = next((each for each in attempts if each[1].lock), attempts[0])
        probe = ran[1]
        if probe.lock is None:
            sentence = "The reported versions could not be installed."
            question = "Please send the output of `python -VV` and `pip freeze` where it fails."
            return Stop("incomplete", sentence, question, reason=probe.reason)
        script = self._findings.script
        has_raised = probe.failure is not None and probe.failure.kind == "exception"
        if script and NEVER_CALLED in script.problems and not has_raised:
            sentence = "The script defines functions or classes, and never calls them."
            return Stop("incomplete", sentence, "Please add the call that fails.", ran=ran)
        if not probe.is_clean:
            sentence = f"On {probe.label()} the script stops before it shows the bug."
            question = _question_about(probe)
            return Stop("incomplete", sentence, question, ran=ran, reason=probe.reason)

        clean = [each for _, each in attempts if each.is_clean]
        tried = ", ".join(dict.fromkeys(each.label() for each in clean))
        sentence = f"The script runs to its end without the bug on {tried}, on Linux."
        if self._findings.gpu and not any(each.stack.has_cuda for each in clean):
            question = "Does it show on a CPU too? If not, this needs a machine with a GPU."
            return Stop("incomplete", f"{sentence} No GPU was used.", question, ran=ran)
        if build := probe.stack.stands_in_for:
            question = "Does a published release show it too? If not, which commit did you build?"
            return Stop("incomplete", f"{sentence} {build} was not tested.", question, ran=ran)
        subject = probe.stack.subject
        if probe.stack.packages.get(subject) == ANY:
            question = f"Which version of {subject} has the bug? Please send `pip freeze`."
            return Stop("incomplete", sentence, question, ran=ran)
        question = (
            "Does the script below show the bug for you in a new virtual environment? If so, "
            "please send its whole output, `python -VV`, `pip freeze`, and your operating "
            "system and hardware."
        )
        return Stop("not-reproduced", sentence, question, ran=ran)


def _is_alike(summary: str, line: str) -> bool:
    """Return whether a line of the report is this exception, but for a few words."""
    kind, _, message = summary.partition(": ")
    _, found, theirs = line.partition(f"{kind}: ")
    if set(_QUOTED_NAME.findall(message[:200])) != set(_QUOTED_NAME.findall(theirs[:200])):
        return False  # Another missing attribute or key is another error.
    return bool(found) and SequenceMatcher(None, message[:200], theirs[:200]).ratio() > _ALIKE


def _question_about(probe: Probe) -> str:
    failure = probe.failure or Failure(kind="exit")
    if undefined := _UNDEFINED_NAME.search(failure.message):
        return f"How is `{undefined[1]}` defined? Please add that to the script."
    if missing := _MISSING_MODULE.search(failure.message):
        name = missing[1] or missing[2]
        return f"Where does `{name}` come from? Please name its package, or paste its code."
    if probe.timed_out:
        return "Can the script be made smaller? It did not end within the time limit."
    if failure.type in ("FileNotFoundError", "IOError", "OSError", "URLError"):
        return "Can the script make its own data? It needs a file or a download that we lack."
    if failure.type in ("SyntaxError", "IndentationError", "TabError"):
        return "Please paste the script again, whole and between ``` lines, with its indentation."
    return "Please send a script that runs by itself, with its whole output and `pip freeze`."
