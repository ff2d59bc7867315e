"""The repairs: each looks at an attempt that did not show the bug, and proposes what else to try.

A repair proposes nothing for a failure that it cannot cure. What it proposes is repaired in turn,
so repairs combine. For a new kind of report, add a function, a row in `REPAIRS` and a corpus case.
"""

import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import filterfalse

from harness.frameworks import catalogue, family
from harness.intake.environments import freed, named, with_package
from harness.intake.inputs import hands_over_a_file
from harness.intake.packages import (
    ReportedStatus,
    covers,
    distribution_of,
    is_package_name,
    numbers,
)
from harness.intake.parse import Findings
from harness.intake.rules import with_models_in_folders, with_random_weights, with_saver
from harness.intake.script import is_reporters_own
from harness.lock.index import Release
from harness.lock.model import needs_pip
from harness.run.failure import Failure
from harness.search.oracle import PATIENCE
from harness.triage.bugs import ended_cleanly, lacks_a_download
from harness.triage.hypothesis import Attempt, Hypothesis
from harness.triage.lost import leader_of, lost_in
from harness.triage.releases import Releases
from harness.triage.scripts import printed
from harness.triage.stacks import asked_version, in_main_build, label_of, version_in

UNDEFINED_NAME = re.compile(r"name '(\w+)'(?: is not defined|: [Cc]annot determine Numba type)")
MISSING_MODULE = re.compile(r"No module named '?([A-Za-z]\w*)'?$", re.MULTILINE)
NO_WEIGHTS = re.compile(r"Could not load model|Can't load weights|a file named \w+_model\.")
INCOMPLETE_SCRIPT = {
    *("FileNotFoundError", "IOError", "IndentationError", "ModuleNotFoundError", "NameError"),
    *("SyntaxError", "TabError", "URLError"),
}
"""These say that the script is not whole, unless the report shows them too."""

_NAME = r"""['"`]?([A-Za-z][\w-]*)['"`]?"""
_ASKS_FOR_A_PACKAGE = re.compile(
    rf"(?:dependency|requires|needs?|[Ii]nstall(?: -U| --upgrade)?)(?: the)? {_NAME}"
    rf"|{_NAME}(?: package| library| module)? (?:is|must be|was) (?:required|needed|missing"
    r"|(?:not )?installed|not (?:found|available))"
)
# How a compiled module says that it lacks NumPy.
_FAILED_IMPORT = re.compile(r"^(\w+)[\w.]* failed to import")
_CONFLICT = re.compile(r"incompatible with \S+ version|requires version [<>=]")
_MESH_TOO_LARGE = re.compile(r"Number of devices .{1,40} of mesh_shape \(([\d, ]{1,20})\)")
_MOST_DEVICES = 64
_NOT_PACKAGES = {"a", "an", "and", "it", "that", "the", "this", "to", "which", "with", "pip"}
# A reporter may run a development build of a neighbour, whose release comes this soon.
_NEIGHBOURS_LAG = timedelta(days=120)
# The index gives no date for a yank, so an older release was probably gone by the report's date.
_YANK_LAG = timedelta(days=90)
_DAYS_LATER = (45, 180)
_SERIES_BEHIND = (2, 8)
_PYTHONS_BEHIND = 2
_MOST_SECONDS_OF_RERUNS = 120


@dataclass(frozen=True)
class Knowledge:
    """The parsed bug report and release history, used to adjust a failed reproduction."""

    findings: Findings
    releases: Releases
    is_dated: bool
    """Whether the report or the user gives the date."""


Repair = Callable[[Knowledge, Attempt], Iterable[Hypothesis]]


# The script stopped for want of something


