"""Resolving an environment's PyPI packages, and explaining why that fails."""

import io
import re
import tarfile
import tomllib
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

import requests
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from harness.errors import Location, LockError, host_error, index_error
from harness.lock.index import PackageIndex, Release, ReleaseHistory
from harness.lock.lockfile import allows, applicable, gave_way
from harness.lock.model import CondaPackage, Distribution, Lock, LockedProject, needs_pip
from harness.lock.pip import ask_pip
from harness.lock.project import (
    build_system_of,
    dependencies,
    locked_project,
    parse_requirement,
    project_files,
    read_build_system,
    static_metadata,
)
from harness.lock.python import wheel_pythons
from harness.lock.request import (
    ONLY_WHEELS,
    ResolvedPackages,
    ResolveRequest,
    UnbuildableSource,
    Unsatisfiable,
)
from harness.lock.sandbox import BuildSystem, Sandbox
from harness.lock.uv import ask_uv
from harness.matrix.model import LATEST, Environment, Project, Requirement
from harness.text import nearest, without_logins

# The tools that source releases are built with.


# Later releases drop commands and modules that old setup.py files import.
_LEGACY_SETUPTOOLS = Requirement("setuptools", "<70")


def build_tools_question(systems: Iterable[BuildSystem]) -> ResolveRequest:
    """It has no date: the build tools of 2016 cannot speak to today's installers."""
    systems = list(systems)
    declared = [parse_requirement(text) for system in systems for text in system.requires]
    if all(system.requires for system in systems):
        return ResolveRequest(tuple(declared))
    has_own = any(tool.name == "setuptools" and tool.specifier for tool in declared)
    return ResolveRequest(
        (*declared, Requirement("wheel"), *(() if has_own else (_LEGACY_SETUPTOOLS,)))
    )


def fetch_build_system(index: PackageIndex, url: str) -> BuildSystem:
    try:
        reply = index.session.get(url, timeout=120)
        reply.raise_for_status()
    except requests.RequestException as error:
        raise index_error(without_logins(str(error))) from error
    try:
        return build_system_of(tomllib.loads(_pyproject_in(reply.content).decode()))
    except (ValueError, tarfile.TarError, zipfile.BadZipFile):
        return BuildSystem()  # the build will say what is wrong with it


def _pyproject_in(archive: bytes) -> bytes:
    def is_wanted(name: str) -> bool:
        return name.split("/")[1:] == ["pyproject.toml"]

    if archive.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
            return b"".join(map(zipped.read, filter(is_wanted, zipped.namelist())))
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        wanted = (tar.extractfile(e) for e in tar if e.isfile() and is_wanted(e.name))
        return b"".join(file.read(1 << 20) for file in wanted if file)


# Resolving PyPI for one Python, inside that Python's image.


