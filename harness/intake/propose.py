"""Turning what a report says into environments and a scenario."""

import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from packaging.version import Version

from harness.errors import HostError
from harness.intake.packages import (
    CUDA,
    CUDNN,
    PLATFORM,
    PYTHON,
    VersionSource,
    catalogue,
    covers,
    family,
    is_framework,
    moved_by,
    numbers,
    series,
)
from harness.intake.parse import KERAS_BACKENDS, Findings
from harness.intake.versions import Dating
from harness.lock.index import Release
from harness.matrix.model import GAP, Expectation
from harness.text import printable

# What the package index knows of the reported releases, where it can be asked.


Releases = Callable[[str], Sequence[Release]]


class ReleaseLookup:
    """Without `releases`, or once the index has failed, every answer is "not known"."""

    def __init__(self, releases: Releases | None = None) -> None:
        self._releases = releases
        self.has_failed = False

    @property
    def is_online(self) -> bool:
        return self._releases is not None and not self.has_failed

    def lacks(self, name: str, version: str) -> bool:
        """Whether the index was asked, and has no such release."""
        return self._of(name) is not None and not self._matching(name, version)

    def first_day(self, name: str, version: str) -> date | None:
        """When a release came out, or a series began."""
        times = [release.uploaded for release in self._matching(name, version) if release.uploaded]
        return min(times).date() if times else None

    def series_before(self, name: str, version: str, day: date) -> str | None:
        """The last release, on `day`, of the series before that of `version`."""
        start = Version(".".join(map(str, numbers(version)[:2])))
        earlier = [x for x in self._of(name) or () if x.version < start and x.is_offered_on(day)]
        return str(earlier[-1].version) if earlier else None

    def rules_out(self, name: str, version: str, python: str) -> bool:
        """Whether its wheels are all for other Pythons."""
        files = [file.filename for x in self._matching(name, version) for file in x.files]
        wheels = [file for file in files if file.endswith(".whl")]
        fitting = re.compile(rf"-cp{python.replace('.', '')}\d*-|-abi3-|-py[\d.py]+-none-")
        return bool(wheels) and not any(map(fitting.search, wheels))

    def _matching(self, name: str, version: str) -> list[Release]:
        releases = self._of(name) or ()
        if not re.fullmatch(r"\d+(?:\.\d+)?", version):
            return [release for release in releases if release.version == Version(version)]
        final = [release for release in releases if not release.version.is_prerelease]
        return [release for release in final if covers(version, release.version.base_version)]

    def _of(self, name: str) -> Sequence[Release] | None:
        if self._releases is None or self.has_failed:
            return None
        try:
            return self._releases(name)
        except HostError:
            self.has_failed = True
            return None


# What had to be guessed, and what only a person can supply.


@dataclass
class Notes:
    guessed: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    def guess(self, sentence: str) -> None:
        if sentence not in self.guessed:
            self.guessed.append(sentence)

    def miss(self, sentence: str) -> None:
        if sentence not in self.missing:
            self.missing.append(sentence)


# Which packages the failing environment names. The date settles the rest.


ANY = "*"
_SHORT_LIST = 6
_MAX_PACKAGES = 40
_UNDERPINNINGS = {"h5py", "jaxlib", "keras", "ml-dtypes", "protobuf", "scipy", "tokenizers"}


def select_packages(findings: Findings, notes: Notes) -> dict[str, str]:
    """By family, the chief suspect first."""
    reported = {family(name): claim.version for name, claim in findings.packages.items()}
    imported = findings.script.packages if findings.script else []
    kept = _worth_pinning(findings)
    wanted = [*findings.stacks.suspects[:1], *kept, *imported]
    if "keras" in wanted and not set(wanted) & set(KERAS_BACKENDS):
        backend = findings.backend.value if findings.backend else "tensorflow"
        wanted += [backend] if backend in KERAS_BACKENDS else []
    packages = {
        name: reported.get(name, ANY) for name in list(dict.fromkeys(wanted))[:_MAX_PACKAGES]
    }
    if unknown := _unversioned_subject(packages):
        packages[unknown] = GAP
        notes.miss(f"The version of {unknown} that fails.")
    if free := [name for name, version in packages.items() if version == ANY]:
        notes.guess(f"No version is given for {', '.join(free)}: `as_of` decides.")
    if strange := [name for name in free if name not in catalogue()]:
        notes.guess(
            f"Check that these imports are PyPI's packages of that name: {', '.join(strange)}."
        )
    if left := len(set(reported) - set(packages)):
        notes.guess(f"{left} of the listed packages seem unrelated, and are left out.")
    return packages


