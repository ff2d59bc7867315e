"""From findings to what `new` writes: environments, a scenario, and a note for every guess."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from harness.intake.builds import Builds
from harness.intake.catalogue import PLATFORM, family
from harness.intake.dates import Dating
from harness.intake.findings import Findings
from harness.intake.history import History
from harness.intake.notes import Notes
from harness.intake.scenario_file import scenario_source
from harness.intake.setups import (
    Setup,
    cpu_twin,
    failing_setup,
    has_keras_3_over_2,
    is_version,
    working_setup,
)
from harness.matrix.model import GAP, Expectation

SOON = timedelta(days=14)
Keys = dict[str, "str | list[str] | Keys"]


@dataclass(frozen=True)
class ProposedEnvironment:
    label: str
    """What follows the scenario's name in its own."""
    purpose: str
    expect: Expectation
    keys: Keys


@dataclass(frozen=True)
class Proposal:
    environments: Sequence[ProposedEnvironment]
    source: str
    symptom: str | None
    as_of: date | None
    notes: Notes


def propose(findings: Findings, history: History, today: date, as_of: date | None) -> Proposal:
    notes = Notes()
    failing = failing_setup(findings, notes)
    builds = Builds(findings, history, notes)
    as_of = as_of or _date(findings, failing, builds, today)
    working = working_setup(failing, findings, history, as_of or today, notes)
    setups = [failing, working] if working else [failing]
    labelled = dict(zip(_labels(failing, working), setups, strict=False))
    labelled |= {f"{label}-cpu": cpu_twin(setup) for label, setup in labelled.items() if setup.cuda}
    # Today's index may have lost the bug, so a stack that cannot be dated must not run.
    day = str(as_of) if as_of else GAP if failing.packages else None
    environments = [
        ProposedEnvironment(label, setup.purpose, setup.expect, _keys(setup, day, builds))
        for label, setup in labelled.items()
    ]
    symptom = findings.symptom.pattern if findings.symptom else None
    return Proposal(environments, scenario_source(findings, notes), symptom, as_of, notes)


def _date(findings: Findings, failing: Setup, builds: Builds, today: date) -> date | None:
    notes, stated = builds.notes, findings.dating
    newest = max(_release_days(findings, failing, builds), key=lambda x: x.day, default=None)
    if stated and (newest is None or stated.day >= newest.day):
        return stated.day
    if newest:
        day = min(newest.day + SOON, today)
        why = f"The report's date, {stated.day}, is too early" if stated else "No date is given"
        notes.guess(f"{why}: `as_of` is {day}, soon after {newest.basis} came out.")
        return day
    if builds.history.has_failed:
        notes.miss("A date for `as_of`: none is given, and the package index did not answer.")
    elif failing.packages and (builds.history.is_online or GAP in failing.packages.values()):
        notes.miss("A date for `as_of`: the report has none, and no release to take one from.")
    elif failing.packages:
        notes.guess("No date is given: without --dry-run, `as_of` is set soon after the release.")
    return None


def _release_days(findings: Findings, failing: Setup, builds: Builds) -> Iterator[Dating]:
    working = [(family(x.subject), x.version) for x in findings.stacks.working.values()]
    for name, version in (*failing.packages.items(), *working):
        if name not in PLATFORM and is_version(version):
            distribution = builds.name(failing, name, version)
            if day := builds.history.first_day(distribution, version):
                yield Dating(day, f"{distribution} {version}")


def _labels(failing: Setup, working: Setup | None) -> tuple[str, str]:
    """The two versions of the package that tells them apart, where there is one."""
    other = working.packages if working else {}
    for name, version in failing.packages.items():
        theirs = other.get(name, GAP)
        if is_version(version) and version != theirs and (is_version(theirs) or not working):
            return version, theirs
    return "reported", "working" if working and working.expect == "pass" else "previous"


def _keys(setup: Setup, day: str | None, builds: Builds) -> Keys:
    packages: Keys = dict(builds.distributions(setup))
    overrides = {"keras": packages.pop("keras")} if has_keras_3_over_2(setup) else None
    keys: dict[str, str | Keys | None] = {
        "as_of": day,
        "python": setup.python,
        "packages": packages,
        "overrides": overrides,
        "cuda": setup.cuda,
        "cudnn": setup.cudnn,
        "env": {"KERAS_BACKEND": setup.backend} if setup.backend else None,
    }
    return {key: value for key, value in keys.items() if value}
