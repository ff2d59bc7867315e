"""TensorFlow with six Keras releases: the harness, hand-written Dockerfiles, and nox."""

import os
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from unittest import mock

from benchmarks.measuring import HARNESS, Figure, median_seconds, seconds
from benchmarks.workbench import Workbench
from harness import load_matrix
from harness.pipeline import Pipeline

PYTHON = "3.11"
AS_OF = "2024-08-31"
NOXFILE = """
import nox

@nox.session(venv_backend="uv")
@nox.parametrize("pin", {pins})
def imports(session, pin):
    session.install("--exclude-newer={as_of}", "{fixed}", pin)
    session.run("python", "-c", "{code}")
"""


@dataclass(frozen=True)
class Workload:
    """One package that stays the same, and the releases of another."""

    fixed: str
    varied: str
    releases: tuple[str, ...]
    one_more: str
    code: str

    def pin(self, release: str) -> str:
        return f"{self.varied}=={release}"


KERAS = Workload(
    "tensorflow-cpu==2.16.1",
    "keras",
    ("3.0.5", "3.1.1", "3.2.1", "3.3.3", "3.4.1", "3.5.0"),
    "3.6.0",
    "import tensorflow, keras",
)
TINY = Workload("idna==3.4", "six", ("1.15.0", "1.16.0"), "1.14.0", "import idna, six")


def in_images(workload: Workload) -> Iterator[Figure]:
    with Workbench(cold=workload is not TINY) as bench:
        python = bench.ready_python(PYTHON)
        _write_matrix(bench, workload, workload.releases, base=bench.base)
        run = (*HARNESS, "build-and-run")
        cold = seconds(run, bench.folder, bench.variables)
        disk = bench.megabytes(bench.images(), python)
        by_hand = sum(_build_by_hand(bench, python, workload, each) for each in workload.releases)
        theirs = [f"{bench.name}:{release}" for release in workload.releases]
        runs = (f"docker run --rm {tag} python -c '{workload.code}'" for tag in theirs)
        loop = ("sh", "-ec", "; ".join(runs))
        hand_cold = by_hand + seconds(loop, bench.folder)
        yield Figure("cold run in images", cold, "nox with uv", _nox(bench, workload), "s", 0.9)
        yield Figure("the same", cold, "a Dockerfile each", hand_cold, "s", 0.25)
        their_disk = bench.megabytes(theirs, python)
        yield Figure("its disk", disk, "a Dockerfile each", their_disk, "MB", 0.2)

        commands = [run, (*run, "--jobs=1"), loop]
        warm, single, looped = median_seconds(commands, bench.folder, 3, bench.variables)
        yield Figure("warm run", warm, "a loop of `docker run`", looped, "s", 0.7)
        yield Figure("with one job", single, "the same", looped, "s", 1.1)


def without_docker(workload: Workload) -> Iterator[Figure]:
    with Workbench(cold=workload is not TINY) as bench:
        run = (*HARNESS, "build-and-run", "--runtime=local")
        bench.write_matrix({"python": PYTHON}, ["pass"])
        seconds(run, bench.folder, bench.variables)  # nox, too, starts with its Python ready
        _write_matrix(bench, workload, workload.releases)
        cold = seconds(run, bench.folder, bench.variables)
        name = "cold run, `--runtime local`"
        yield Figure(name, cold, "nox with uv", _nox(bench, workload), "s", 0.6)


def one_more(workload: Workload) -> Iterator[Figure]:
    with Workbench(cold=workload is not TINY) as bench:
        python = bench.ready_python(PYTHON)
        _write_matrix(bench, workload, workload.releases, base=bench.base)
        disk = bench.megabytes(bench.images(), python)
        _write_matrix(bench, workload, (*workload.releases, workload.one_more), base=bench.base)
        ours = seconds((*HARNESS, "build"), bench.folder, bench.variables)
        added = bench.megabytes(bench.images(), python) - disk
        by_hand = _build_by_hand(bench, python, workload, workload.one_more)
        yield Figure("`build` of one more release", ours, "a Dockerfile", by_hand, "s", 0.1)
        yield Figure("its disk", added, "the allowance", 30, "MB", 1)


def search_step(workload: Workload) -> Iterator[Figure]:
    """Lock and install as a search does, in one process. The first step fills the store."""
    with (
        Workbench(cold=workload is not TINY) as bench,
        mock.patch.dict(os.environ, bench.variables),
    ):
        python = bench.ready_python(PYTHON)
        _write_matrix(bench, workload, workload.releases, base=bench.base)
        matrix, steps, lock = load_matrix(bench.folder / "matrix.yaml"), [], None
        with Pipeline.of(matrix) as pipeline:
            for environment in matrix.environments.values():
                began = time.perf_counter()
                lock = pipeline.lock(environment, lock)
                pipeline.build(environment, lock, throwaway=True)
                steps.append(time.perf_counter() - began)
        by_hand = _build_by_hand(bench, python, workload, workload.releases[-1])
        step = statistics.median(steps[1:])
        yield Figure("a search's step, without its run", step, "a Dockerfile", by_hand, "s", 0.04)


def _write_matrix(
    bench: Workbench, workload: Workload, releases: Sequence[str], **keys: str
) -> None:
    name, version = workload.fixed.split("==")
    packages = {name: version, workload.varied: list(releases)}
    group = {"python": PYTHON, "as_of": AS_OF, "packages": packages, **keys}
    bench.write_matrix(group, [workload.code])


def _build_by_hand(bench: Workbench, python: str, workload: Workload, release: str) -> float:
    with_pip = bench.build("pip", f"FROM {python}\nLABEL run={bench.name}\nRUN python -m ensurepip")
    install = f"python -m pip install --no-cache-dir {workload.fixed} {workload.pin(release)}"
    context = bench.folder / release
    context.mkdir()
    (context / "Dockerfile").write_text(f"FROM {with_pip}\nRUN with-host {install}\n")
    network = f"--network={bench.network.docker_network()}"
    return seconds(("docker", "build", network, "-t", f"{bench.name}:{release}", "."), context)


def _nox(bench: Workbench, workload: Workload) -> float:
    pins = [workload.pin(release) for release in workload.releases]
    text = NOXFILE.format(pins=pins, as_of=AS_OF, fixed=workload.fixed, code=workload.code)
    (bench.folder / "noxfile.py").write_text(text)
    cold_cache = {"UV_CACHE_DIR": str(bench.folder / "uv-cache"), "UV_SYSTEM_CERTS": "1"}
    return seconds((sys.executable, "-m", "nox"), bench.folder, cold_cache)
