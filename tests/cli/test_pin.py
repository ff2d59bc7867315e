"""`pin` and `verify` as users run them, on images that hold only six."""

import hashlib
import json
import secrets
import shutil
from datetime import datetime

import pytest

from harness.cuda.gpus import parse_gpus
from harness.events import ignore
from harness.matrix.load import load_matrix
from harness.pin.model import Pin, Waivers
from harness.pin.qualify import Refusal, qualify, qualify_newest
from harness.pin.verify import verify
from harness.pipeline import Options, Pipeline
from harness.pipeline.devices import Devices
from harness.run import legacy
from harness.run.observation import Observation
from harness.runtime.docker.classic_builder import BuildRequest, build_image
from harness.runtime.docker.container import ContainerSpec, run_once

pytestmark = pytest.mark.engine

MATRIX = """
version: 1
defaults: {python: 3.11, as_of: 2024-03-20}
environments:
  GROUP: {packages: {six: [1.15.0, 1.16.0]}}
scenarios:
"""
SIZE = "  size: {script: size.py, metrics: {size: {max: 5}}}\n"
# six's importer got find_spec in 1.16.
OLD_IMPORTER = """
  old-importer:
    command: python -c "import six; assert not hasattr(six._importer, 'find_spec')"
    expect: {GROUP-1.16.0: fail}
"""


class Project:
    """Its environments have names of their own, and so have the tags of its pins."""

    def __init__(self, folder, harness_cli):
        self.folder = folder
        self.group = f"six{secrets.token_hex(4)}"
        self.old, self.new = f"{self.group}-1.15.0", f"{self.group}-1.16.0"
        self._cli = harness_cli
        folder.mkdir()
        (folder / "size.py").write_text("print('metric size=3')")

    def describe(self, scenarios, matrix=MATRIX):
        (self.folder / "matrix.yaml").write_text((matrix + scenarios).replace("GROUP", self.group))

    def run(self, code, *arguments):
        done = self._cli(*arguments, cwd=self.folder)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def pin(self, *arguments):
        return json.loads(self.run(0, "pin", *arguments, "--json").stdout)

    @property
    def runs(self):
        return list(self.folder.glob(".harness/runs/*/*/observation.json"))


@pytest.fixture
def project(engine, harness_cli, tmp_path):
    project = Project(tmp_path / "project", harness_cli)
    yield project
    for image in engine.api.images("harness-pin"):
        for tag in image["RepoTags"]:
            if project.group in tag:
                engine.remove_image(tag)


def test_the_image_that_passed_is_pinned_and_is_fit_for_production(project, engine):
    project.describe(SIZE)
    said = project.run(0, "pin", project.new).stdout
    pin = json.loads((project.folder / "pins" / f"{project.new}.json").read_text())
    image = engine.find_image(pin["tag"])
    assert pin["image"] == pin["evidence"][0]["image"] == image.id
    assert said.splitlines()[-1] == f"FROM {pin['tag']}"
    assert pin["packages"]["six"] == pin["lock"]["packages"][0]["version"] == "1.16.0"
    assert pin["host"]["cores"] > 0
    assert project.pin(project.new)["image"] == image.id
    assert len(project.runs) == 1

    lock = (project.folder / "images" / project.new / "lock.json").read_bytes()
    assert image.labels["dev.repro-harness.lock"] == f"sha256:{hashlib.sha256(lock).hexdigest()}"
    assert image.labels["dev.repro-harness.environment"] == project.new
    assert datetime.fromisoformat(image.labels["org.opencontainers.image.created"]) <= image.created

    names = ("size.py", ".cache", ".netrc", "netrc", "*.deb", "*_Packages*", "*.conda")
    names += ("authorities.pem", "host.sh", "with-host", "install-wheels", "uv", "rattler")
    leftovers = " -o ".join(f"-name '{name}'" for name in names)
    script = f"""
        python -c 'import os, six; print(os.getuid())'
        python -m pip freeze
        find / -xdev {leftovers} -o -path '/usr/bin/python*' -o -path '/tmp/*' ! -empty
        grep -h '"url".*://' /opt/env/conda-meta/*.json
    """
    found = run_once(engine, ContainerSpec(image.id, ["sh", "-c", script])).stdout
    assert found.decode().split() == ["65534", "six==1.16.0"]

    history = engine.api.history(image.id)
    assert not any("with-host" in layer["CreatedBy"] for layer in history)
    assert len([layer for layer in history if layer["Size"]]) == 2  # the base, and /opt/env

    sbom = json.loads((project.folder / "pins" / f"{project.new}.cdx.json").read_text())
    purls = {each.get("purl", "").partition("@")[0] for each in sbom["components"]}
    assert {"pkg:pypi/six", "pkg:pypi/pip", "pkg:conda/python", "pkg:deb/debian/libc6"} <= purls


