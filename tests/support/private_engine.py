"""A dockerd of the test's own, which it may restart, starve of disk or give a stand-in hook."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import docker
import pytest

CAN_START_ENGINES = os.geteuid() == 0 and shutil.which("dockerd") is not None
WHY_NOT = "a second dockerd needs root, on the engine's own host"
can_start_engines = pytest.mark.skipif(not CAN_START_ENGINES, reason=WHY_NOT)


class PrivateEngine:
    """It lives in a network namespace of its own, so it can run images but not build them."""

    def __init__(self, path_first=None, disk=None):
        # A socket's path may be about a hundred characters long, so not pytest's folder.
        self.folder = Path(tempfile.mkdtemp(prefix="engine-"))
        self.data = self.folder / "data"
        self.host = f"unix://{self.folder}/docker.sock"
        self.env = {"DOCKER_HOST": self.host}
        self._path = os.pathsep.join(map(str, filter(None, [path_first, os.environ["PATH"]])))
        self._disk = disk
        self.data.mkdir()
        (self.folder / "daemon.json").write_text("{}")
        if disk:
            subprocess.run(
                ["mount", "-t", "tmpfs", "-o", f"size={disk}", "x", self.data], check=True
            )
        self.start()

    def start(self):
        command = ["unshare", "--net", "dockerd", "--bridge=none", "--iptables=false"]
        command += ["--config-file", self.folder / "daemon.json", "--host", self.host]
        command += ["--data-root", self.data, "--exec-root", self.folder / "exec"]
        command += ["--pidfile", self.folder / "pid", "--shutdown-timeout", "1"]
        command += ["--containerd-namespace", self.folder.name.replace("_", "x")]
        with (self.folder / "log").open("a") as log:
            variables = {**os.environ, "PATH": self._path}
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
        while self._process.poll() is None:
            try:
                self.api = docker.APIClient(self.host, timeout=600)
                return
            except docker.errors.DockerException:
                time.sleep(0.1)
        raise RuntimeError((self.folder / "log").read_text())

    def stop(self):
        self._process.terminate()
        self._process.wait(timeout=120)

    def copy_images(self, *tags):
        """From the usual engine. With `harness-debian:*`, the harness finds the same tags here."""
        with subprocess.Popen(["docker", "save", *tags], stdout=subprocess.PIPE) as saving:
            load = ["docker", "--host", self.host, "load"]
            subprocess.run(load, stdin=saving.stdout, check=True, capture_output=True)

    def destroy(self):
        self.stop()
        mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
        for mount in sorted((m for m in mounts if m.startswith(f"{self.folder}/")), reverse=True):
            subprocess.run(["umount", "--lazy", mount], check=False)
        shutil.rmtree(self.folder, ignore_errors=True)
