"""What only a GPU can show. Each environment is an image of 5 GB or more."""

import json

import pytest

from harness.pipeline import Pipeline

pytestmark = [pytest.mark.engine, pytest.mark.gpu]

MATRIX = """
version: 1
environments:
  tensorflow: {python: "3.11", as_of: 2024-03-20, packages: {tensorflow: 2.16.1}, cuda: auto}
  torch: {python: "3.11", as_of: 2025-07-01, packages: {torch: 2.7.1}, cuda: auto}
  libdevice:
    python: "3.8"
    as_of: 2022-11-10
    packages: {tensorflow: 2.9.2}
    cuda: 11.6
    variants: {found: {}, hidden: {omit: [libdevice]}}
scenarios:
  nothing:
    command: [python, -c, pass]
    environments: [tensorflow, torch]
  blinded:
    command: [python, -c, pass]
    environments: [tensorflow, torch]
    env: {CUDA_VISIBLE_DEVICES: "-1"}
  floormod:
    script: floormod.py
    environments: [libdevice-*]
    symptom: libdevice not found
    expect: {libdevice-hidden: fail}
"""
FLOORMOD = """
import tensorflow as tf
tf.function(tf.math.floormod, jit_compile=True)(tf.constant(3.0), tf.constant(2.0))
"""


@pytest.fixture(scope="module")
def cells(tmp_path_factory, harness_cli):
    folder = tmp_path_factory.mktemp("gpu")
    with Pipeline(folder) as pipeline:
        if absence := pipeline.devices.host.absence:
            pytest.skip(f"needs a real GPU: {absence}")
    (folder / "matrix.yaml").write_text(MATRIX)
    (folder / "floormod.py").write_text(FLOORMOD)

    def run(scenario, environment):
        options = ("--environment", environment, "--device", "gpu", "--json")
        [cell] = json.loads(harness_cli("build-and-run", scenario, *options, cwd=folder).stdout)[
            "cells"
        ]
        return cell

    return run


@pytest.mark.parametrize("environment", ["tensorflow", "torch"])
def test_a_cell_records_its_gpu_and_libraries(cells, environment):
    cell = cells("nothing", environment)
    assert cell["status"] == "pass", cell["reason"]
    assert len(cell["gpu"]["cards"]) == 1
    loaded = " ".join(cell["gpu"]["libraries"])
    assert "libcublas" in loaded
    assert "libcudnn" in loaded


@pytest.mark.parametrize("environment", ["tensorflow", "torch"])
def test_falling_back_to_the_cpu_is_an_error(cells, environment):
    cell = cells("blinded", environment)
    assert cell["status"] == "error"
    assert "sees no GPU" in cell["reason"]


@pytest.mark.parametrize(("libdevice", "status"), [("found", "pass"), ("hidden", "fail")])
def test_the_probe_leaves_a_missing_libdevice_to_the_scenario(cells, libdevice, status):
    cell = cells("floormod", f"libdevice-{libdevice}")
    assert cell["status"] == status, cell["reason"]
