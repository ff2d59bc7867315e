from dataclasses import replace
from datetime import date

import pytest

from harness.errors import BadFile
from harness.lock.lockfile import LockFolder, request_digest, why_stale
from harness.matrix.model import Environment, Project, Requirement
from tests.support.locks import lock_of, wheel
from tests.support.projects import write

PACKAGES = (Requirement("keras", "==3.1.1"), Requirement("numpy"))
ENVIRONMENT = Environment("a", python="3.11", packages=PACKAGES)


@pytest.mark.parametrize(
    ("change", "is_stale"),
    [
        ({"python": "3.12"}, True),
        ({"packages": PACKAGES[:1]}, True),
        ({"overrides": PACKAGES[:1]}, True),
        ({"as_of": date(2024, 1, 1)}, True),
        ({"omit": ("rich",)}, True),
        ({"cuda": "auto"}, True),
        ({"name": "b", "packages": PACKAGES[::-1]}, False),
        ({"env": {"A": "1"}, "apt": ("g++",)}, False),
    ],
)
def test_only_what_decides_the_packages_makes_a_lock_stale(change, is_stale):
    changed = request_digest(replace(ENVIRONMENT, **change))
    assert (changed != request_digest(ENVIRONMENT)) == is_stale


def test_a_link_cannot_lead_a_lock_out_of_the_project(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/images").symlink_to(tmp_path)
    with pytest.raises(BadFile, match="out of the project"):
        LockFolder(tmp_path / "project/images", ENVIRONMENT)


ASKED = Environment(
    "a",
    python="3.11",
    packages=(Requirement("keras", "==3.1.*"),),
    requirements=(Requirement("numpy", "<2"), Requirement("enum34", marker='python_version < "3"')),
    as_of=date(2024, 3, 20),
)
KERAS, NUMPY, RICH = wheel("keras", "3.1.1", requires=("rich",)), wheel("numpy"), wheel("rich")
GAVE_WAY = "numpy<2 gave way to `packages`: it is now 2.0."


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({}, None),
        ({"packages": (wheel("keras", "3.2.0"), NUMPY)}, "has keras 3.2.0, but keras==3.1.*"),
        ({"packages": (KERAS, wheel("numpy", "2.0"), RICH)}, "has numpy 2.0, but numpy<2"),
        ({"packages": (KERAS, wheel("numpy", "2.0"), RICH), "warnings": (GAVE_WAY,)}, None),
        ({"packages": (KERAS, NUMPY)}, "lacks rich"),
        ({"packages": (KERAS, NUMPY, RICH, wheel("six"))}, "six, which nothing asks for"),
        ({"packages": (KERAS, NUMPY, wheel("rich", index="other"))}, "rich from the default"),
        ({"python": "3.12.1"}, "Python 3.12.1, not 3.11"),
        ({"as_of": date(2025, 1, 1)}, "as of 2025-01-01"),
        ({"platform": "linux/arm64"}, "is for linux/arm64"),
    ],
)
def test_a_lock_that_contradicts_its_environment_is_stale(edit, reason):
    lock = lock_of(KERAS, NUMPY, RICH).model_copy(update={"request": request_digest(ASKED), **edit})
    found = why_stale(lock, ASKED)
    assert reason in found if reason else found is None


def test_an_older_lock_of_a_project_is_current_until_its_requirements_contradict_it(tmp_path):
    settings = "[tool.setuptools.dynamic]\ndependencies = {file = ['needs/base.txt']}\n"
    write(tmp_path, {"pyproject.toml": settings, "needs/base.txt": "six==1.0  # old\n"})
    environment = Environment("a", project=Project(tmp_path))
    lock = lock_of(wheel("six")).model_copy(update={"request": request_digest(environment)})
    assert why_stale(lock, environment) is None
    write(tmp_path, {"needs/base.txt": "six==2.0\n"})
    assert "six==2.0 is asked for" in why_stale(lock, environment)
