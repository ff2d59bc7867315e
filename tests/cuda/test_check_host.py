"""The check that needs no engine, against stand-ins for nvidia-smi and torch."""

import os
import secrets
import sys

import pytest

from tests.cuda import check_host
from tests.cuda.test_probe import TORCH, WORKING


@pytest.fixture
def record(tmp_path, monkeypatch, capsys):
    def run(capability, **torch):
        row = f"0, GPU-{secrets.token_hex()}, Stand-in, 580.65.06, 81559, {capability}"
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{row if capability else ''}'")
        (tmp_path / "nvidia-smi").chmod(0o755)
        visible = "int(os.environ['CUDA_VISIBLE_DEVICES'] != '-1')"
        (tmp_path / "torch.py").write_text(TORCH.format(**WORKING | {"gpus": visible} | torch))
        (tmp_path / "torch-2.8.0.dist-info").mkdir()
        (tmp_path / "torch-2.8.0.dist-info/METADATA").write_text("Name: torch\nVersion: 2.8+cu128")
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        code = check_host.main([sys.executable])
        rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[4:]]
        return code, {name.removeprefix("| "): status for name, status, _ in rows}

    return run


def test_a_sound_host_passes_every_check(record):
    names = ["discovery", "frameworks", "lock", "fit", "probe", "probe, GPU hidden"]
    assert record("9.0") == (0, dict.fromkeys(names, "ok"))


def test_a_gpu_that_cannot_be_used_fails(record):
    code, statuses = record("6.1", elementwise="fail('no kernel image')")
    assert (code, statuses["fit"], statuses["probe"]) == (1, "FAILED", "FAILED")


def test_no_gpu_is_no_pass(record):
    assert record(None) == (3, {"discovery": "not tested", "frameworks": "ok"})