def test_an_expected_failure_stops_a_pin_unless_it_is_waived(project):
    project.describe(SIZE + OLD_IMPORTER)
    assert "old-importer: fail, as the matrix expects" in project.run(1, "pin", project.new).stderr
    assert not (project.folder / "pins").exists()
    assert project.pin("--newest", "six*")["environment"] == project.old
    pin = project.pin("--newest", "six*", "--waive", "old-importer")
    assert (pin["environment"], pin["waived"]["scenarios"]) == (project.new, ["old-importer"])
    assert [each["scenario"] for each in pin["evidence"]] == ["size"]


def test_a_host_fault_in_the_newest_pins_no_older_one(project, monkeypatch):
    project.describe(SIZE)
    matrix = load_matrix(project.folder / "matrix.yaml")
    spoilt = Observation(ending="fault", fault="any wording at all")
    monkeypatch.setattr("harness.pipeline.sampler.observe", lambda *_, **__: spoilt)
    options = Options(output=project.folder / "results")
    with Pipeline.of(matrix, options) as pipeline, pytest.raises(Refusal) as refusal:
        qualify_newest(pipeline, matrix, list(matrix.environments.values()), Waivers())
    assert refusal.value.exit_code == 3
    assert refusal.value.cause.startswith(f"{project.new} could not be tested here")
    assert len(project.runs) == 1


def test_of_an_earlier_releases_runs_only_the_failures_count(project):
    project.describe(SIZE)
    done = project.run(0, "build-and-run", "-e", project.new, "--json")
    image = json.loads(done.stdout)["cells"][0]["image"]
    scenario = load_matrix(project.folder / "matrix.yaml").scenarios["size"]
    folder = project.runs[0].parents[1]
    earlier = folder.rename(folder.with_name(legacy.run_fingerprint(scenario, image, "cpu")))
    project.run(0, "build-and-run", "-e", project.new, "--resume")
    assert len(project.runs) == 2
    (file,) = earlier.glob("*/observation.json")
    file.write_text('{"version": 1, "ending": "exit", "exit_code": 1}')
    assert "passed, but a stored result" in project.run(3, "pin", project.new).stderr


def test_a_failure_in_another_build_of_the_environment_stops_a_pin(project, engine):
    project.describe(SIZE)
    done = project.run(0, "build-and-run", "-e", project.new, "--json")
    image = json.loads(done.stdout)["cells"][0]["image"]
    scenario = load_matrix(project.folder / "matrix.yaml").scenarios["size"]
    runs = project.runs[0].parents[2]

    def fail_in(instruction):
        tag = f"harness-pin:{project.group}-{secrets.token_hex(2)}"
        other = build_image(engine, BuildRequest(f"FROM {image}\n{instruction}", tag=tag))
        run = runs / legacy.run_fingerprint(scenario, other, "cpu") / "1"
        run.mkdir(parents=True)
        failure = {"version": 1, "ending": "exit", "exit_code": 0, "metrics": {"size": 9}}
        (run / "observation.json").write_text(json.dumps(failure))

    fail_in("ENV ANOTHER=environment")
    project.pin(project.new)
    fail_in("LABEL another=template")
    assert "passed, but a stored result" in project.run(1, "pin", project.new).stderr


def test_what_cannot_qualify_is_refused_before_anything_is_built(project):
    project.describe(SIZE, MATRIX.replace("defaults: {", "defaults: {cuda: 12.2, "))
    assert "--newest" in project.run(2, "pin", "six*").stderr
    assert "`size`" in project.run(2, "pin", project.new, "--waive", "sise").stderr
    assert "at least one pass" in project.run(3, "pin", project.new, "--waive", "size").stderr
    assert "--waive-gpu" in project.run(3, "pin", project.new, "--device", "cpu").stderr
    assert not (project.folder / "images").exists()


