"""The probe's decisions, against stand-ins for torch and TensorFlow."""

import json
import subprocess
import sys
from importlib.resources import files

import pytest

PROBE = files("harness.cuda") / "in_image" / "probe.py"
TORCH = """
import atexit, os
from types import SimpleNamespace as Namespace
atexit.register(print, "a log line at shutdown")
version = Namespace(cuda={cuda!r})
cuda = Namespace(is_available=lambda: {gpus} > 0, device_count=lambda: {gpus})
backends = Namespace(cudnn=Namespace(version=lambda: {cudnn}))
def fail(message): raise RuntimeError(message)
class Result(list):
    def cpu(self): return self
    def reshape(self, size): return self
    def tolist(self): return self
class tensor:
    def __init__(self, rows, device): assert device.startswith("cuda:")
    def view(self, *shape): return self
    def mm(self, other): {during}; return Result({product})
    def __mul__(self, other): return Result({elementwise})
nn = Namespace(functional=Namespace(conv2d=lambda *tensors: Result({convolution})))
"""
WORKING = {
    "cuda": "12.1",
    "gpus": 1,
    "cudnn": 8902,
    "during": "pass",
    "product": [7, 10, 15, 22],
    "elementwise": [1, 4, 9, 16],
    "convolution": [37, 47.001, 67, 77],
}


def probe(folder, env=(), omitted=(), **torch):
    settings = WORKING | torch
    (folder / "torch.py").write_text(TORCH.format(**settings))
    done = subprocess.run(
        [sys.executable, "-S", PROBE, *omitted],
        env={"PYTHONPATH": str(folder), **dict(env)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout.splitlines()[-1]


def add_tensorflow(folder, built_with_cuda):
    client = folder / "tensorflow" / "python" / "client"
    client.mkdir(parents=True)
    (client / "device_lib.py").write_text("def list_local_devices(): return []")
    source = f"class test: is_built_with_cuda = staticmethod(lambda: {built_with_cuda})"
    (folder / "tensorflow" / "__init__.py").write_text(source)


def test_success_lists_the_cuda_files_that_are_mapped(tmp_path):
    library = tmp_path / "libcudnn.so.8"
    library.write_bytes(b"0" * 4096)
    during = f"import mmap; os.kept = mmap.mmap(os.open('{library}', os.O_RDWR), 0)"
    status, line = probe(tmp_path, during=during)
    assert (status, json.loads(line)) == (0, {"libraries": [str(library)]})


@pytest.mark.parametrize(
    ("torch", "reason"),
    [
        ({"gpus": 0}, "torch sees no GPU"),
        ({"cuda": None}, "torch is a build without CUDA"),
        ({"product": [0, 0, 0, 0]}, "a matrix product on cuda:0: it gave [0, 0, 0, 0]"),
        ({"elementwise": "fail('CUDA_ERROR_INVALID_PTX')"}, "an elementwise kernel on cuda:0"),
        ({"convolution": "fail('CUDNN_STATUS_ARCH_MISMATCH')"}, "a convolution on cuda:0"),
        ({"convolution": "[float('nan')] * 4"}, "it gave [nan"),
        ({"cudnn": "fail('not compatible with devices with SM < 7.5')"}, "SM < 7.5"),
        ({"product": "fail('ptxas: cannot be compiled to future architecture')"}, "future"),
        ({"during": "raise RuntimeError('no kernel\\nimage')"}, "RuntimeError: no kernel image"),
        ({"during": "os.kill(os.getpid(), 9)"}, "torch crashed"),
        ({"during": "print('bye', flush=True); os._exit(0)"}, "torch crashed"),
    ],
)
def test_anything_else_fails_with_its_reason_last(tmp_path, torch, reason):
    status, line = probe(tmp_path, **torch)
    assert status == 1
    assert reason in line


@pytest.mark.parametrize("said", ["libdevice not found", "ptxas fatal: Unsupported .version 8.4"])
def test_a_broken_compiler_is_left_to_the_scenario(tmp_path, said):
    assert probe(tmp_path, elementwise=f"fail({said!r})")[0] == 0
    assert probe(tmp_path, elementwise=f"fail({said!r})", convolution=[])[0] == 1


def test_an_omitted_library_is_left_to_the_scenario(tmp_path):
    assert probe(tmp_path, omitted=["cudnn"], convolution="os._exit(134)")[0] == 0
    assert probe(tmp_path, omitted=["ptxas"], convolution="os._exit(134)")[0] == 1
    assert probe(tmp_path, omitted=["cudnn"], product=[])[0] == 1


def test_a_cpu_build_may_stand_beside_one_that_works(tmp_path):
    add_tensorflow(tmp_path, built_with_cuda=False)
    assert probe(tmp_path)[0] == 0
    assert probe(tmp_path, {"KERAS_BACKEND": "tensorflow"})[0] == 1


def test_each_gpu_build_must_work_unless_keras_names_one(tmp_path):
    add_tensorflow(tmp_path, built_with_cuda=True)
    assert probe(tmp_path) == (1, "tensorflow sees no GPU, and would run on the CPU")
    assert probe(tmp_path, {"KERAS_BACKEND": "torch"})[0] == 0