class Resolver:
    def __init__(
        self, sandbox: Sandbox, python: str, index: PackageIndex, environment: Environment
    ) -> None:
        self._sandbox = sandbox
        self.python = python
        self._index = index
        self._environment = environment

    def resolve(self, question: ResolveRequest) -> ResolvedPackages:
        question = self._tied(question)
        if needs_pip(self.python):
            return ask_pip(self._sandbox, question, self._index.default_url)
        try:
            return ask_uv(self._sandbox, question)
        except UnbuildableSource:
            # Most resolutions run no setup.py, so the tools for that come only when one does.
            self._install(self.build_tools([BuildSystem()]))
            return ask_uv(self._sandbox, question)

    def resolve_loosening(
        self, question: ResolveRequest, firm: Iterable[str]
    ) -> tuple[ResolveRequest, ResolvedPackages]:
        """Where there is no answer, let go of the bounds that stand in the way of `firm`."""
        firm = set(firm)
        while True:
            try:
                return question, self.resolve(question)
            except Unsatisfiable as failure:
                bounds = [r for r in (*question.requirements, *question.constraints) if r.where]
                blamed = set(re.findall(r"[\w.-]*\w", str(failure).lower()))
                loose = {r.name: r.exact for r in bounds if r.specifier and r.name in blamed - firm}
                lacks_dates = any(
                    self._index.releases(name, self._environment).has_no_dates
                    for name in failure.missing_dates - question.undated
                )
                if not loose or not blamed & firm or lacks_dates:
                    raise
                kept = {name: version for name, version in loose.items() if version}
                question = replace(
                    question,
                    requirements=_unbound(question.requirements, loose),
                    constraints=_unbound(question.constraints, loose),
                    preferences={**question.preferences, **kept},
                    pinned=question.pinned - loose.keys(),
                )

    def resolve_undated(self, requirements: Sequence[str]) -> tuple[Distribution, ...]:
        return self._resolve_or_refuse(ResolveRequest(tuple(map(parse_requirement, requirements))))

    def build_systems(self, answer: ResolvedPackages) -> list[BuildSystem]:
        return [fetch_build_system(self._index, url) for url in answer.source_urls.values()]

    def build_tools(self, systems: Sequence[BuildSystem]) -> tuple[Distribution, ...]:
        """Before 3.6, they are the setuptools and wheel that come with conda-forge's pip."""
        if not systems or needs_pip(self.python):
            return ()
        return self._resolve_or_refuse(build_tools_question(systems))

    def read_project(self, project: Project) -> tuple[LockedProject, tuple[Requirement, ...]]:
        """Return what the lock records of the project, and its dependencies."""
        source = project_files(project)
        metadata = static_metadata(source)
        if metadata is None:
            system = read_build_system(source)
            self._install(self.build_tools([system]))
            hook = "prepare_metadata_for_build_wheel"
            done = self._sandbox.call_build_backend(source, system, hook)
            if done.exit_code or b"\nName: " not in done.stdout:
                cause = f"{project.path}: the project's build backend failed."
                error = LockError(cause, "Check that `pip wheel` works on it.", details=done.output)
                raise host_error(done.output) or error
            metadata = done.stdout.decode()
        declared = dependencies(metadata, project, self.python, self._environment.platform)
        return locked_project(metadata, source, declared), declared

    def _tied(self, question: ResolveRequest) -> ResolveRequest:
        """Every question gets the indexes, so that build tools and CUDA's wheels keep to them."""
        return replace(question, indexes=self._environment.indexes)

    def _resolve_or_refuse(self, question: ResolveRequest) -> tuple[Distribution, ...]:
        question = self._tied(question)
        try:
            if needs_pip(self.python):  # only NVIDIA's wheels come here, and they hold no Python
                return ask_uv(self._sandbox, question, "/usr/bin/python3").packages
            return ask_uv(self._sandbox, question).packages
        except Unsatisfiable as failure:
            wanted = ", ".join(map(str, question.requirements))
            cause = f"Nothing satisfies {wanted} on Python {self.python}."
            raise LockError(cause, "The log has the reasons.", details=str(failure)) from failure

    def _install(self, tools: Sequence[Distribution]) -> None:
        if tools:
            pins = (tool.pin for tool in tools)
            done = self._sandbox.install_build_tools(pins, self._environment.indexes)
            if done.exit_code:
                cause, remedy = (
                    "The build tools could not be installed.",
                    "The log has the reasons.",
                )
                raise host_error(done.output) or LockError(cause, remedy, details=done.output)


def _unbound(requirements: Iterable[Requirement], names: Iterable[str]) -> tuple[Requirement, ...]:
    names = set(names)
    return tuple(
        replace(r, specifier="") if r.where and r.name in names else r for r in requirements
    )


# Why an environment is impossible, in the terms of the file that asked for it.


_WELL_KNOWN = (
    *("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tf-keras", "keras", "torch", "jax"),
    *("jaxlib", "torchvision", "torchaudio", "theano", "numpy", "scipy", "pandas", "protobuf"),
    *("scikit-learn", "transformers", "tensorflow-model-optimization", "h5py", "pytest"),
)


def refusal(where: Location | None, cause: str, remedy: str, details: str = "") -> LockError:
    return LockError(f"{where}: {cause}" if where else cause, remedy, details=details)