def _worth_pinning(findings: Findings) -> list[str]:
    stacks = findings.stacks
    claims = {family(name): claim for name, claim in findings.packages.items()}
    wanted = {*stacks.suspects[:1], *stacks.discussed, *map(family, stacks.working), "numpy"}
    if findings.backend:
        wanted.add(findings.backend.value)
    engines = [
        x for x in claims if x in KERAS_BACKENDS and claims[x].evidence is VersionSource.FIELD
    ]
    if not wanted & set(engines):
        wanted.update(engines[:1])
    wanted |= moved_by(wanted & set(claims)) & _UNDERPINNINGS
    if len(claims) <= _SHORT_LIST:
        wanted |= set(catalogue()) - (set(KERAS_BACKENDS) if engines else set())
    return [name for name in claims if name in wanted]


def _unversioned_subject(packages: dict[str, str]) -> str | None:
    """The package that the report is about, if its version is anyone's guess."""
    candidates = list(filter(is_framework, packages)) or list(packages)
    return candidates[0] if candidates and all(packages[x] == ANY for x in candidates) else None


# The environments that a report asks for: what fails, what works, and their twins on a CPU.


AUTO = "auto"


@dataclass(frozen=True)
class Setup:
    purpose: str
    expect: Expectation
    packages: Mapping[str, str]
    """By family; `builds.distributions` says what to install."""
    python: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    backend: str | None = None
    is_twin: bool = False


def is_version(text: str) -> bool:
    return text[0].isdigit()


def failing_setup(findings: Findings, notes: Notes) -> Setup:
    packages = select_packages(findings, notes)
    python = _python(findings.version(PYTHON), notes)
    if not packages and not python:
        python = GAP
        notes.miss("Every version: the report names no package, and no Python.")
    elif not python:
        notes.guess("No Python version is given: the newest that the packages have wheels for.")
    backend = findings.backend.value if findings.backend and "keras" in packages else None
    setup = Setup("What the report says fails.", "fail", packages, python, backend=backend)
    return _on_gpu(setup, findings, notes) if findings.gpu else setup


def working_setup(
    failing: Setup, findings: Findings, history: ReleaseLookup, day: date, notes: Notes
) -> Setup | None:
    said = {family(name): claim.version for name, claim in findings.stacks.working.items()}
    if not said:
        return _stand_in(failing, history, day, notes)
    changes = {name: version for name, version in said.items() if name not in PLATFORM}
    setup = _changed(failing, changes, history, notes)
    if failing.cuda:
        cuda, cudnn = (series(said[x]) if x in said else None for x in (CUDA, CUDNN))
        setup = replace(
            setup, cuda=cuda or setup.cuda, cudnn=cudnn or (None if cuda else setup.cudnn)
        )
    setup = replace(setup, python=_python(said.get(PYTHON), notes) or setup.python)
    if setup == failing:
        return _stand_in(failing, history, day, notes)
    return replace(setup, purpose="What the report says works.", expect="pass")


def cpu_twin(setup: Setup) -> Setup:
    purpose = "The same without CUDA, for a machine with no GPU."
    return replace(setup, purpose=purpose, expect="any", cuda=None, cudnn=None, is_twin=True)


def _python(version: str | None, notes: Notes) -> str | None:
    """The series: conda-forge skipped some patch releases."""
    if version and not re.match(r"2\.7|3\.(?:[4-9]|\d\d)|[23]$", version):
        notes.miss(f"A Python that can be installed: the report's is {version}.")
        return GAP
    return None if version == "3" else version and series(version)


