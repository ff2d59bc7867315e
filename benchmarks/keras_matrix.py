"""TensorFlow with six Keras releases: the harness, hand-written Dockerfiles, and nox."""

import json
import secrets
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks.measuring import HARNESS, Figure, median_seconds, seconds
from harness.events import ignore
from harness.network import HostNetwork
from harness.runtime.docker.base import Bases
from harness.runtime.docker.classic_builder import BuildRequest, build_image
from harness.runtime.docker.engine import Engine

TENSORFLOW = "tensorflow-cpu==2.16.1"
KERAS = ("3.0.5", "3.1.1", "3.2.1", "3.3.3", "3.4.1", "3.5.0")
ONE_MORE = "3.6.0"
AS_OF = "2024-08-31"
IMPORTS = "import tensorflow, keras"
NOXFILE = f"""
import nox

@nox.session(venv_backend="uv")
@nox.parametrize("keras", {KERAS})
def imports(session, keras):
    session.install("--exclude-newer={AS_OF}", "{TENSORFLOW}", f"keras=={{keras}}")
    session.run("python", "-c", "{IMPORTS}")
"""


class KerasMatrix:
    """It stands on a base of its own, so that no layer is cached, and removes its images."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._folder = folder
        self._cleanup = cleanup
        self._engine = Engine()
        self._network = HostNetwork.detect()
        self._name = f"benchmark-{secrets.token_hex(4)}"
        bases = Bases(self._engine, self._network, ignore)
        self._base = self._build("base", f"FROM {bases.find().id}\nLABEL run={self._name}")
        self._remove_later(bases.with_host_settings(self._base, "linux/amd64"))
        self._write_matrix(())
        [self.python] = self._harness_images()
        self._with_pip = self._build("pip", f"FROM {self.python}\nRUN python -m ensurepip")

    def figures(self) -> Iterator[Figure]:
        self._write_matrix(KERAS)
        run = (*HARNESS, "build-and-run")
        cold = seconds(run, self._folder)
        ours = self._harness_images()
        disk = self._megabytes(ours)
        theirs = [f"{self._name}:{keras}" for keras in KERAS]
        by_hand = sum(map(self._build_by_hand, KERAS))
        loop = (
            "sh",
            "-ec",
            "; ".join(f"docker run --rm {t} python -c '{IMPORTS}'" for t in theirs),
        )
        hand_cold = by_hand + seconds(loop, self._folder)
        yield Figure("cold run", cold, "a Dockerfile each", hand_cold, "s", 0.25)
        yield Figure("its disk", disk, "a Dockerfile each", self._megabytes(theirs), "MB", 0.2)
        yield Figure("cold run", cold, "nox with uv, no containers", self._nox(), "s", 1)

        warm, single, looped = median_seconds([run, (*run, "--jobs=1"), loop], self._folder, 3)
        yield Figure("warm run", warm, "a loop of `docker run`", looped, "s", 0.7)
        yield Figure("with one job", single, "the same", looped, "s", 1.1)

        self._write_matrix((*KERAS, ONE_MORE))
        one_more = seconds((*HARNESS, "build"), self._folder)
        added = self._megabytes(self._harness_images()) - disk
        yield Figure("one more Keras", one_more, "one Dockerfile", by_hand / len(KERAS), "s", 0.1)
        yield Figure("its disk", added, "the allowance", 30, "MB", 1)

    def _write_matrix(self, keras: Sequence[str]) -> None:
        name, version = TENSORFLOW.split("==")
        packages = {name: version, "keras": list(keras)} if keras else {}
        group = {"python": "3.11", "as_of": AS_OF, "base": self._base, "packages": packages}
        scenario = {"command": ["python", "-c", IMPORTS]}
        matrix = {"environments": {"keras": group}, "scenarios": {"imports": scenario}}
        (self._folder / "matrix.yaml").write_text(json.dumps(matrix))

    def _harness_images(self) -> list[str]:
        listing = subprocess.check_output((*HARNESS, "build", "--json"), cwd=self._folder)
        return [self._remove_later(each["tag"]) for each in json.loads(listing)["environments"]]

    def _build_by_hand(self, keras: str) -> float:
        install = f"python -m pip install --no-cache-dir {TENSORFLOW} keras=={keras}"
        context = self._folder / keras
        context.mkdir()
        (context / "Dockerfile").write_text(f"FROM {self._with_pip}\nRUN with-host {install}\n")
        tag = self._remove_later(f"{self._name}:{keras}")
        network = f"--network={self._network.docker_network()}"
        return seconds(("docker", "build", network, "-t", tag, "."), context)

    def _nox(self) -> float:
        (self._folder / "noxfile.py").write_text(NOXFILE)
        cold_cache = {"UV_CACHE_DIR": str(self._folder / "uv-cache"), "UV_SYSTEM_CERTS": "1"}
        return seconds((sys.executable, "-m", "nox"), self._folder, cold_cache)

    def _build(self, name: str, dockerfile: str) -> str:
        tag = self._remove_later(f"{self._name}:{name}")
        build_image(self._engine, BuildRequest(dockerfile, tag=tag))
        return tag

    def _remove_later(self, tag: str) -> str:
        self._cleanup.callback(self._engine.remove_image, tag)
        return tag

    def _megabytes(self, tags: Iterable[str]) -> float:
        """Of the layers above the Python image, each counted once."""
        python = self._engine.find_image(self.python)
        layers = {}
        for tag in tags:
            image = self._engine.find_image(tag)
            while image and image != python and (parent := self._engine.find_image(image.parent)):
                layers[image.id], image = image.size - parent.size, parent
        return sum(layers.values()) / 1e6
