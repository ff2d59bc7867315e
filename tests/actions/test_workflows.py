"""The matrix workflow's own steps, against a real engine."""

import json
import shutil

import pytest

from tests.actions.simulator import Run

WORKFLOW = ".github/workflows/matrix.yml"
MATRIX = """
version: 1
defaults: {python: 3.11, as_of: 2024-03-20}
environments:
  six: {packages: {six: [1.13.0, 1.14.0, 1.15.0, 1.16.0]}}
scenarios:
  check:
    script: check.py
    environments: [six-1.13.0, six-1.14.0]
    expect: {six-1.13.0: fail}
  save:
    command: echo saved > $HARNESS_OUTPUT/model
    environments: [six-1.15.0]
  load:
    command: grep saved $HARNESS_INPUT/model
    environments: [six-1.16.0]
    input: {scenario: save, environment: six-1.15.0}
"""
# six.assertNotRegex arrived in 1.14.
SCRIPT = """
import six
assert hasattr(six, "assertNotRegex"), "\\n::add-mask::forged\\n  ::error::x ##[error]forged"
"""
GPU_MATRIX = """
version: 1
environments:
  gpu: {packages: {torch: 2.2.0}, cuda: auto}
scenarios:
  train: {command: python -V}
"""


def project_with(folder, matrix):
    folder.mkdir()
    (folder / "matrix.yaml").write_text(matrix)
    (folder / "check.py").write_text(SCRIPT)
    return folder


def verdicts(results_file):
    cells = json.loads(results_file.read_text())["cells"]
    return [(c["scenario"], c["environment"], c["status"], c["cause"]) for c in cells]


def workflow_commands(log):
    return [line for line in log.splitlines() if line.lstrip().startswith("::") or "##[" in line]


@pytest.mark.engine
def test_three_shards_give_the_verdicts_of_one_run_and_a_lost_one_fails(
    engine, harness_cli, tmp_path
):
    project = project_with(tmp_path / "project", MATRIX)
    assert harness_cli("build-and-run", "--output", tmp_path / "whole", cwd=project).returncode == 0
    whole = verdicts(tmp_path / "whole" / "results.json")
    assert [status for _, _, status, _ in whole] == ["fail", "pass", "pass", "pass"]

    run = Run(WORKFLOW, project, tmp_path / "run", inputs={"shards": "3"})
    jobs = [job for name in ("plan", "cpu", "gpu", "merge") for job in run.job(name)]
    names = ["Plan", "CPU shard 1", "CPU shard 2", "CPU shard 3", "Report"]
    assert [job.name for job in jobs if job.succeeded] == names, [job.log for job in jobs]
    assert verdicts(run.artifacts / "harness-report" / "results.json") == whole
    assert "six-1.16.0" in jobs[-1].summary
    assert [line for job in jobs for line in workflow_commands(job.log)] == []

    shutil.rmtree(run.artifacts / "harness-shard-2")
    (merge,) = run.job("merge")
    assert not merge.succeeded
    assert "shard 2/3" in workflow_commands(merge.log)[0]
    merged = verdicts(run.artifacts / "harness-report" / "results.json")
    assert [cell[:2] for cell in merged] == [cell[:2] for cell in whole]
    assert "error" in [status for _, _, status, _ in merged]


@pytest.mark.engine
def test_a_nightly_run_annotates_a_failure_and_obeys_no_container(engine, tmp_path):
    project = project_with(tmp_path / "project", MATRIX.replace("{six-1.13.0: fail}", "{}"))
    selection = {"scenarios": "check", "environments": "*-1.13.*"}
    run = Run(WORKFLOW, project, tmp_path / "run", event="schedule", inputs=selection)
    assert run.context["env"]["FRESH_LOCKS"] == "true"
    _, shard, merge = (job for name in ("plan", "cpu", "gpu", "merge") for job in run.job(name))

    assert "forged" in shard.log
    assert workflow_commands(shard.log) == []
    assert not merge.succeeded
    (annotation,) = workflow_commands(merge.log)
    assert annotation.startswith("::error title=check in six-1.13.0%3A fail (exit)")
    assert "forged" in annotation
    assert ",file=matrix.yaml,line=7::" in annotation


@pytest.mark.engine
@pytest.mark.parametrize(
    ("setting", "runner", "status"),
    [("", ["self-hosted", "gpu"], "error"), ("none", "ubuntu-24.04", "skipped")],
)
def test_a_gpu_shard_with_no_gpu_never_passes(engine, tmp_path, setting, runner, status):
    if shutil.which("nvidia-smi"):
        pytest.skip("this machine has a GPU")
    project = project_with(tmp_path / "project", GPU_MATRIX)
    run = Run(WORKFLOW, project, tmp_path / "run", vars={"GPU_RUNNER": setting})
    _, shard, merge = (job for name in ("plan", "cpu", "gpu", "merge") for job in run.job(name))
    assert (shard.name, shard.runs_on) == ("GPU shard 1", runner)
    assert not merge.succeeded
    assert verdicts(run.artifacts / "harness-report" / "results.json")[0][2] == status
