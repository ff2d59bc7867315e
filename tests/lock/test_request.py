from dataclasses import replace
from datetime import date

import pytest

from harness.errors import BadFile
from harness.lock.folder import LockFolder
from harness.lock.request import request_digest
from harness.matrix.model import Environment, Requirement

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