def release_for(
    requirement: Requirement, environment: Environment, day: date, index: PackageIndex
) -> Release:
    """The newest release that `requirement` allows, or an error that says why there is none."""
    name, where = requirement.name, requirement.where or environment.where
    releases = index.releases(name, environment)
    if not releases:
        guess = nearest(name, set(_WELL_KNOWN) - {name})
        remedy = f"Did you mean {guess}?" if guess else "Check the name, or `indexes`."
        raise refusal(where, f"The index has no package {name}.", remedy)
    allowed = SpecifierSet("" if requirement.specifier == LATEST else requirement.specifier)
    matching = [release for release in releases if allowed.contains(release.version, True)]
    if not matching:
        choices = ", ".join(_neighbours(requirement.specifier, releases))
        cause = f"{name} has no release {requirement.specifier.removeprefix('==')}."
        raise refusal(where, cause, f"The nearest are {choices}.")
    offered = [release for release in matching if release.is_offered_on(day)]
    if isinstance(environment.as_of, date):  # a release with no date may be later than the day
        offered = [release for release in offered if release.uploaded] or offered
    unreleased = [r for r in matching if r.uploaded and r.uploaded.date() > day]
    if offered or requirement.exact or len(unreleased) < len(matching):
        return (offered or [r for r in matching if r not in unreleased] or matching)[-1]
    first = min(release.uploaded.date() for release in unreleased if release.uploaded)
    cause = f"As of {day}, {requirement} was not out yet: it came on {first}."
    raise refusal(where, cause, "Move `as_of` to that day, or name an exact version.")


def explain(
    failure: Unsatisfiable, environment: Environment, python: str, day: date, index: PackageIndex
) -> LockError:
    account = str(failure)
    blamed = set(re.findall(r"[\w.-]*\w", account.lower()))
    try:
        forced = {override.name: override for override in environment.overrides}
        pins = {r.name: r for r in environment.requirements if r.exact and r.name in blamed}
        for requirement in (pins | {r.name: r for r in environment.packages} | forced).values():
            release = release_for(requirement, environment, day, index)
            is_one_release = requirement.exact or requirement.specifier == LATEST
            is_series = requirement.specifier.endswith(".*")
            if is_one_release or (is_series and requirement.name in blamed):
                _check_python(requirement, release, environment, python, day, index)
                _check_source_only(requirement, release, environment, index)
                _check_wheels(requirement, release, environment, python)
    except LockError as error:
        return LockError(error.cause, error.remedy, details=account)
    if isinstance(failure, UnbuildableSource):
        source = re.search("build `([^`]+)`", account)
        name, _, version = (source[1] if source else "A package").partition("==")
        built = index.releases(name, environment).get(version) if version else None
        lack = f"has no wheel for Python {python}"
        if built and not built.has_wheels:
            lack = "is source-only on Linux"
        cause = f"{source[1] if source else name} {lack}, "
        remedy = "Choose a `python` or a version that has one."
        return refusal(environment.where, cause + "and its source did not build.", remedy, account)
    cause = (
        f"No packages satisfy {environment.name} on Python {python} as of {day}: {gist(account)}"
    )
    remedy = "Change a version or `as_of`, or force a version with `overrides`."
    return refusal(environment.where, cause, remedy, account)


def gist(account: str) -> str:
    """The resolver's reasoning on one line, without its hints about flags that we do not have."""
    reasoning = re.search(r"Because .*?(?=\n\s*hint:|\Z)|ERROR: (?!Command).*", account, re.DOTALL)
    text = " ".join((reasoning[0] if reasoning else account[-400:]).split())
    text = re.sub(r"the-environment depends on", "you require", text)
    text = re.sub(
        r",? we can conclude that your requirements are unsatisfiable", ", nothing fits", text
    )
    return text if len(text) <= 500 else f"{text[:500]}..."


def _check_python(
    requirement: Requirement,
    release: Release,
    environment: Environment,
    python: str,
    day: date,
    index: PackageIndex,
) -> None:
    if release.admits(python):
        return
    releases = index.releases(requirement.name, environment)
    fitting = [r.version for r in releases if r.admits(python) and r.is_offered_on(day)]
    if requirement.specifier.endswith(".*") and any(
        version in SpecifierSet(requirement.specifier) for version in fitting
    ):
        return  # an older release of the series would do, so the cause lies elsewhere
    raise refusal(
        requirement.where or environment.where,
        f"{requirement.name} {release.version} has Requires-Python "
        f"{release.files[0].requires_python}, and this is Python {python}.",
        "Change `python`" + (f", or take {fitting[-1]}, the newest that fits." if fitting else "."),
    )