def _on_gpu(setup: Setup, findings: Findings, notes: Notes) -> Setup:
    cuda, cudnn = findings.version(CUDA), findings.version(CUDNN)
    if "torch" in setup.packages and not {"tensorflow", "jax", "theano"} & set(setup.packages):
        notes.guess("torch brings its own CUDA. For a build other than PyPI's, add `indexes`.")
        return replace(setup, cuda=AUTO)
    if not cuda:
        notes.guess(
            "A GPU was used, but no CUDA version is given: what the framework was built for."
        )
    return replace(setup, cuda=series(cuda) if cuda else AUTO, cudnn=cudnn and series(cudnn))


def _stand_in(failing: Setup, history: ReleaseLookup, day: date, notes: Notes) -> Setup | None:
    name, version = next(iter(failing.packages.items()), ("", ANY))
    if not is_version(version):
        return None
    previous = history.series_before(name, version, day)
    if previous is None and history.first_day(name, series(version)):
        notes.miss(f"A version that works: {name} has no series before {series(version)}.")
        return None
    previous = previous or f"<{series(version)}"
    notes.guess(f"No version is said to work: the previous series, {name} {previous}, stands in.")
    setup = _changed(failing, {name: previous}, history, notes)
    return replace(setup, purpose="The previous series. Nobody says that it works.", expect="any")


def _changed(
    failing: Setup, changes: Mapping[str, str], history: ReleaseLookup, notes: Notes
) -> Setup:
    """`failing` with other versions, and whatever cannot stay as it is beside them set free."""
    tied = moved_by(changes)
    if re.match(r"<3$|<?2\.(?:[6-9]|\d\d)", changes.get("keras", "")):
        tied.add("tensorflow")  # Each of these Keras releases belongs to one TensorFlow.
    packages = {name: ANY if name in tied else old for name, old in failing.packages.items()}
    setup = replace(failing, packages={**packages, **changes})
    if engines := [
        name for name in KERAS_BACKENDS if name in {*changes, *tied} & {*setup.packages}
    ]:
        setup = replace(setup, cuda=setup.cuda and AUTO, cudnn=None)
        if "keras" in setup.packages and engines[-1] not in failing.packages:
            setup = replace(setup, backend=engines[-1])
    for name, version in changes.items():
        python = setup.python or GAP
        if is_version(python) and is_version(version) and history.rules_out(name, version, python):
            notes.guess(f"{name} {version} has no wheel for Python {python}, so it gets another.")
            setup = replace(setup, python=None)
    return setup


def has_keras_3_over_2(setup: Setup) -> bool:
    """TensorFlow before 2.16 asks for Keras 2, and people upgrade Keras over it all the same."""
    keras, tensorflow = setup.packages.get("keras", ANY), setup.packages.get("tensorflow")
    if not tensorflow or not is_version(keras) or numbers(keras) < (3,):
        return False
    return not is_version(tensorflow) or (2, 6) <= numbers(tensorflow) < (2, 16)


# From a family and a version to the distribution that an image can install.


