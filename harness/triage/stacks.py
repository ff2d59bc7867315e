"""Editing the environments that triage tries, and writing them as a matrix file has them."""

import re
from collections.abc import Callable
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from harness.errors import UsageError
from harness.frameworks import family
from harness.intake.environments import environment_keys, freed, named, with_package
from harness.intake.packages import series, tied_to
from harness.intake.yaml_edit import Keys
from harness.lock.index import ReleaseHistory
from harness.model import DEFAULT_PLATFORM, Environment, Requirement
from harness.search.candidates import Candidate, Locked
from harness.text import nearest
from harness.triage.lost import lost_in, without_conda_build


def asked_version(environment: Environment, name: str) -> str:
    """Return the version of `name` that the environment requests, or "" if it is unpinned."""
    if name == "python":
        return environment.python or ""
    specifier = named(environment).get(name, Requirement(name)).specifier
    return _conda_version(environment, name) or specifier.removeprefix("==").removesuffix(".*")


def version_in(locked: Locked, name: str) -> str:
    """Return the package's version in a locked environment, or "" if it is not installed."""
    if name == "python":
        return locked.lock.python
    return _conda_version(locked.environment, name) or locked.lock.versions.get(name, "")


def _conda_version(environment: Environment, name: str) -> str:
    return dict(spec.partition("=")[::2] for spec in environment.conda).get(name, "")


def label_of(name: str, version: str) -> str:
    """Return a label such as `scipy 1.13.0` or `Python 3.12`."""
    return f"{'Python' if name == 'python' else name} {version}".strip()


def with_release(environment: Environment, name: str, version: str) -> Environment:
    """Pin a package to `version`, and unpin the packages whose versions must match it."""
    environment = freed(environment, tied_to([family(name)]) - {name})
    for spec in environment.conda:
        other = spec.partition("=")[0]
        if other == name or other not in lost_in(environment):
            environment = without_conda_build(environment, other)
    return with_package(environment, name, f"=={version}")


def in_main_build(environment: Environment, name: str) -> Environment:
    """Return the environment with a build, such as `tensorflow-cpu`, replaced by the main one."""
    packages = [
        replace(x, name=family(name)) if x.name == name else x for x in environment.packages
    ]
    return replace(environment, packages=tuple(packages))


def from_conda(environment: Environment, name: str, version: str) -> Environment:
    """Return the environment with the package taken from conda-forge, and Python unpinned."""
    free = freed(environment, named(environment))
    others = tuple(each for each in free.packages if each.name != name)
    return replace(free, packages=others, conda=(*free.conda, f"{name}={version}"), python=None)


def parse_release(
    option: str,
    text: str,
    subject: str,
    environment: Environment,
    releases_of: Callable[[str], ReleaseHistory],
) -> tuple[str, Version]:
    """Parse `NAME==VERSION` into an existing release. NAME defaults to `subject`."""
    *before, typed = re.split("==?", text, maxsplit=1)
    name = canonicalize_name(before[0].strip()) if before else subject
    name = next((each for each in named(environment) if family(each) == family(name)), name)
    try:
        version = Version(typed)
    except InvalidVersion as error:
        raise UsageError(f"{option} `{text}` names no release.", "Write NAME==1.2.3.") from error
    history = releases_of(name)
    if not history:
        raise UsageError(f"{option}: the index has no package `{name}`.", "Write NAME==1.2.3.")
    if not history.get(version):
        close = nearest(typed, [str(each.version) for each in history]) or history[-1].version
        raise UsageError(f"{option}: {name} has no release {version}.", f"Did you mean {close}?")
    return name, version


def keys_of(stack: Candidate, locked: Locked) -> Keys:
    """Return the matrix-file settings for an environment that installs exactly this lock."""
    environment, lock = locked.environment, locked.lock
    packages = environment.packages
    if stack.prefer:  # It kept another lock's versions, which its date alone would not give.
        packages = tuple(Requirement(name, f"=={each}") for name, each in lock.versions.items())
    overridden = {each.name for each in environment.overrides}
    packages = tuple(each for each in packages if each.name not in overridden)
    exact = replace(environment, as_of=lock.as_of, python=series(lock.python), packages=packages)
    platform = {} if lock.platform == DEFAULT_PLATFORM else {"platform": lock.platform}
    return {**environment_keys(exact), **platform}
