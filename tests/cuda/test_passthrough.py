"""A GPU request followed through a real engine, up to where a driver would answer."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.engine

# NVIDIA's runtime wheel is a whole, real CUDA in one megabyte.
MATRIX = """
version: 1
environments:
  runtime: {python: "3.11", packages: {nvidia-cuda-runtime-cu12: 12.3.101}, cuda: auto}
scenarios:
  hello: {command: [python, -c, "print('the scenario ran')"]}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, harness_cli):
    """The folder, and what the doctor said once it had built the image."""
    folder = tmp_path_factory.mktemp("passthrough")
    (folder / "matrix.yaml").write_text(MATRIX)
    done = harness_cli("doctor", "runtime", "--json", cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder, json.loads(done.stdout)


def test_the_doctor_loads_the_cuda_that_was_laid_out(project):
    details = {each["check"]: each["detail"] for each in project[1]["findings"]}
    assert details["libraries"] == "All load: libcudart.so.12"
    assert details["CUDA"] == "12.3 is loaded."


def test_the_chosen_card_is_passed_and_an_unusable_one_is_an_error(
    project, engine, private_engine, harness_cli, tmp_path
):
    folder, diagnosis = project
    hook = tmp_path / "nvidia-container-runtime-hook"
    shutil.copy(Path(__file__).with_name("stand_in_hook.py"), hook)
    hook.chmod(0o755)
    private = private_engine(path_first=tmp_path)
    [image] = engine.find_image(diagnosis["image"]).tags
    bases = [tag for tag in ("harness-debian:12-amd64", "debian:12-slim") if engine.find_image(tag)]
    private.copy_images(image, *bases)

    def calls():
        log = tmp_path / "calls.jsonl"
        lines = log.read_text().splitlines()
        log.unlink()
        return [without_empty_values(json.loads(line)) for line in lines]

    def run(gpu, status):
        done = harness_cli("build-and-run", "--gpus", gpu, "--json", cwd=folder, env=private.env)
        [cell] = json.loads(done.stdout)["cells"]
        assert (done.returncode, cell["status"], cell["device"]) == (3, status, "gpu")
        return cell

    for value in ("all", "device=1"):
        docker = ["docker", "--host", private.host, "run", "--rm", "--network", "none"]
        subprocess.run([*docker, "--gpus", value, image, "true"], check=True)
    for_all, for_one = calls()
    assert for_one["visible"] == "1"

    cell = run("1", "error")
    assert calls() == [for_all, for_one]
    assert "sees no GPU" in cell["reason"]
    assert "the scenario ran" not in (folder / "results" / cell["log"]).read_text()

    assert "compute capability 3.7, and CUDA 12.3 starts at 5.0" in run("0", "skipped")["reason"]
    assert calls() == [for_all]

    done = harness_cli("doctor", "runtime", "--json", cwd=folder, env=private.env)
    statuses = {each["check"]: each["status"] for each in json.loads(done.stdout)["findings"]}
    assert (done.returncode, statuses["fit"], statuses["probe"]) == (1, "warning", "problem")


def without_empty_values(call):
    """To the engine, a null and an empty list are the same."""
    requests = [{key: value for key, value in each.items() if value} for each in call["requests"]]
    return call | {"requests": requests}
