"""Turning a report's findings into environments, with a note for every guess.

`triage` runs them, and `new` writes them down.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from harness.errors import HostError
from harness.frameworks import KERAS_BACKENDS, catalogue, family
from harness.intake.environments import freed, named, with_package
from harness.intake.packages import (
    CUDA,
    CUDNN,
    PLATFORM,
    PYTHON,
    ReportedStatus,
    VersionSource,
    is_framework,
    numbers,
    series,
    tied_to,
)
from harness.intake.parse import Findings
from harness.lock.index import ReleaseHistory
from harness.model import DEFAULT_PLATFORM, Environment, Requirement
from harness.parsing.values import canonical

AUTO = "auto"
# A report with no date is taken to be this much later than the newest release that it names.
_AFTER_RELEASE = timedelta(days=14)
# A list this short was chosen by the reporter, so every well-known package in it is pinned.
_SHORT_LIST = 6
_MAX_PACKAGES = 40
_CLOSE_DEPENDENCIES = {"h5py", "jaxlib", "keras", "ml-dtypes", "protobuf", "scipy", "tokenizers"}


@dataclass
class Notes:
    """Messages for the user about what was guessed from a report, and what is still missing."""

    guessed: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    def guess(self, sentence: str) -> None:
        if sentence not in self.guessed:
            self.guessed.append(sentence)

    def miss(self, sentence: str) -> None:
        if sentence not in self.missing:
            self.missing.append(sentence)


class ReleaseLookup:
    """Looks up packages' releases, tolerating a package index that is absent or unreachable."""

    def __init__(
        self, releases: Callable[[str], ReleaseHistory] | None = None, *, must_answer: bool = False
    ) -> None:
        self._releases = releases
        self._must_answer = must_answer
        self.has_failed = False

    @property
    def is_online(self) -> bool:
        return self._releases is not None and not self.has_failed

    def of(self, name: str) -> ReleaseHistory:
        """Return a package's releases, or an empty history if the index is unavailable."""
        if self._releases and not self.has_failed:
            try:
                return self._releases(name)
            except HostError:
                if self._must_answer:
                    raise
                self.has_failed = True
        return ReleaseHistory()

    def matching(self, name: str, version: str) -> ReleaseHistory:
        """Return a package's releases that match a version (`2.9.1`) or a series (`2.9`)."""
        if re.fullmatch(r"\d+(?:\.\d+)?", version):
            return self.of(name).matching(f"=={version}.*").without_prereleases()
        release = self.of(name).get(version)
        return ReleaseHistory([release] if release else [])

    def has(self, name: str, version: str) -> bool:
        return bool(self.matching(name, version))

    def lacks(self, name: str, version: str) -> bool:
        """Return whether the package index is reachable and does not have this version."""
        return not self.matching(name, version) and self.is_online


