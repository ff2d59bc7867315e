"""The matrix workflow's own steps, against a real engine."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.actions.simulator import Run, read_yaml
from tests.support.projects import write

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
    command: echo saved | tee $HARNESS_OUTPUT/model $HARNESS_OUTPUT/run-12:00.log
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
@pytest.mark.slow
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
    assert list((run.artifacts / "harness-report").glob("outputs/**/model"))
    with tarfile.open(run.artifacts / "harness-report" / "more-outputs.tar") as packed:
        assert [Path(name).name for name in packed.getnames()] == ["run-12:00.log"]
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


def run_step(name, folder, **variables):
    """Run one shell step of the action, with `folder/venv/bin` first on PATH."""
    (step,) = (
        each for each in read_yaml("action.yml")["runs"]["steps"] if each.get("name") == name
    )
    for program in folder.glob("venv/bin/*"):
        program.chmod(0o755)
    env = {**os.environ, **dict.fromkeys(step["env"], ""), "FOLDER": str(folder), **variables}
    env["PATH"] = f"{folder}/venv/bin:{env['PATH']}"
    subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], env=env, check=True)


def test_cleaning_up_needs_no_docker(tmp_path):
    write(tmp_path, {"venv/bin/docker": "#!/bin/sh\nexit 127\n", "docker/config.json": "{}"})
    run_step("Remove this job's login and containers", tmp_path)
    assert not (tmp_path / "docker").exists()


# It stands in for `harness pin`, and says what the Docker library would use.
SHOW_SETTINGS = f"""#!{sys.executable}
import json
from docker import auth, context
socket = context.ContextAPI.kwargs_from_context()["base_url"]
print(json.dumps([socket, list(auth.load_config().auths)]))
"""
# It is the real `docker`, except that a login reaches no registry.
DOCKER = f"""#!/bin/sh
[ "$1" = login ] || exec {shutil.which("docker")} "$@"
echo '{{"auths": {{"registry.test": {{}}}}}}' > "$DOCKER_CONFIG/config.json"
"""


@pytest.mark.engine
@pytest.mark.parametrize(("password", "login"), [("", "earlier.test"), ("secret", "registry.test")])
def test_a_pin_uses_the_runners_engine_and_without_a_password_its_logins(
    tmp_path, monkeypatch, password, login
):
    settings = json.dumps({"auths": {"earlier.test": {"auth": "bWU6cHc="}}})
    programs = {"venv/bin/harness": SHOW_SETTINGS, "venv/bin/docker": DOCKER}
    write(tmp_path, {**programs, "own/config.json": settings})
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "own"))
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    socket = f"unix://{tmp_path}/rootless.sock"
    for words in (["create", "rootless", f"--docker=host={socket}"], ["use", "rootless"]):
        subprocess.run(["docker", "context", *words], check=True)
    run_step("Pin and push", tmp_path, REPOSITORY="registry.test/a", GLOB="a", PASSWORD=password)
    assert json.loads((tmp_path / "report/pin.json").read_text()) == [socket, [login]]
