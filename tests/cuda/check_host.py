"""Check this machine's GPUs with no engine and no index, and print a record to paste into an issue.

    python -m tests.cuda.check_host [PYTHON]

PYTHON must have torch, JAX or TensorFlow. The default is the first on PATH that has one.
Exits 0 if every check passed, 1 if one failed, and 3 if one could not be made.
"""

# ruff: noqa: T201

import json
import os
import platform
import shutil
import subprocess
import sys
import time
from importlib.resources import files
from pathlib import Path

from packaging.utils import canonicalize_name

from harness.cuda.frameworks import gpu_frameworks
from harness.cuda.gpus import caveat, incompatibility
from harness.cuda.tables import series
from harness.cuda.versions import from_wheels, known_pair
from harness.pipeline.scheduler import Scheduler
from harness.runtime.local.host import visible_gpus

PROBE = files("harness.cuda") / "in_image/probe.py"
PROBE_SECONDS = 1800
LIST_PACKAGES = (
    "import json; from importlib.metadata import distributions;"
    "print(json.dumps({each.metadata['Name']: each.version for each in distributions()}))"
)
OK, FAILED, UNTESTED = "ok", "FAILED", "not tested"


class Busy(Exception):
    """The GPU is held, so a cell would wait for it."""


def packages_of(python):
    """Return its packages' versions by name; none if it does not run."""
    if not shutil.which(python):
        return {}
    done = subprocess.run([python, "-c", LIST_PACKAGES], capture_output=True, text=True)
    listed = json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else {}
    return {canonicalize_name(name): version for name, version in listed.items()}


def find_python(named):
    """Return the first Python that has a GPU framework, with its packages."""
    on_path = [f"{folder}/python3" for folder in os.get_exec_path()]
    for python in named or [sys.executable, *on_path]:
        versions = packages_of(python)
        if gpu_frameworks(versions):
            return python, versions
    return None, {}


def hold(gpus):
    """Hold one of these GPUs as a cell does, but raise `Busy` where a cell would wait."""

    def give_up():
        raise Busy

    return Scheduler(1, 0, give_up).gpus(gpus, 1)


def check_lock(held):
    try:
        with hold([held]):
            return "lock", FAILED, f"a second cell was given {held} as well"
    except Busy:
        return "lock", OK, f"a second cell waits for {held}"


def check_fit(versions, gpu, driver):
    present = gpu_frameworks(versions)
    bundled = from_wheels(versions, present)
    pair = bundled.pair if bundled else known_pair(present[0])
    if pair is None:
        return "fit", UNTESTED, "the packages do not say which CUDA they use"
    cuda, cudnn = str(series(pair.cuda)), pair.cudnn and str(series(pair.cudnn))
    if reason := incompatibility(cuda, cudnn, versions, gpu, driver):
        return "fit", FAILED, reason
    return "fit", OK, f"CUDA {cuda}, cuDNN {cudnn}. {caveat(cuda, gpu, driver) or ''}".strip()


def run_probe(python, visible):
    """Return whether the probe passed, and its last line."""
    env = os.environ | {"CUDA_VISIBLE_DEVICES": visible}
    try:
        done = subprocess.run(
            [python, str(PROBE)], env=env, capture_output=True, text=True, timeout=PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return False, f"it had not ended after {PROBE_SECONDS} s"
    return done.returncode == 0, (done.stdout or done.stderr).strip().rpartition("\n")[2]


def check_probe(python, gpu):
    began = time.monotonic()
    passed, said = run_probe(python, gpu.uuid)
    if not passed:
        return "probe", FAILED, said
    libraries = sorted({Path(path).name for path in json.loads(said)["libraries"]})
    return "probe", OK, f"{time.monotonic() - began:.0f} s, with {', '.join(libraries)}"


def check_hidden_gpu(python):
    passed, said = run_probe(python, "-1")
    return "probe, GPU hidden", FAILED if passed else OK, "it passed on the CPU" if passed else said


def checks(named):
    """Yield each check's name, status and detail."""
    host = visible_gpus()
    if not host.gpus:
        yield "discovery", UNTESTED, host.absence
    for gpu in host.gpus:
        yield "discovery", OK, f"{gpu}, compute capability {gpu.capability}, driver {host.driver}"
    python, versions = find_python(named)
    if python:
        yield "frameworks", OK, ", ".join(map(str, gpu_frameworks(versions)))
    else:
        remedy = "name a Python that has one in GPU_PYTHON"
        yield "frameworks", UNTESTED, f"no CUDA build of torch, JAX or TensorFlow; {remedy}"
    if not host.gpus:
        return
    try:
        with hold(host.gpus) as [gpu]:
            yield check_lock(gpu)
            if python:
                yield check_fit(versions, gpu, host.driver)
                yield check_probe(python, gpu)
                yield check_hidden_gpu(python)
    except Busy:
        yield "lock", UNTESTED, "other harness runs hold every GPU"


def main(named):
    print(f"GPU check on {platform.platform()}\n\n| check | result | detail |\n|---|---|---|")
    statuses = set()
    for name, status, detail in checks(named):
        print(f"| {name} | {status} | {detail.replace('|', '/')} |", flush=True)
        statuses.add(status)
    if FAILED in statuses:
        return 1
    return 3 if UNTESTED in statuses else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
