import base64
import json
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

LOGIN = "pinner:correct-horse"
HTPASSWD = "pinner:$2y$04$8m53uRDXKacS.QUMxo/bxeFCdWX9hjl.mqJC05RC10FBVC/YefahC"


@dataclass
class Registry:
    address: str
    config: Path

    def log_in(self, login=LOGIN):
        auths = {self.address: {"auth": base64.b64encode(login.encode()).decode()}}
        self.config.write_text(json.dumps({"auths": auths}))


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """A real registry that asks for a login, and a Docker configuration that has none yet."""
    if not shutil.which("docker-registry"):
        pytest.skip("needs the program docker-registry")
    folder = tmp_path / "registry"
    folder.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    (folder / "htpasswd").write_text(HTPASSWD)
    (folder / "config.json").write_text("{}")
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": f"{host}:{port}"},
        "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}},
    }
    (folder / "registry.yml").write_text(json.dumps(settings))
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    command = ["docker-registry", "serve", folder / "registry.yml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not _is_listening(host, port):
                assert server.poll() is None, "the registry did not start"
                time.sleep(0.05)
            yield Registry(f"{host}:{port}", folder / "config.json")
        finally:
            server.kill()


def _is_listening(host, port):
    with socket.socket() as client:
        return client.connect_ex((host, port)) == 0
