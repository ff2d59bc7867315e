"""What makes the workflows fit for a shared, self-hosted runner."""

import re
import tomllib

import pytest

from tests.actions.simulator import ROOT, read_yaml

WORKFLOWS = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob(".github/workflows/*"))
EXAMPLE = "examples/github-workflow.yml"


def steps_of(path):
    document = read_yaml(path)
    holders = document["jobs"].values() if "jobs" in document else [document["runs"]]
    return [step for holder in holders for step in holder["steps"]]


@pytest.mark.parametrize("path", [*WORKFLOWS, EXAMPLE, "action.yml"])
def test_actions_are_pinned_and_no_expression_is_pasted_into_a_shell(path):
    for step in steps_of(path):
        assert "${{" not in step.get("run", "")
        assert re.fullmatch(r"\./|[\w/-]+@[0-9a-f]{40}", step.get("uses", "./"))


@pytest.mark.parametrize("path", [*WORKFLOWS, EXAMPLE])
def test_no_fork_can_start_a_job_on_a_self_hosted_runner(path):
    workflow = read_yaml(path)
    self_hosted = any("self-hosted" in str(job["runs-on"]) for job in workflow["jobs"].values())
    allowed = {"schedule", "workflow_dispatch"} if self_hosted else {"push", "pull_request"}
    assert set(workflow["on"]) <= allowed


@pytest.mark.parametrize("path", [*WORKFLOWS, EXAMPLE])
def test_only_the_pin_job_may_write_and_every_job_ends(path):
    workflow = read_yaml(path)
    for name, job in workflow["jobs"].items():
        extra = {"packages": "write"} if name == "pin" else {}
        assert job.get("permissions", workflow["permissions"]) == {"contents": "read", **extra}
        assert job["timeout-minutes"] > 0


def test_the_workflow_to_copy_is_the_one_that_is_tested():
    example = read_yaml(EXAMPLE)
    for job in example["jobs"].values():
        assert job["steps"][-1]["uses"].startswith("OWNER/repro-harness@")
        job["steps"][-1]["uses"] = "./"
    assert example == read_yaml(".github/workflows/matrix.yml")


def test_the_action_sets_up_the_uv_that_the_harness_depends_on():
    (step,) = (step for step in steps_of("action.yml") if "setup-uv" in step.get("uses", ""))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"uv=={step['with']['version']}" in project["dependencies"]
