"""Why an environment is impossible, in the terms of the file that asked for it."""

import re
from collections.abc import Sequence
from datetime import date

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from harness.errors import Location, LockError
from harness.lock.index import PackageIndex, Release
from harness.lock.python import wheel_pythons
from harness.lock.question import ONLY_WHEELS, UnbuildableSource, Unsatisfiable
from harness.matrix.model import LATEST, Environment, Requirement
from harness.text import nearest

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
        built = index.release(name, version, environment) if version else None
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