def _check_source_only(
    requirement: Requirement, release: Release, environment: Environment, index: PackageIndex
) -> None:
    if release.has_wheels or requirement.name not in ONLY_WHEELS:
        return
    with_wheels = [r for r in index.releases(requirement.name, environment) if r.has_wheels]
    choices = ", ".join(_neighbours(str(release.version), with_wheels)) if with_wheels else "none"
    raise refusal(
        requirement.where or environment.where,
        f"{requirement.name} {release.version} is source-only on Linux, and "
        f"{requirement.name} is only ever installed from wheels.",
        f"The nearest releases with wheels are: {choices}.",
    )


def _check_wheels(
    requirement: Requirement, release: Release, environment: Environment, python: str
) -> None:
    pythons = ["{}.{}".format(*p) for p in sorted(wheel_pythons(release, environment.platform))]
    minor = ".".join(python.split(".")[:2])
    if pythons and minor not in pythons:
        raise refusal(
            requirement.where or environment.where,
            f"{requirement.name} {release.version} has no wheel for Python {minor}.",
            f"Set `python` to one of {', '.join(pythons)}.",
        )


def _neighbours(specifier: str, releases: Sequence[Release]) -> list[str]:
    versions = [r.version for r in releases if not r.version.is_prerelease and not r.yanked]
    versions = versions or [release.version for release in releases]
    try:
        wanted = Version(specifier.lstrip("=<>~!").split(",")[0].removesuffix(".*"))
    except InvalidVersion:
        wanted = versions[-1]
    below = sum(version < wanted for version in versions)
    return [str(version) for version in versions[max(0, below - 2) : below + 2]]


# Resolving an environment's PyPI packages: which requirement wins, and what the date binds.


def named_in(environment: Environment) -> set[str]:
    return {requirement.name for requirement in (*environment.packages, *environment.overrides)}


@dataclass(frozen=True)
class ResolvedEnvironment:
    answer: ResolvedPackages
    warnings: tuple[str, ...]
    undated: tuple[str, ...]
    project: LockedProject | None


