"""A baseline, a ratio, a tolerance and `repeat`, in real containers."""

import json

import pytest

from tests.support.projects import write

pytestmark = pytest.mark.engine

FILES = {
    "matrix.yaml": """
        environments:
          old: {python: 3.11, as_of: 2024-01-01, packages: {six: 1.16.0}, env: {COST: '1'}}
          new: {python: 3.11, as_of: 2024-01-01, packages: {six: 1.16.0}, env: {COST: '4'}}
        scenarios:
          ratio:
            script: cost.py
            baseline: old
            max_pairs: 3
            metrics: {cost: {max_ratio: 2}}
          near: {script: cost.py, baseline: old, metrics: {cost: {tolerance: {abs: 3}}}}
          far: {script: cost.py, baseline: old, metrics: {cost: {tolerance: {rel: 0.5}}}}
          unsound: {script: cost.py, baseline: old, metrics: {cost: {min: 2, tolerance: {abs: 9}}}}
          repeated: {script: fresh.py, environments: [old], repeat: 3}
    """,
    "cost.py": "import os; print('metric cost=' + os.environ['COST'])",
    "fresh.py": """
        import random
        open('left-behind', 'x').close()
        print('metric draw=%r' % random.random())
    """,
}


@pytest.fixture(scope="module")
def results(harness_cli, tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("baselines"), FILES)
    done = harness_cli("build-and-run", "--json", cwd=folder)
    assert done.stdout, done.stderr
    return {(c["scenario"], c["environment"]): c for c in json.loads(done.stdout)["cells"]}


def test_a_ratio_is_measured_in_pairs(results):
    cell = results["ratio", "new"]
    cost = cell["metrics"]["cost"]
    assert (results["ratio", "old"]["status"], cell["status"]) == ("pass", "fail")
    assert (cost["samples"], cost["baseline_samples"]) == ([4] * 3, [1] * 3)
    assert cost["ratio"] == pytest.approx(4)


def test_a_tolerance_is_measured_from_the_baseline(results):
    assert (results["near", "new"]["status"], results["far", "new"]["status"]) == ("pass", "fail")
    assert "3 away from the baseline's 1" in results["far", "new"]["reason"]


def test_a_baseline_that_fails_makes_the_other_cell_an_error(results):
    statuses = [results["unsound", name]["status"] for name in ("old", "new")]
    assert statuses == ["fail", "error"]


def test_each_repeat_is_a_new_run_in_a_new_folder(results):
    cell = results["repeated", "old"]
    assert (cell["status"], cell["runs"]) == ("pass", 3)
    assert len(set(cell["metrics"]["draw"]["samples"])) == 3