class Proposer:
    """Derives a failing and a working environment from a parsed bug report.

    Packages have generic names such as `tensorflow` until `built` picks a CPU or GPU variant. An
    environment's `placeholders` list the settings and versions that the report leaves unknown.
    """

    def __init__(
        self,
        findings: Findings,
        history: ReleaseLookup,
        today: date,
        as_of: date | None,
        platform: str = DEFAULT_PLATFORM,
    ) -> None:
        self._findings = findings
        self._history = history
        self.notes = Notes()
        self.failing = replace(self._failing(), platform=platform)
        self.as_of = as_of or self._date(today)
        self.failing = replace(self.failing, as_of=self.as_of)
        self.working = self._working()

    def built(self, stack: Environment, *, is_on_cpu: bool) -> Environment:
        """Return the environment with CPU or GPU packages chosen, such as `tensorflow-cpu`."""
        if is_on_cpu:
            stack = replace(stack, cuda=None, cudnn=None)
        packages, placeholders = [], list(stack.placeholders)
        for wanted in stack.packages:
            version = version_of(stack, wanted.name)
            name = self._distribution(stack, wanted.name, is_on_cpu)
            if version and self._history.lacks(name, version):
                self.notes.miss(f"A release of {name}: the package index has no {version}.")
                placeholders.append(name)
            elif wanted.name in stack.placeholders:
                placeholders.append(name)
            packages.append(Requirement(name, "" if name in placeholders else wanted.specifier))
        overrides = [x for x in packages if x.name == "keras" and _needs_keras_override(stack)]
        return replace(
            stack,
            packages=tuple(each for each in packages if each not in overrides),
            overrides=tuple(overrides),
            # TensorFlow would bring the released Keras too, which owns the same files.
            omit=("keras",) if any(each.name == "keras-nightly" for each in packages) else (),
            placeholders=tuple(placeholders),
        )

    def previous_series(self, today: date) -> Environment | None:
        """Return the failing environment with its main package one minor version older."""
        name = next(iter(named(self.failing)), "")
        version, history = version_of(self.failing, name), self._history
        if not version:
            return None
        own = series(version)
        release = history.of(name).before(Version(own)).offered_on(self.as_of or today).newest
        if release is None and history.matching(name, own).first_date:
            self.notes.miss(f"A version that works: {name} has no series before {own}.")
            return None
        previous = str(release.version) if release else f"<{own}"
        self.notes.guess(
            f"No version is said to work: the previous series, {name} {previous}, stands in."
        )
        return self._changed({name: previous})

    # The stack that fails

    def _failing(self) -> Environment:
        findings = self._findings
        stack = self._with_python(self._packages(), findings.version(PYTHON))
        if not stack.python and "python" not in stack.placeholders and stack.packages:
            self.notes.guess(
                "No Python version is given: the newest that the packages have wheels for."
            )
        elif not stack.python and "python" not in stack.placeholders:
            self.notes.miss("Every version: the report names no package, and no Python.")
            stack = replace(stack, placeholders=("python",))
        variables = findings.variables.choices[0]
        if findings.backend and "keras" in named(stack):
            variables = {"KERAS_BACKEND": findings.backend.value, **variables}
        stack = replace(stack, env=variables)
        return self._on_gpu(stack) if findings.gpu else stack

    def _packages(self) -> Environment:
        """Return an environment with the packages that are relevant to the bug report."""
        findings, notes = self._findings, self.notes
        reported = {family(name): claim.version for name, claim in findings.packages.items()}
        reported |= _bounds(findings, ReportedStatus.BAD)
        imported = findings.script.packages if findings.script else []
        wanted = [*findings.stacks.suspects[:1], *_worth_pinning(findings), *imported]
        backend = findings.backend.value if findings.backend else "tensorflow"
        if "keras" in wanted and backend in KERAS_BACKENDS and not {*wanted} & {*KERAS_BACKENDS}:
            wanted.append(backend)
        wanted = list(dict.fromkeys(_with_followers(wanted)))[:_MAX_PACKAGES]
        # The report is about its frameworks, so one of those at least needs a version.
        subjects = [name for name in wanted if is_framework(name)] or wanted
        has_nightly = findings.nightly and family(findings.nightly.value) in subjects
        placeholders = (
            subjects[:1] if not has_nightly and reported.keys().isdisjoint(subjects) else []
        )
        if placeholders:
            notes.miss(f"The version of {placeholders[0]} that fails.")
        free = [name for name in wanted if name not in reported and name not in placeholders]
        if free:
            notes.guess(f"No version is given for {', '.join(free)}: `as_of` decides.")
        unknown = ", ".join(name for name in free if name not in catalogue())
        if unknown:
            notes.guess(f"Check that these imports are PyPI's packages of that name: {unknown}.")
        if left_out := set(reported) - set(wanted):
            notes.guess(f"{len(left_out)} of the listed packages seem unrelated, and are left out.")
        packages = tuple(Requirement(name, _specifier(reported.get(name, ""))) for name in wanted)
        return Environment("reported", packages=packages, placeholders=tuple(placeholders))

    def _with_python(self, stack: Environment, version: str | None) -> Environment:
        """Return the environment with its Python set to the `X.Y` part of `version`."""
        if not version or version == "3":
            return stack
        placeholders = tuple(gap for gap in stack.placeholders if gap != "python")
        if re.match(r"2\.7|3\.(?:[4-9]|\d\d)|2$", version):
            return replace(stack, python=series(version), placeholders=placeholders)
        self.notes.miss(f"A Python that can be installed: the report's is {version}.")
        return replace(stack, python=None, placeholders=(*placeholders, "python"))

    def _on_gpu(self, stack: Environment) -> Environment:
        cuda, cudnn = self._findings.version(CUDA), self._findings.version(CUDNN)
        if "torch" in named(stack) and not {"tensorflow", "jax", "theano"} & set(named(stack)):
            self.notes.guess(
                "torch brings its own CUDA. For a build other than PyPI's, add `indexes`."
            )
            return replace(stack, cuda=AUTO)
        if not cuda:
            self.notes.guess(
                "A GPU was used, but no CUDA version is given: what the framework was built for."
            )
        return replace(stack, cuda=series(cuda) if cuda else AUTO, cudnn=cudnn and series(cudnn))

    def _date(self, today: date) -> date | None:
        """Choose an `as_of` date by which every release that the report names had come out."""
        notes, history, stated = self.notes, self._history, self._findings.date
        released, release = max(self._release_dates(), default=(None, ""))
        if stated and (released is None or stated.value >= released):
            return stated.value
        if released:
            as_of = min(released + _AFTER_RELEASE, today)
            why = (
                f"The report's date, {stated.value}, is too early" if stated else "No date is given"
            )
            notes.guess(f"{why}: `as_of` is {as_of}, soon after {release} came out.")
            return as_of
        if history.has_failed:
            notes.miss("A date for `as_of`: none is given, and the package index did not answer.")
        elif self.failing.packages and (history.is_online or self.failing.placeholders):
            notes.miss("A date for `as_of`: the report has none, and no release to take one from.")
        elif self.failing.packages:
            notes.guess(
                "No date is given: without --dry-run, `as_of` is set soon after the release."
            )
        return None

    def _release_dates(self) -> Iterator[tuple[date, str]]:
        versions = [(name, version_of(self.failing, name)) for name in named(self.failing)]
        versions += [(family(x.subject), x.version) for x in self._findings.stacks.working.values()]
        for package, version in versions:
            if version and package not in PLATFORM:
                stack = with_package(self.failing, package, _specifier(version))
                name = self._distribution(stack, package, is_on_cpu=False)
                if released := self._history.matching(name, version).first_date:
                    yield released, f"{name} {version}"

    # The stack that works

    def _working(self) -> Environment | None:
        said = {family(name): x.version for name, x in self._findings.stacks.working.items()}
        said |= _bounds(self._findings, ReportedStatus.GOOD)
        stack = self._changed({name: each for name, each in said.items() if name not in PLATFORM})
        if stack.cuda and CUDA in said:
            stack = replace(stack, cuda=series(said[CUDA]), cudnn=None)
        if stack.cuda and CUDNN in said:
            stack = replace(stack, cudnn=series(said[CUDNN]))
        stack = self._with_python(stack, said.get(PYTHON))
        return None if stack == self.failing else stack

    def _changed(self, changes: Mapping[str, str]) -> Environment:
        """Return a copy of the failing environment, changed to use the versions in `changes`."""
        tied = tied_to(changes)
        if re.match(r"<3$|<?2\.(?:[6-9]|\d\d)", changes.get("keras", "")):
            tied.add("tensorflow")  # Each Keras 2 from 2.6 on belongs to one TensorFlow.
        stack = freed(self.failing, tied)
        for name, version in changes.items():
            stack = with_package(stack, name, _specifier(version))
            is_release = version_of(stack, name) and stack.python
            if is_release and self._history.matching(name, version).lacks_wheel_for(
                str(stack.python)
            ):
                self.notes.guess(
                    f"{name} {version} has no wheel for Python {stack.python}, so it gets another."
                )
                stack = replace(stack, python=None)
        affected = {*changes, *tied} & {*named(stack)}
        backends = [name for name in KERAS_BACKENDS if name in affected]
        if backends:
            stack = replace(stack, cuda=AUTO if stack.cuda else None, cudnn=None)
            if "keras" in named(stack) and backends[-1] not in named(self.failing):
                stack = replace(stack, env={**stack.env, "KERAS_BACKEND": backends[-1]})
        return replace(
            stack, placeholders=tuple(gap for gap in stack.placeholders if gap not in affected)
        )

    # Which build of a family to install

    def _distribution(self, stack: Environment, package: str, is_on_cpu: bool) -> str:
        nightly, specifier = self._findings.nightly, named(stack)[package].specifier
        if nightly and family(nightly.value) == package and (not specifier or "dev" in specifier):
            return nightly.value
        if package == "onnxruntime" and stack.cuda:
            return "onnxruntime-gpu"
        return self._tensorflow(stack, is_on_cpu) if package == "tensorflow" else package

    def _tensorflow(self, stack: Environment, is_on_cpu: bool) -> str:
        specifier, version = named(stack)["tensorflow"].specifier, version_of(stack, "tensorflow")
        if "dev" in specifier:
            return "tf-nightly"
        if specifier and (numbers(specifier.lstrip("<=>")) < (2, 1) or specifier == "<2.1"):
            # Before 2.1 the plain name was the CPU's build.
            return "tensorflow-gpu" if stack.cuda else "tensorflow"
        if stack.platform != DEFAULT_PLATFORM:  # Its other builds are for x86 only.
            return "tensorflow"
        if stack.cuda:
            # From 2.12 on, `tensorflow-gpu` refuses to install.
            exists = bool(version) and numbers(version) < (2, 12)
            is_reported = "tensorflow-gpu" in self._findings.packages
            return "tensorflow-gpu" if is_reported and exists else "tensorflow"
        # A companion would pull in the full wheel too, which owns the same files.
        is_alone = not any(x.startswith(("tensorflow-", "tf-", "keras-")) for x in named(stack))
        is_wanted = is_on_cpu or "tensorflow-cpu" in self._findings.packages
        exists = not version or not self._history.lacks("tensorflow-cpu", version)
        # It has no 2.0, which a search from such a release would soon need.
        said = [
            x.version for x in self._findings.stacks.claims if family(x.subject) == "tensorflow"
        ]
        is_recent = all(numbers(each) >= (2, 2) for each in said)
        return "tensorflow-cpu" if is_wanted and is_alone and exists and is_recent else "tensorflow"


