"""Which Python an environment gets when it names none."""

import re
from collections.abc import Iterable, Sequence
from datetime import date

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pypi_simple import DistributionPackage

from harness.lock.index import Release

Minor = tuple[int, int]

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


def newest_python(releases: Sequence[Release], day: date, platform: str) -> str | None:
    """The newest that all of `releases` have wheels for. None where they have none in common."""
    settled = _settled_by(day)
    built_for = [pythons for r in releases if (pythons := wheel_pythons(r, platform))]
    # With no compiled wheel to go by, a Python so new that dependencies lag is a poor guess.
    candidates = set.intersection(*built_for) if built_for else settled
    allowed = [python for python in candidates if all(_admits(r, python) for r in releases)]
    if not allowed and not built_for:
        later = sorted(_settled_by(date.today()) - settled)
        allowed = [python for python in later if all(_admits(r, python) for r in releases)][:1]
    # Projects publish wheels for a Python before its release.
    released = [python for python in allowed if python <= (3, date.today().year - 2012)]
    return "{}.{}".format(*max(released or allowed)) if allowed else None


def wheel_pythons(release: Release, platform: str) -> set[Minor]:
    """The Pythons that it has compiled wheels for. Empty if its wheels suit any."""
    machine = MACHINES[platform.split("/")[1]]
    tag = re.compile(rf"-cp(\d)(\d+)-cp\d+m?u?-(many)?linux[\w.]*{machine}[\w.]*\.whl$")
    matches = (tag.search(file.filename) for file in release.files)
    return {(int(match[1]), int(match[2])) for match in matches if match}


def _settled_by(day: date) -> set[Minor]:
    """The Pythons that were half a year old on that day. Since 3.8, one comes each October."""
    newest = day.year - 2012 - (day.month < 5)
    if newest < 8:
        newest = 7 if day >= date(2019, 1, 1) else 6 if day >= date(2017, 7, 1) else 5
    return {(2, 7), *((3, minor) for minor in range(6, newest + 1))}


def _admits(release: Release, python: Minor) -> bool:
    return any(_file_admits(file, python) for file in _installable(release.files))


def _installable(files: Iterable[DistributionPackage]) -> list[DistributionPackage]:
    return [file for file in files if file.package_type in ("wheel", "sdist")]


def _file_admits(file: DistributionPackage, python: Minor) -> bool:
    if re.search(rf"-py{5 - python[0]}-none-", file.filename):
        return False
    try:
        return SpecifierSet(file.requires_python or "").contains("{}.{}.99".format(*python))
    except InvalidSpecifier:
        return True
