"""The real resolvers, on small packages."""

import re
from dataclasses import replace

import pytest

from harness import Options, load_matrix
from harness.errors import LockError
from harness.image.dockerfile import render_dockerfile
from harness.image.recipe import recipe_for
from harness.pipeline import Pipeline
from tests.support.projects import write

pytestmark = pytest.mark.engine

MATRIX = """
defaults: {python: 3.11, as_of: 2022-01-01}
environments:
  dated: {packages: {requests: 2.26}}
  newer-pin: {packages: {requests: 2.26, idna: 3.7}}
  undated: {as_of: 2024-01-01, packages: {requests: 2.26}}
  latest: {packages: {idna: latest}}
  forced: {packages: {requests: 2.26}, overrides: {idna: 2.0}, omit: [certifi]}
  loosened: {requirements: old.txt, packages: {requests: 2.26}}
  source: {packages: {termcolor: 1.1.0}}
  ancient: {python: 2.7, as_of: 2016-11-02, packages: {six: "*", termcolor: "*"}}
  unknown-version: {packages: {six: 1.99.0}}
  misspelt: {packages: {tensorflwo-cpu: 2.15.1}}
  too-early: {packages: {numpy: 1.26}}
  no-wheel: {packages: {numpy: 1.19.5}}
  conflict: {packages: {requests: 2.26.0, idna: 2.0}}
  clash: {as_of: 2024-03-20, packages: {tensorflow-cpu: 2.16.1, tf-keras: 2.16.0}}
  no-python: {python: 3.99}
  pip-conflict: {python: 2.7, packages: {python-dateutil: 2.8.1, six: 1.4.1}}
  pip-before: {python: 2.7, as_of: 2016-01-01, packages: {six: 1.4.1, idna: "*"}}
  pip-after: {python: 2.7, packages: {python-dateutil: 2.8.1, idna: "*"}}
  pip-forced: {python: 2.7, overrides: {python-dateutil: "==1.5"}}
  conda-too: {conda: {six: 1.15.0}, packages: {python-dateutil: 2.8.2}}
scenarios:
  any: {command: "true"}
"""


@pytest.fixture(scope="module")
def matrix(tmp_path_factory):
    files = {"matrix.yaml": MATRIX, "old.txt": "urllib3==1.20\nsix==1.10.0\nrequests==2.10.0\n"}
    return load_matrix(write(tmp_path_factory.mktemp("locks"), files) / "matrix.yaml")


@pytest.fixture(scope="module")
def pipeline(matrix):
    with Pipeline(matrix.root) as pipeline:
        yield pipeline


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dated", {"requests": "2.26.0", "idna": "3.3", "urllib3": "1.26.7"}),
        ("newer-pin", {"idna": "3.7", "urllib3": "1.26.7"}),
        ("latest", {"idna": "3.3"}),
        ("forced", {"requests": "2.26.0", "idna": "2.0", "certifi": None}),
        ("pip-forced", {"python-dateutil": "1.5", "six": None}),
        ("conda-too", {"six": "1.15.0"}),
    ],
)
def test_versions(pipeline, matrix, name, expected):
    versions = pipeline.lock(matrix.environments[name]).versions
    assert {package: versions.get(package) for package in expected} == expected


def test_preferred_versions_stay(pipeline, matrix):
    older = pipeline.lock(matrix.environments["dated"])
    assert pipeline.lock(matrix.environments["undated"], prefer=older).versions == older.versions


def test_a_new_environment_shares_the_python_of_the_saved_ones(pipeline, matrix, tmp_path):
    saved = pipeline.lock(matrix.environments["dated"])
    # Another order stands for a build that conda-forge has since replaced.
    beneath = saved.model_copy(update={"interpreter": saved.interpreter[::-1]})
    locks = {"images/dated/lock.json": beneath.to_json(), "images/forced/lock.json": "{"}
    moved = replace(matrix, root=write(tmp_path, locks))
    for upgrade, expected in ((False, beneath), (True, saved)):
        with Pipeline.of(moved, Options(upgrade=upgrade)) as other:
            lock = other.current_lock(matrix.environments["latest"])
        assert lock.interpreter == expected.interpreter


def test_with_pip_only_what_must_move_does(pipeline, matrix):
    older = pipeline.lock(matrix.environments["pip-before"])
    newer = pipeline.lock(matrix.environments["pip-after"], prefer=older).versions
    assert newer == {"python-dateutil": "2.8.1", "six": "1.16.0", "idna": "2.0"}


def test_packages_win_over_a_requirements_file_and_say_so(pipeline, matrix):
    lock = pipeline.lock(matrix.environments["loosened"])
    assert (lock.versions["six"], lock.versions["urllib3"]) == ("1.10.0", "1.26.7")
    assert [warning.split()[0] for warning in lock.warnings] == [
        "urllib3==1.20",
        "requests==2.10.0",
    ]


@pytest.mark.parametrize(
    ("name", "python", "packages"),
    [
        ("source", "3.11", {"termcolor": "1.1.0"}),
        ("ancient", "2.7", {"six": "1.10.0", "termcolor": "1.1.0"}),
    ],
)
def test_source_releases_build_with_hashes_and_no_address(pipeline, matrix, name, python, packages):
    environment = matrix.environments[name]
    lock = pipeline.lock(environment)
    image = pipeline.build(environment, lock).image
    assert image.python.startswith(python)
    assert lock.versions == packages
    assert packages.items() <= image.packages.items()
    assert "://" not in lock.to_json() + render_dockerfile(recipe_for(environment, lock))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("unknown-version", r":12: six has no release 1.99.0.\s+The nearest are .*1.17.0"),
        (
            "misspelt",
            r":13: The index has no package tensorflwo-cpu.\s+Did you mean tensorflow-cpu",
        ),
        ("too-early", r":14: As of 2022-01-01, numpy==1.26.\* was not out yet"),
        ("no-wheel", r":15: numpy 1.19.5 has no wheel for Python 3.11.\s+.*3.6, 3.7, 3.8, 3.9"),
        ("conflict", r":16: No packages satisfy .*requests.* depends on idna.*\s+.*`overrides`"),
        ("clash", r":17: tensorflow and tensorflow-cpu both own .*\s+Add `omit: \[tensorflow\]`"),
        ("pip-conflict", r":19: No packages satisfy .*six==1.4.1"),
        ("no-python", r":18: conda-forge has no Python 3.99"),
    ],
)
def test_an_impossible_environment_is_explained(pipeline, matrix, name, message):
    with pytest.raises(LockError) as refusal:
        pipeline.lock(matrix.environments[name])
    assert re.search(f"matrix.yaml{message}", str(refusal.value)), refusal.value
