import os
import shutil

import pytest

from harness.matrix.load import load_matrix
from harness.matrix.model import Cell
from harness.pin.scenarios import focus, portable_digest

MATRIX = """
version: 1
environments:
  old: {packages: {six: 1.15.0}}
  new: {packages: {six: 1.16.0}}
scenarios:
  save: {script: save.py, environments: [old]}
  load:
    script: load.py
    args: [--quick]
    files: [helper.py]
    data: [data]
    env: {SEED: 1}
    symptom: boom
    baseline: old
    metrics: {loss: {max: 1}, seconds: {max_ratio: 2}}
    input: {scenario: save, environment: old}
    expect: {new: fail}
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "a" / "data").mkdir(parents=True)
    for name in ("save.py", "load.py", "helper.py", "data/rows.csv"):
        (tmp_path / "a" / name).write_text("1")
    (tmp_path / "a" / "matrix.yaml").write_text(MATRIX)
    return tmp_path / "a"


def digest_in(project):
    matrix = load_matrix(project / "matrix.yaml")
    return portable_digest(matrix, matrix.scenarios["load"])


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        *((name, "1", "2") for name in ("load.py", "helper.py", "data/rows.csv", "save.py")),
        ("matrix.yaml", "--quick", "--slow"),
        ("matrix.yaml", "SEED: 1", "SEED: 2"),
        ("matrix.yaml", "boom", "bang"),
        ("matrix.yaml", "max: 1", "max: 5"),
        ("matrix.yaml", "max_ratio: 2", "max_ratio: 3"),
        ("matrix.yaml", "baseline: old", "baseline: old\n    repeat: 3"),
        ("matrix.yaml", "baseline: old", "baseline: old\n    timeout: 5"),
    ],
)
def test_a_changed_script_file_or_rule_changes_the_digest(project, file, old, new):
    before = digest_in(project)
    (project / file).write_text((project / file).read_text().replace(old, new))
    assert digest_in(project) != before


def test_another_checkout_has_the_same_digest(project):
    other = shutil.copytree(project, project.with_name("b"))
    os.utime(other / "data/rows.csv", (0, 0))
    (other / "matrix.yaml").write_text("# a comment" + MATRIX.replace("new: fail", "new: any"))
    assert digest_in(other) == digest_in(project)


def test_a_pin_asks_for_a_pass_and_brings_what_the_scenario_needs(project):
    matrix = load_matrix(project / "matrix.yaml")
    focused, cells = focus(matrix, matrix.environments["new"], ["load"])
    assert set(cells) == {Cell("save", "old"), Cell("load", "old"), Cell("load", "new")}
    assert focused.scenarios["load"].expected("new") == "pass"