@dataclass(frozen=True)
class Builds:
    findings: Findings
    history: ReleaseLookup
    notes: Notes

    def distributions(self, setup: Setup) -> dict[str, str]:
        return dict(self._checked(setup, name, version) for name, version in setup.packages.items())

    def name(self, setup: Setup, family: str, version: str) -> str:
        if family == "onnxruntime" and setup.cuda:
            return "onnxruntime-gpu"
        return self._tensorflow(setup, version) if family == "tensorflow" else family

    def _checked(self, setup: Setup, family: str, version: str) -> tuple[str, str]:
        name = self.name(setup, family, version)
        if not is_version(version):
            return name, version
        if self.history.lacks(name, version):
            self.notes.miss(f"A release of {name}: the package index has no {version}.")
            return name, GAP
        return name, str(Version(version))

    def _tensorflow(self, setup: Setup, version: str) -> str:
        if "dev" in version:
            return "tf-nightly"
        is_known = is_version(version.lstrip("<"))
        if is_known and (numbers(version.lstrip("<")) < (2, 1) or version == "<2.1"):
            # Before 2.1 the plain name was the CPU's build.
            return "tensorflow-gpu" if setup.cuda else "tensorflow"
        if setup.cuda:
            is_as_reported = "tensorflow-gpu" in self.findings.packages and is_version(version)
            return (
                "tensorflow-gpu" if is_as_reported and numbers(version) < (2, 12) else "tensorflow"
            )
        # A companion would pull in the full wheel too, which owns the same files.
        is_alone = not any(x.startswith(("tensorflow-", "tf-", "keras-")) for x in setup.packages)
        is_wanted = setup.is_twin or "tensorflow-cpu" in self.findings.packages
        is_there = not is_version(version) or not self.history.lacks("tensorflow-cpu", version)
        return "tensorflow-cpu" if is_wanted and is_alone and is_there else "tensorflow"


# The text of the scenario's script: the report's code under a header that names its gaps.


_CHECKS_ITSELF = re.compile(r"\bassert|\braise\b|\bexit\(")
_DOWNLOADS = re.compile(
    r"from_pretrained|load_data(?:set)?\b|get_file|hub\.load|tfds\.load|(?:download|pretrained)=True"
    r"|applications\.(?!.*weights=None)\w+|urlopen|requests\.get"
)
_READS_A_FILE = re.compile(
    r"(?:load\w{0,20}|read\w{0,20}|Session)\(r?[\"']([^\"'\n]{1,80}\.\w{2,8})[\"']"
)


def scenario_source(findings: Findings, notes: Notes) -> str:
    script = findings.script
    if script is None:
        notes.miss("The script: the report holds no code.")
        header = _comment(f"From {findings.origin}.") + _gap("the report holds no code")
        return f'{header}raise SystemExit("This scenario has no code yet.")\n'
    for gap in script.gaps:
        notes.miss(f"A script that runs: {gap}.")
    if script.added_imports:
        notes.guess(f"The script lacked its imports. Added: {'; '.join(script.added_imports)}.")
    if script.left_out:
        lines = ", ".join(map(str, script.left_out))
        notes.guess(f"The code that begins at line {lines} seems no part of the script.")
    if script.is_from_a_reply:
        notes.guess("The first post holds no code, so the script is from a reply.")
    if not findings.symptom and not _CHECKS_ITSELF.search(script.code):
        notes.miss(
            "A symptom: as it stands, any crash is a `fail` and anything else a `pass`. "
            "If the bug is not a crash, add an `assert`, a `symptom` or `metrics`."
        )
    if download := _DOWNLOADS.search(script.code):
        notes.miss(
            f"Perhaps `network: true`: `{download[0]}` may download, and the network is off."
        )
    if (file := _READS_A_FILE.search(script.code)) and script.code.count(file[1]) == 1:
        notes.miss(f"Perhaps `files`: the script reads {file[1]}, which a report does not bring.")
    first, last = script.span
    encoding = "" if f"{script.code}{findings.origin}".isascii() else "# -*- coding: utf-8 -*-\n"
    header = _comment(f"From lines {first} to {last} of {findings.origin}.")
    return encoding + header + "".join(map(_gap, script.gaps)) + "\n" + script.code


def _gap(reason: str) -> str:
    return _comment(f"{GAP}: {reason}. Mend that, then delete this comment.")


def _comment(text: str) -> str:
    # Python would take `coding:` in a file's name for the script's encoding.
    text = re.sub(r"(?<=coding)(?=[:=])", " ", printable(text))
    lines = textwrap.wrap(text, 98, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines)


# From findings to what `new` writes: environments, a scenario, and a note for every guess.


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


def propose(
    findings: Findings, history: ReleaseLookup, today: date, as_of: date | None
) -> Proposal:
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
