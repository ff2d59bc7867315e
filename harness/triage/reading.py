"""From a report and what a person knows better, to the scripts and stacks that are worth a run."""

import re
from dataclasses import dataclass, replace
from datetime import date

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from harness.errors import UsageError
from harness.failure import EXCEPTION
from harness.frameworks import family
from harness.intake.parse import Findings, read_report
from harness.intake.propose import ANY, ReleaseLookup, propose_stacks
from harness.intake.rules import Check, Rules, propose_checks
from harness.intake.source import Report
from harness.intake.symptom import ReportedSymptom
from harness.intake.yaml_edit import Keys
from harness.matrix.model import GAP
from harness.text import nearest
from harness.triage.result import Stop
from harness.triage.stacks import Releases, Stack, exactly


@dataclass(frozen=True)
class TriageRequest:
    """A report, and the options of `harness triage`."""

    report: Report
    today: date
    script: str | None = None
    """Code to run in place of the report's."""
    good: str | None = None
    bad: str | None = None
    symptom: str | None = None
    as_of: date | None = None
    repo: str | None = None
    fresh: bool = False


@dataclass(frozen=True)
class Reading:
    findings: Findings
    checks: list[Check]
    failing: list[Stack]
    """The reported stack, and after one with a GPU the same without."""
    working: list[Stack]
    """Likewise the stack that is said to work, if any is."""

    @property
    def has_later_exceptions(self) -> bool:
        """Whether the code is a transcript that goes on after an exception, and raises another."""
        script, lines = self.findings.script, self.findings.output.quoted
        raised = {line for line in lines if EXCEPTION.match(line)}
        return script is not None and script.is_transcript and len(raised) > 1


def read(request: TriageRequest, releases: Releases) -> Reading:
    """Read the report. Raises `Stop` if it has no code."""
    history = ReleaseLookup(releases.of, must_answer=True)
    findings = read_report(request.report, request.today, request.script, history.has)
    if request.symptom:
        findings = replace(findings, symptom=ReportedSymptom(request.symptom, 0), complaint=None)
    elif findings.symptom and _is_expected(findings.symptom, findings):
        # The bug may be that this is no longer raised, so a run without it proves nothing.
        findings = replace(findings, symptom=replace(findings.symptom, is_only_named=True))
    bad, good, as_of = propose_stacks(findings, history, request.today, request.as_of)
    failing = [_stack(keys, findings, releases, as_of) for keys in bad]
    working = [_stack(keys, findings, releases, as_of or failing[0].as_of) for keys in good]
    if request.bad:
        name, version = _release("--bad", request.bad, failing[0], releases)
        failing = [_with_release(each, name, version, releases, as_of) for each in failing]
    if request.good:
        name, version = _release("--good", request.good, failing[0], releases)
        working = [each.about(name).with_version(name, exactly(version)) for each in failing]

    if findings.script is None:
        question = "Please send a short script that shows the problem, with its whole output."
        raise Stop("incomplete", "The report holds no code.", question)
    scripts = (findings.script, *findings.script.alternatives)
    checks = [check for script in scripts for check in propose_checks(script, findings)]
    if findings.complaint == "hang" and not findings.symptom and not findings.output.actual:
        checks = [replace(check, rules=Rules(hangs=True)) for check in checks]
    return Reading(findings, checks, failing, working)


def _is_expected(symptom: ReportedSymptom, findings: Findings) -> bool:
    return any(re.search(symptom.pattern, line) for line in findings.output.expected)


def _stack(proposed: Keys, findings: Findings, releases: Releases, as_of: date | None) -> Stack:
    """Return a proposed environment, with the likeliest value in place of each placeholder."""
    keys = dict(proposed)
    packages, overrides = (keys.pop(key, {}) for key in ("packages", "overrides"))
    python = keys.pop("python", GAP)
    keys.pop("as_of", None)
    assert isinstance(packages, dict)
    assert isinstance(overrides, dict)
    stack = Stack(
        {name: str(version) for name, version in packages.items() if releases.of(name)},
        as_of or releases.today,
        python=None if python == GAP else str(python),
        overrides={name: str(version) for name, version in overrides.items()},
        settings=keys,
    )
    reported = {family(name): claim.version for name, claim in findings.packages.items()}
    for name, version in stack.packages.items():
        if version != GAP:
            continue
        said = reported.get(family(name))
        release = releases.nearest(name, said) if said else None
        if release:
            repair = f"The index has no {name} {said}, so {release.version} stands in."
            if name == stack.subject:
                day = as_of or releases.soon_after(release)
                stack = replace(stack, stands_in_for=f"{name} {said}", as_of=day)
        else:
            repair = f"The report names no release of {name}, so that of {stack.as_of} stands in."
        version = exactly(release.version) if release else ANY
        stack = replace(stack, packages={**stack.packages, name: version}).repaired(repair)
    return stack


def _release(option: str, text: str, stack: Stack, releases: Releases) -> tuple[str, Version]:
    """Read `NAME==VERSION`, or a version of the package that the report is about."""
    *named, typed = re.split("==?", text, maxsplit=1)
    name = canonicalize_name(named[0].strip()) if named else stack.subject
    name = next((each for each in stack.packages if family(each) == family(name)), name)
    try:
        version = Version(typed)
    except InvalidVersion as error:
        raise UsageError(f"{option} `{text}` names no release.", "Write NAME==1.2.3.") from error
    history = releases.of(name)
    if not history:
        raise UsageError(f"{option}: the index has no package `{name}`.", "Write NAME==1.2.3.")
    if not history.get(version):
        close = nearest(typed, [str(each.version) for each in history]) or history[-1].version
        raise UsageError(f"{option}: {name} has no release {version}.", f"Did you mean {close}?")
    return name, version


def _with_release(
    stack: Stack, name: str, version: Version, releases: Releases, as_of: date | None
) -> Stack:
    """Return the stack with this release, on a date by which it was out."""
    released = releases.of(name).matching(f"=={version}").first_date or stack.as_of
    moved = stack.about(name).with_version(name, exactly(version))
    return replace(moved, as_of=max(released, as_of or released), repairs=(), stands_in_for=None)