def add_import(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """After a `NameError`, retry with the name imported from the report's main package."""
    hypothesis = attempt.hypothesis
    # A compiler such as Numba's wraps the NameError in an error of its own.
    undefined = UNDEFINED_NAME.search(failure_of(attempt).message)
    if undefined and hypothesis.subject != "python":
        package = family(hypothesis.subject)
        modules = catalogue()[package].modules if package in catalogue() else ()
        module, name = modules[0] if modules else package.replace("-", "_"), undefined[1]
        statement = f"import {module}" if name == module else f"from {module} import {name}"
        if statement not in hypothesis.check.code:
            yield replace(hypothesis, check=hypothesis.check.with_import(statement))


def add_missing_package(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """If the attempt's error says that a package is missing, retry with that package installed."""
    failure = failure_of(attempt)
    names = MISSING_MODULE.findall(failure.message) + _FAILED_IMPORT.findall(failure.message)
    if "Import" in failure.type or "Module" in failure.type or "install" in failure.message:
        asked = _packages_asked_for(failure.message)
        # Given a choice of frameworks, most reporters have torch.
        names += sorted(asked, key=lambda name: distribution_of(name) != "torch")
    return _with_one_of(names, known, attempt)


def more_cpu_devices(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """If a JAX mesh needs more devices than there are, retry with the CPU split into as many."""
    hypothesis, environment = attempt.hypothesis, attempt.hypothesis.environment
    mesh = _MESH_TOO_LARGE.search(failure_of(attempt).message)
    count = math.prod(map(int, re.findall(r"\d+", mesh[1]))) if mesh else 0
    if 1 < count <= _MOST_DEVICES and "XLA_FLAGS" not in environment.env:
        flag = f"--xla_force_host_platform_device_count={count}"
        split = replace(environment, env={**environment.env, "XLA_FLAGS": flag})
        yield replace(hypothesis.changed(split, f"Gave JAX {count} CPU devices."), stands_for=None)


def random_weights(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """If a download fails, retry with stock networks such as ResNet left untrained."""
    hypothesis = attempt.hypothesis
    check = with_random_weights(hypothesis.check)
    if lacks_a_download(attempt.run) and check != hypothesis.check:
        yield replace(hypothesis, check=check, stands_for=None)


def models_in_folders(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """If transformers is too old to ask the Hub, retry with each model loaded from a folder."""
    hypothesis = attempt.hypothesis
    version = version_in(attempt.locked, "transformers") if attempt.locked else ""
    if version and numbers(version) < (4,) and not ended_cleanly(attempt.run):
        check = with_models_in_folders(hypothesis.check)
        if check != hypothesis.check:
            yield replace(hypothesis, check=check, stands_for=None)


def saved_by_older_release(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """If the script loads what another one saves, save that with the report's older release."""
    hypothesis, locked, script = attempt.hypothesis, attempt.locked, known.findings.script
    if not locked or not script or hypothesis.check.saver or ended_cleanly(attempt.run):
        return
    name, check = hypothesis.subject, hypothesis.check
    claims = known.findings.stacks.claims
    said = [each.version for each in claims if family(each.subject) == family(name)]
    older = known.releases.older(name, version_in(locked, name) or "0")
    release = next((x for x in older if any(covers(each, str(x.version)) for each in said)), None)
    savers = [x for x in (script, *script.alternatives) if hands_over_a_file(x.code, check.code)]
    if release and savers:
        stack = next(known.releases.with_dependencies_of_date(locked, name, release))
        code = min((each.code for each in savers), key=len)
        yield replace(hypothesis, check=with_saver(check, code, stack.environment, stack.label))


def _packages_asked_for(text: str) -> list[str]:
    words = (before or after for before, after in _ASKS_FOR_A_PACKAGE.findall(text))
    return [word for word in words if word.lower() not in _NOT_PACKAGES]


def _with_one_of(
    modules: Iterable[str], known: Knowledge, attempt: Attempt
) -> Iterator[Hypothesis]:
    """Find the first of `modules` that is not installed, and yield a retry that installs it."""
    hypothesis = attempt.hypothesis
    for module in modules:
        is_beside = known.findings.script and module in known.findings.script.modules
        if is_beside or is_reporters_own(module) or module in sys.stdlib_module_names:
            continue
        name = distribution_of(module)
        is_there = attempt.locked and name in attempt.locked.lock.versions
        is_there = is_there or name in lost_in(hypothesis.environment)
        if not is_there and is_package_name(name) and known.releases.of(name):
            sentence = f"Installed {name}, which the script turned out to need."
            yield hypothesis.changed(with_package(hypothesis.environment, name), sentence)
            return


# The environment did not resolve


def package_not_out_yet(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """If a package did not exist on the report's date, retry with its old name or first release."""
    hypothesis = attempt.hypothesis
    environment, day = hypothesis.environment, hypothesis.environment.as_of
    if attempt.locked or not isinstance(day, date):
        return
    for name, wanted in named(environment).items():
        history = known.releases.offered(name)
        # An old jax cannot use the first jaxlib that the index still has.
        if wanted.specifier or not history or history.released_by(day) or leader_of(name):
            continue
        if family(name) != name and known.releases.offered(family(name)).released_by(day):
            elder = in_main_build(environment, name)
            yield hypothesis.changed(elder, f"{name} was not out yet, so {family(name)} stands in.")
        else:
            yield hypothesis.taking(name, history[0].version, "it was not out yet")
            # The first release may only reserve the name, or need others that were not out.
            later = replace(environment, as_of=known.releases.soon_after(history[0]))
            sentence = f"Took the date {later.as_of}, since {name} was not out yet."
            yield replace(hypothesis.changed(later, sentence), cost=hypothesis.cost + 1)
        return


def date_of_release(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """If a pinned release is later than the date, retry with the dependencies of its own day."""
    hypothesis = attempt.hypothesis
    environment = hypothesis.environment
    if attempt.locked or not isinstance(environment.as_of, date):
        return
    for name, wanted in named(environment).items():
        release = known.releases.of(name).get(wanted.exact) if wanted.exact else None
        if release and release.is_later_than(environment.as_of):
            later = replace(environment, as_of=release.upload_date)
            sentence = f"Took the date {later.as_of}, when {name} {release.version} came out."
            yield hypothesis.changed(later, sentence)


def lost_dependency(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """If a dependency such as jaxlib has lost its old releases, name it, to get another build."""
    hypothesis = attempt.hypothesis
    environment = hypothesis.environment
    for name in filter(leader_of, catalogue()):
        is_named = name in named(environment) or name in lost_in(environment)
        if not attempt.locked and name in attempt.run.reason and not is_named:
            for each in {leader_of(name) or name} - named(environment).keys():
                environment = with_package(environment, each)
            yield replace(hypothesis, environment=with_package(environment, name))


def free_other_pins(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """If the versions conflict, retry with only the main package pinned, then on any Python."""
    hypothesis = attempt.hypothesis
    is_conflict = not attempt.run.observation or is_a_clash(attempt)
    if not is_conflict or "free_other_pins" in hypothesis.repaired_by:
        return
    # With other versions than the reporter's, a clean run does not clear the report.
    hypothesis = replace(hypothesis, stands_for=None)
    subject, kept = hypothesis.subject, {hypothesis.subject, *hypothesis.needed}
    loose = freed(hypothesis.environment, named(hypothesis.environment).keys() - kept)
    sentence = "The reported versions do not work together, so the others' are the date's."
    yield hypothesis.changed(loose, sentence)
    version = named(loose)[subject].exact if subject in named(loose) else None
    release = known.releases.of(subject).get(version) if version else None
    for extra, environment in enumerate(known.releases.on_any_python(loose, subject, release), 1):
        other = hypothesis.changed(environment, sentence)
        if environment.conda:
            other = other.changed(
                environment, f"{subject} {version} has no wheel, and is conda-forge's."
            )
        yield replace(other, cost=hypothesis.cost + extra)


# The script ran, and did not show the bug


def other_named_version(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """Retry with each other version that the report names, in case the report was misread."""
    hypothesis, locked = attempt.hypothesis, attempt.locked
    if not locked or not _may_depend_on_versions(attempt):
        return
    names = {family(name): name for name in named(hypothesis.environment)}
    for claim in known.findings.stacks.claims:
        name = names.get(family(claim.subject))
        release = known.releases.of(name).get(claim.version) if name else None
        if not name or not release or str(release.version) == version_in(locked, name):
            continue
        other = hypothesis.taking(name, release.version, "the report names it too")
        if claim.status is ReportedStatus.BAD:
            yield replace(other, stands_for=label_of(name, str(release.version)))
        elif claim.status is ReportedStatus.USED:
            yield other


def older_python(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """If the report names no Python, retry on an older one, since few people have the newest."""
    hypothesis, locked = attempt.hypothesis, attempt.locked
    if not locked or hypothesis.environment.python or not _may_depend_on_versions(attempt):
        return
    major, minor = numbers(locked.lock.python)[:2]
    python = f"{major}.{minor - _PYTHONS_BEHIND}"
    if hypothesis.stands_for and not needs_pip(python):
        older = replace(hypothesis.environment, python=python)
        other = hypothesis.changed(older, f"Took Python {python}, since the report names none.")
        yield replace(other, stands_for=None)


def optional_package(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """Retry with an optional package installed, if the script's output asks for one."""
    lines = (
        printed(attempt.run, attempt.hypothesis.check) if _may_depend_on_versions(attempt) else []
    )
    warnings = "\n".join(line for line in lines if "install" in line)
    return _with_one_of(_packages_asked_for(warnings), known, attempt)


def yanked_release(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """Retry with each release that was the newest on the report's date, and is yanked now."""
    hypothesis, locked = attempt.hypothesis, attempt.locked
    if not locked or not _may_depend_on_versions(attempt):
        return
    pinned = {name for name, each in named(hypothesis.environment).items() if each.exact}
    day = locked.lock.as_of
    for name in sorted(locked.lock.versions.keys() - pinned):
        release = known.releases.of(name).yanked_in_place_of(locked.lock.versions[name], day)
        if (
            release
            and release.is_later_than(day - _YANK_LAG)
            and release.admits(locked.lock.python)
        ):
            yield hypothesis.taking(
                name, release.version, f"it was out on {day}, and is yanked now"
            )


def run_again(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """Repeat the run several times, in case the bug is flaky."""
    hypothesis, run = attempt.hypothesis, attempt.run
    if hypothesis.stands_for and hypothesis.tries == 1 and ended_cleanly(run):
        affordable = int(_MOST_SECONDS_OF_RERUNS / max(run.seconds, 1))
        yield replace(hypothesis, tries=max(5, min(PATIENCE, affordable)))


def older_release(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """If the report gives no version of its main package, retry with older releases."""
    hypothesis, subject = attempt.hypothesis, attempt.hypothesis.subject
    is_open = subject != "python" and not asked_version(hypothesis.environment, subject)
    if attempt.locked and is_open and _may_depend_on_versions(attempt):
        for release in _last_of_each_series(known, attempt, subject)[:2]:
            yield hypothesis.taking(subject, release.version, "the newer shows no bug")


def older_dependent(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """Retry with older releases of the packages that depend on the report's main package."""
    hypothesis = attempt.hypothesis
    if not attempt.locked or not _may_depend_on_versions(attempt):
        return
    for package in attempt.locked.lock.packages:
        wanted = named(hypothesis.environment).get(package.name)
        if wanted and not wanted.specifier and hypothesis.subject in package.requires:
            older = _last_of_each_series(known, attempt, package.name)
            for release in (older[back - 1] for back in _SERIES_BEHIND if back <= len(older)):
                yield hypothesis.taking(
                    package.name, release.version, "the report names no release"
                )


def later_date(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """If the report has no date, retry with the dependencies resolved as of later dates."""
    hypothesis, today = attempt.hypothesis, known.releases.today
    is_first = "later_date" not in hypothesis.repaired_by
    if known.is_dated or not is_first or not _may_depend_on_versions(attempt):
        return
    if attempt.locked and leaves_versions_to_the_date(attempt):
        guessed = attempt.locked.lock.as_of
        for day in (*(min(guessed + timedelta(days), today) for days in _DAYS_LATER), today):
            later = replace(hypothesis.environment, as_of=day)
            other = hypothesis.changed(later, f"Took the date {day}, since the report has none.")
            yield replace(other, stands_for=None)


def next_release(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """Retry with each package's next release, in case the reporter ran a development build."""
    hypothesis, locked = attempt.hypothesis, attempt.locked
    is_first = "next_release" not in hypothesis.repaired_by
    if not locked or not is_first or not _may_depend_on_versions(attempt):
        return
    for name in filterfalse(leader_of, named(hypothesis.environment)):  # jaxlib moves with jax
        newer = known.releases.newer(name, version_in(locked, name) or "0")
        soon = [x for x in newer if not x.is_later_than(locked.lock.as_of + _NEIGHBOURS_LAG)]
        # A development build is ahead of the next patch release, too.
        for release in [*soon[:1], *[each for each in soon[1:] if not each.version.micro][:1]]:
            yield hypothesis.taking(
                name, release.version, "that of the report's date is not enough"
            )


REPAIRS: list[tuple[int, Repair]] = [
    (0, add_import),
    (0, add_missing_package),
    (0, more_cpu_devices),
    (0, models_in_folders),
    (0, saved_by_older_release),
    (0, package_not_out_yet),
    (0, date_of_release),
    (0, lost_dependency),
    (1, free_other_pins),
    (1, random_weights),
    (2, other_named_version),
    (2, older_python),
    (2, optional_package),
    (2, yanked_release),
    (3, run_again),
    (3, older_release),
    (3, older_dependent),
    (3, later_date),
    (4, next_release),
]
"""Each repair, with what it adds to a hypothesis's cost."""


def repaired(known: Knowledge, attempt: Attempt) -> Iterator[Hypothesis]:
    """Yield adjusted scripts and environments to try after an attempt missed the bug."""
    if attempt.hypothesis.tries > 1:  # Its first run has been repaired already.
        return
    if is_a_wrong_guess(attempt):
        return
    for cost, repair in REPAIRS:
        for proposed in repair(known, attempt):
            used = (*proposed.repaired_by, repair.__name__)
            environment = known.releases.lost.matched(proposed.environment)
            proposed = replace(proposed, environment=environment, repaired_by=used)
            yield replace(proposed, cost=proposed.cost + cost)


def failure_of(attempt: Attempt) -> Failure:
    """Return the failure of the attempt's script, or a blank `Failure` if it did not fail."""
    observation = attempt.run.observation
    return (observation and observation.failure) or Failure(kind="exit")


def lacks_something(known: Knowledge, attempt: Attempt) -> bool:
    """Return whether the script failed for want of a name, file, package, device or weights."""
    cures = (add_missing_package, more_cpu_devices, models_in_folders, saved_by_older_release)
    return _is_incomplete(failure_of(attempt)) or any(any(cure(known, attempt)) for cure in cures)


def _is_incomplete(failure: Failure) -> bool:
    return failure.type in INCOMPLETE_SCRIPT or bool(NO_WEIGHTS.search(failure.message))


def is_a_clash(attempt: Attempt) -> bool:
    """Return whether a package refused the version of another."""
    return bool(_CONFLICT.search(failure_of(attempt).message))


def is_a_wrong_guess(attempt: Attempt) -> bool:
    """Return whether the script failed because an import that triage made up names nothing."""
    failure = failure_of(attempt)
    is_guessed = "add_import" in attempt.hypothesis.repaired_by
    if not is_guessed or failure.type != "ImportError" or not failure.frames:
        return False
    return attempt.hypothesis.check.has_added(failure.frames[-1].source)


def leaves_versions_to_the_date(attempt: Attempt) -> bool:
    """Return whether any installed package was unpinned, so that the date chose its version."""
    if attempt.locked is None:
        return False
    pinned = {name for name, each in named(attempt.locked.environment).items() if each.exact}
    return bool(attempt.locked.lock.versions.keys() - pinned)


def _may_depend_on_versions(attempt: Attempt) -> bool:
    """Return whether the script ran, and its result could change with other versions."""
    observation, failure = attempt.run.observation, failure_of(attempt)
    if observation is None or observation.setup_fault or observation.fault:
        return False
    return not _is_incomplete(failure) and failure.kind != "timeout"


def _last_of_each_series(known: Knowledge, attempt: Attempt, name: str) -> list[Release]:
    """List the newest release of each `X.Y` series below the version that the attempt used."""
    version = version_in(attempt.locked, name) if attempt.locked else ""
    last: dict[tuple[int, ...], Release] = {}
    for release in known.releases.older(name, version or "0"):
        last.setdefault(release.version.release[:2], release)
    return list(last.values())