def test_a_stored_failure_stops_a_pin_though_the_last_run_passed(project):
    project.describe(SIZE)
    project.run(0, "build-and-run", "-e", project.new)
    (earlier,) = project.runs
    project.run(0, "build-and-run", "-e", project.new)
    run = json.loads(earlier.read_text())
    earlier.write_text(json.dumps({**run, "metrics": {"size": 9}}))
    assert "a stored result on the CPU is fail" in project.run(1, "pin", project.new).stderr
    earlier.write_text(json.dumps({**run, "ending": "fault", "fault": "the engine stopped"}))
    assert project.pin(project.new)["evidence"][0]["status"] == "pass"


def test_a_failure_on_an_input_that_has_since_been_mended_is_forgotten(project):
    scenarios = """
  save: {command: "echo WORD > $HARNESS_OUTPUT/model", environments: [GROUP-1.15.0]}
  load:
    command: grep good $HARNESS_INPUT/model
    environments: [GROUP-1.16.0]
    input: {scenario: save, environment: GROUP-1.15.0}
"""
    project.describe(scenarios.replace("WORD", "bad"))
    assert "load: fail" in project.run(1, "pin", project.new).stderr
    project.describe(scenarios.replace("WORD", "good"))
    assert [each["scenario"] for each in project.pin(project.new)["evidence"]] == ["load"]


def test_a_changed_script_or_rule_makes_the_evidence_stale(project):
    project.describe(SIZE)
    project.pin(project.new)
    project.describe(SIZE.replace("max: 5", "max: 4"))
    assert "the evidence is stale" in project.run(3, "verify", project.new).stdout
    (project.folder / "size.py").write_text("print('metric size=9')")
    assert "size: fail" in project.run(1, "verify", project.new).stdout
    assert "size: fail" in project.run(1, "pin", project.new).stderr


def test_verify_needs_only_the_pin_and_the_scenarios(project, harness_cli, tmp_path):
    project.describe(SIZE)
    pin = project.pin(project.new)
    for state in (".harness", "images"):
        shutil.rmtree(project.folder / state)
    project.describe(SIZE, MATRIX.replace("[1.15.0, 1.16.0]", "1.17.0"))
    file = project.folder / "pins" / f"{project.new}.json"
    found = json.loads(harness_cli("verify", file, "--json", cwd=tmp_path).stdout)
    assert (found["image"], found["verification"]["outcome"]) == (pin["image"], "verified")
    assert len(project.runs) == 1
    assert not (project.folder / "images").exists()

    project.describe(SIZE.replace("size: {script", "renamed: {script"))
    assert "size: it is no longer in the matrix" in project.run(3, "verify", file).stdout
    (project.folder / "matrix.yaml").unlink()
    assert "No scenario ran" in project.run(3, "verify", file).stdout
    pin["lock"]["packages"][0]["version"] = "1.15.0"
    file.write_text(json.dumps(pin))
    assert "six is 1.16.0, not 1.15.0" in project.run(1, "verify", file).stdout


@pytest.mark.slow
def test_a_cuda_image_is_pinned_with_no_gpu_only_by_a_waiver(project):
    bare = "cudnn: none, omit: [cublas, cufft, curand, cusolver, cusparse, nvrtc, cupti, nccl]"
    project.describe(SIZE, MATRIX.replace("defaults: {", f"defaults: {{cuda: 12.2, {bare}, "))
    pin = project.pin(project.new, "--waive-gpu")
    assert (pin["waived"]["gpu"], pin["evidence"][0]["device"]) == (True, "cpu")
    assert "waived by the pin: the GPU" in project.run(0, "verify", project.new).stdout

    pin["waived"]["gpu"], pin["evidence"][0]["device"] = False, "gpu"
    (project.folder / "pins" / f"{project.new}.json").write_text(json.dumps(pin))
    said = project.run(3, "verify", project.new, "--device", "cpu").stdout
    assert "the pin's evidence is from a GPU" in said

    # The same on a host with no GPU, whatever this one has.
    matrix, pins = load_matrix(project.folder / "matrix.yaml"), project.folder / "pins"
    with Pipeline.of(matrix, Options(output=project.folder / "results")) as pipeline:
        pipeline.devices = Devices(lambda: parse_gpus("No devices were found"), ignore)
        found = verify(pipeline, Pin.read(pins / f"{project.new}.json"), pins, matrix)
        assert found.exit_code == 3
        assert found.unchecked[0].startswith("size: skipped")
        with pytest.raises(Refusal, match="needs evidence from a GPU") as refusal:
            qualify(pipeline, matrix, matrix.environments[project.new], Waivers())
        assert refusal.value.exit_code == 3