class Resolution:
    def __init__(
        self, environment: Environment, day: date, index: PackageIndex, resolver: Resolver
    ) -> None:
        self._environment = applicable(environment, resolver.python)
        self._day = day
        self._index = index
        self._resolver = resolver
        self._warnings: list[str] = []

    def resolve(self, prefer: Lock | None, conda: Sequence[CondaPackage]) -> ResolvedEnvironment:
        project, inherited = None, self._environment.requirements
        if self._environment.project:
            project, declared = self._resolver.read_project(self._environment.project)
            inherited += declared
            self._leave_to_the_checkout(project.name)
        question = replace(
            self._question(inherited, omit=(project.name,) if project else ()),
            preferences=prefer.versions if prefer else {},
        )
        try:
            question, answer = self._ask(question)
        except Unsatisfiable as failure:
            python = self._resolver.python
            raise explain(failure, self._environment, python, self._day, self._index) from failure
        question, answer = self._newest_of_each_series(question, answer)
        question, answer = self._agreeing_with_conda(question, answer, conda)
        question, answer = self._without_local_labels(question, answer)
        packages = tuple(self._mark_local_builds(question, each) for each in answer.packages)
        undated = tuple(each.name for each in packages if self._is_undated(question, each))
        warnings = [*self._warnings, *answer.warnings]
        if undated:
            names = ", ".join(undated)
            warnings.append(f"The index gives no dates for {names}, so `as_of` does not bind it.")
        warnings += _loosened((*inherited, *self._environment.constraints), answer)
        return ResolvedEnvironment(
            replace(answer, packages=packages), tuple(warnings), undated, project
        )

    def _leave_to_the_checkout(self, name: str) -> None:
        """The project replaces any release of its own name, so none is locked."""
        environment = self._environment
        asked = (*environment.packages, *environment.overrides, *environment.requirements)
        if wanted := next((r for r in asked if r.name == name and r.specifier), None):
            self._warnings.append(
                f"{name} is the `project`, so its checkout runs, not the release {wanted}. "
                "To run the release, remove `project`."
            )
        self._environment = replace(
            environment,
            packages=tuple(r for r in environment.packages if r.name != name),
            overrides=tuple(r for r in environment.overrides if r.name != name),
        )

    def _question(self, inherited: Sequence[Requirement], omit: tuple[str, ...]) -> ResolveRequest:
        environment, named = self._environment, named_in(self._environment)
        overrides = tuple(map(self._settled, environment.overrides))
        requirements = (
            *map(self._settled, environment.packages),
            *(replace(r, specifier="") if r.name in named else r for r in inherited),
            *(Requirement(override.name) for override in overrides),
        )
        requirements = tuple(r for r in requirements if r.name not in omit)
        constraints = tuple(c for c in environment.constraints if c.name not in named)
        forced = {override.name for override in overrides}
        binding = (*overrides, *(r for r in (*requirements, *constraints) if r.name not in forced))
        return ResolveRequest(
            requirements,
            # With no date asked for, a cut-off could only hide the files that have none.
            as_of=self._day if isinstance(environment.as_of, date) else None,
            pinned=frozenset(r.name for r in binding if r.exact),
            constraints=constraints,
            overrides=overrides,
            omit=(*environment.omit, *omit),
        )

    def _settled(self, requirement: Requirement) -> Requirement:
        """Pin `latest`, and a series that names a release (idna 3.7) later than the date."""
        if requirement.specifier == LATEST:
            release = release_for(requirement, self._environment, self._day, self._index)
            return replace(requirement, specifier=f"=={release.version}")
        if requirement.specifier.endswith(".*"):
            pin = requirement.specifier.removesuffix(".*")
            for release in self._releases(requirement.name):
                if f"=={release.version}" == pin and not release.is_offered_on(self._day):
                    return replace(requirement, specifier=pin)
        return requirement

    def _ask(self, question: ResolveRequest) -> tuple[ResolveRequest, ResolvedPackages]:
        """Resolve, and return the question as it had to be put.

        A resolver passes over files that have no date. They are let in at once for a package
        that has no dates at all, and for any other only if nothing resolves without them.
        """
        firm = named_in(self._environment)
        while True:
            try:
                asked, answer = self._resolver.resolve_loosening(question, firm)
            except Unsatisfiable as failure:
                hidden = failure.missing_dates - question.dateless
                names = set(filter(self._has_no_dates, hidden)) or hidden
                if not names:
                    raise
            else:
                hidden = answer.missing_dates - question.dateless
                names = set(filter(self._has_no_dates, hidden))
                if not names:
                    return asked, answer
            question = self._admitting_undated_files(question, names)

    def _admitting_undated_files(self, question: ResolveRequest, names: Set[str]) -> ResolveRequest:
        """Lift the resolver's cut-off for `names`, and still forbid their later releases."""
        too_late = [
            Requirement(name, f"!={release.version}")
            for name in sorted(names)
            for release in self._releases(name)
            if release.uploaded and release.uploaded.date() > self._day
        ]
        constraints = (*question.constraints, *too_late)
        return replace(question, dateless=question.dateless | names, constraints=constraints)

    def _newest_of_each_series(
        self, question: ResolveRequest, answer: ResolvedPackages
    ) -> tuple[ResolveRequest, ResolvedPackages]:
        """A series means its newest release, but a resolver may lower it to raise another."""
        for series in (*question.requirements, *question.overrides):
            is_named = series in (*self._environment.packages, *self._environment.overrides)
            is_forced = any(o.name == series.name and o != series for o in question.overrides)
            if not is_named or is_forced or not re.fullmatch(r"==[^,]+\*", series.specifier):
                continue
            offered = [
                release.version
                for release in self._releases(series.name)
                if release.is_offered_on(self._day) and allows(series, str(release.version))
            ]
            while offered and (got := answer.versions.get(series.name)):
                if Version(got) >= Version(offered[-1].public):
                    break
                shortfall = f"{series} is {got}, not its newest release {offered[-1]}"
                if question.preferences.get(series.name) == got:
                    self._warnings.append(f"{shortfall}: it was locked before. Try `--upgrade`.")
                    break
                higher = question.bounded_by(Requirement(series.name, f">{Version(got).public}"))
                try:
                    question, answer = higher, self._resolver.resolve(higher)
                except Unsatisfiable as failure:
                    first_reason = gist(str(failure)).partition(" And because")[0]
                    self._warnings.append(f"{shortfall}: {first_reason}")
                    break
                if answer.versions.get(series.name) == got:
                    break
            if got := answer.versions.get(series.name):  # so that the next series cannot lower it
                question = question.bounded_by(Requirement(series.name, f">={Version(got).public}"))
        return question, answer

    def _agreeing_with_conda(
        self, question: ResolveRequest, answer: ResolvedPackages, conda: Sequence[CondaPackage]
    ) -> tuple[ResolveRequest, ResolvedPackages]:
        """A wheel is installed over a conda package of its name, so it should be that version."""
        asked = {re.split(r"[^\w.-]", spec)[0] for spec in self._environment.conda}
        for package in conda:
            name = canonicalize_name(package.name)
            got = answer.versions.get(name)
            if package.name not in asked or got in (None, package.version):
                continue
            same = question.bounded_by(Requirement(name, f"=={package.version}"))
            same = replace(same, pinned=same.pinned | {name})
            try:
                question, answer = same, self._resolver.resolve(same)
            except (Unsatisfiable, LockError):  # conda's version need not even be valid on PyPI
                self._warnings.append(
                    f"{name} {got} from the index is installed over conda's {package.version}. "
                    f"To keep conda's, add `omit: [{name}]`."
                )
        return question, answer

    def _without_local_labels(
        self, question: ResolveRequest, answer: ResolvedPackages
    ) -> tuple[ResolveRequest, ResolvedPackages]:
        """`==1.1` also matches 1.1+cpu. Take 1.1 itself, if it exists and fits this platform."""
        for pin in (*question.requirements, *question.overrides):
            got = answer.versions.get(pin.name, "")
            if pin.exact and "+" in got and "+" not in pin.exact and allows(pin, got):
                plain = self._releases(pin.name).get(pin.exact)
                if plain:
                    strict = question.bounded_by(Requirement(pin.name, f"==={plain.version}"))
                    with suppress(Unsatisfiable):
                        question, answer = strict, self._resolver.resolve(strict)
        return question, answer

    def _mark_local_builds(self, question: ResolveRequest, package: Distribution) -> Distribution:
        """Only tied, named and bounded packages are looked up, since each costs a request."""
        chosen = named_in(self._environment) | {c.name for c in question.constraints if not c.where}
        if "+" in package.version or not (package.index or package.name in chosen):
            return package
        versions = (release.version for release in self._releases(package.name))
        found = any(v.local and v.public == package.version for v in versions)
        return package.model_copy(update={"has_local_builds": found})

    def _is_undated(self, question: ResolveRequest, package: Distribution) -> bool:
        if not isinstance(self._environment.as_of, date):
            return False
        is_latest = any(
            r.name == package.name and r.specifier == LATEST
            for r in (*self._environment.packages, *self._environment.overrides)
        )
        if package.name not in question.dateless and not is_latest:
            return False
        release = self._releases(package.name).get(package.version)
        return release is None or release.uploaded is None

    def _has_no_dates(self, name: str) -> bool:
        return self._index.releases(name, self._environment).has_no_dates

    def _releases(self, name: str) -> ReleaseHistory:
        return self._index.releases(name, self._environment)