def version_of(stack: Environment, name: str) -> str:
    """Return the version of `name` pinned with `==`, such as `2.9.1` or `2.9`, or else ""."""
    specifier = named(stack).get(name, Requirement(name)).specifier
    return specifier[2:].removesuffix(".*") if specifier.startswith("==") else ""


def _specifier(version: str) -> str:
    """Convert a version to a pip specifier: `2.9.1` to `==2.9.1`, and `2.9` to `==2.9.*`."""
    if version[:1].isdigit():
        version = f"=={version}.*" if re.fullmatch(r"\d+(?:\.\d+)?", version) else f"=={version}"
    return canonical(SpecifierSet(version))


def _with_followers(names: Sequence[str]) -> Iterator[str]:
    """Yield the names, with jaxlib after jax, whose old releases do not declare it."""
    followers = {each.follows: name for name, each in catalogue().items() if each.follows}
    leaders = {follower: leader for leader, follower in followers.items()}
    for name in names:
        leader = leaders.get(name, name)
        yield leader
        if leader in followers:
            yield followers[leader]


def _needs_keras_override(stack: Environment) -> bool:
    """Return whether the environment combines Keras 3 with a TensorFlow that may need Keras 2."""
    keras, tensorflow = version_of(stack, "keras"), version_of(stack, "tensorflow")
    if "tensorflow" not in named(stack) or not keras or numbers(keras) < (3,):
        return False
    return not tensorflow or (2, 6) <= numbers(tensorflow) < (2, 16)


def _bounds(findings: Findings, status: ReportedStatus) -> dict[str, str]:
    return {family(x.subject): x.specifier for x in findings.stacks.bounds if x.status is status}


def _worth_pinning(findings: Findings) -> list[str]:
    """Return the reported packages whose versions are likely to matter to the bug."""
    stacks = findings.stacks
    claims = {family(name): claim for name, claim in findings.packages.items()}
    wanted = {*stacks.suspects[:1], *stacks.discussed, *map(family, stacks.working), "numpy"}
    if findings.backend:
        wanted.add(findings.backend.value)
    backends = [
        x for x in claims if x in KERAS_BACKENDS and claims[x].source is VersionSource.FIELD
    ]
    if not wanted & set(backends):
        wanted.update(backends[:1])
    wanted |= tied_to(wanted & set(claims)) & _CLOSE_DEPENDENCIES
    if len(claims) <= _SHORT_LIST:
        wanted |= set(catalogue()) - (set(KERAS_BACKENDS) if backends else set())
    return [name for name in claims if name in wanted]