def _loosened(bounds: Sequence[Requirement], answer: ResolvedPackages) -> Iterator[str]:
    for bound in bounds:
        version = answer.versions.get(bound.name)
        if version and not allows(bound, version):
            yield gave_way(bound, version)


# Distributions that own the same files, so that whichever is installed last would win.


# These are refused before the build. Any other pair is found when the image is read back.
_FAMILIES = {
    "tensorflow": (
        "tensorflow",
        "tensorflow-cpu",
        "tensorflow-gpu",
        "tf-nightly",
        "tf-nightly-cpu",
    ),
    "theano": ("theano", "theano-pymc"),
    "cv2": ("opencv-python", "opencv-python-headless", "opencv-contrib-python"),
    "onnxruntime": ("onnxruntime", "onnxruntime-gpu"),
}


def refuse_known_clashes(environment: Environment, names: Collection[str]) -> None:
    for module, family in _FAMILIES.items():
        if len(present := [name for name in family if name in names]) > 1:
            raise clash_error(environment, present, f"{module}/")


def clash_error(environment: Environment, names: Sequence[str], path: str) -> LockError:
    named = {requirement.name for requirement in environment.packages}
    unasked = next((name for name in names if name not in named), None)
    where = f"{environment.where}: " if environment.where else ""
    return LockError(
        f"{where}{' and '.join(names)} both own {path}, and would overwrite each other.",
        f"Add `omit: [{unasked}]` to the environment."
        if unasked
        else "Keep one under `packages`, and `omit` the other if a dependency asks for it.",
    )
