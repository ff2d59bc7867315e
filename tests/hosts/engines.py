"""Engines that run from the folder that `.ci/hosts-install` fills, apart from the system's own."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import docker

from tests.support.projects import wait_until

INSTALLED = Path(os.environ["HOSTS_FOLDER"])  # which the Makefile sets
CONDA_PROGRAMS = INSTALLED / "conda/bin"
BASE = "harness-debian:12-amd64"


@dataclass
class Host:
    folder: Path

    @property
    def address(self):
        return f"unix://{self.folder}/engine.sock"

    @property
    def variables(self):
        """What points the harness at this engine, with a cache of its own."""
        return {
            "DOCKER_HOST": self.address,
            "HARNESS_NETWORK": "host",  # these engines leave the firewall alone, so have no NAT
            "XDG_CACHE_HOME": str(self.folder / "cache"),
        }

    @property
    def api(self):
        return docker.APIClient(self.address, timeout=600)

    def answers(self):
        with suppress(docker.errors.DockerException):
            return self.api.ping()
        return False


@contextmanager
def docker_with_containerd_store():
    with _scratch_folder() as folder, _bridge() as bridge:
        host = Host(folder)
        settings = {
            "features": {"containerd-snapshotter": True},
            "hosts": [host.address],
            "data-root": str(folder / "data"),
            "exec-root": str(folder / "exec"),
            "pidfile": str(folder / "pid"),
            "containerd-namespace": bridge,
            "containerd": str(folder / "containerd.sock"),
            "bridge": bridge,  # "none" would delete the bridge of the system's engine
            "iptables": False,
            "shutdown-timeout": 1,
        }
        (folder / "daemon.json").write_text(json.dumps(settings))
        # Left to itself, dockerd would join the system's containerd if that is running.
        (folder / "containerd.toml").write_text(f"""
            version = 2
            root = "{folder}/containerd"
            state = "{folder}/containerd-state"
            disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
            grpc.address = "{folder}/containerd.sock"
        """)
        programs = INSTALLED / "docker/usr"
        variables = {"PATH": f"{programs}/sbin:{programs}/bin:{os.environ['PATH']}:/usr/sbin"}
        containerd = [programs / "bin/containerd", "--config", folder / "containerd.toml"]
        dockerd = [programs / "sbin/dockerd", "--config-file", folder / "daemon.json"]
        with (
            _serving(containerd, variables, folder, (folder / "containerd.sock").exists),
            _serving(dockerd, variables, folder, host.answers),
        ):
            yield host


def build_with_buildkit(host, folder, tag):
    """Build a rendered Dockerfile with `docker buildx`, on the base that the harness prepared."""
    programs = INSTALLED / "docker/usr"
    settings = {"cliPluginsExtraDirs": [str(programs / "libexec/docker/cli-plugins")]}
    (host.folder / "config.json").write_text(json.dumps(settings))
    command = [programs / "bin/docker", "--config", host.folder, "buildx", "build", folder]
    command += ["--build-arg=BASE=harness-base:local", "--network=host", "--progress=plain"]
    variables = {**os.environ, **host.variables}
    done = subprocess.run([*command, "-t", tag], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Podman(Host):
    @property
    def command(self):
        folders = ("root", "runroot", "tmpdir", "network-config-dir")
        return [CONDA_PROGRAMS / "podman", *(f"--{name}={self.folder / name}" for name in folders)]

    @property
    def own_variables(self):
        return {
            "PATH": f"{CONDA_PROGRAMS}:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "CONTAINERS_CONF_OVERRIDE": str(self.folder / "containers.conf"),
        }

    def run(self, *arguments):
        """Run Podman's own command line, and return its output."""
        variables = {**os.environ, **self.own_variables}
        command = [*self.command, *arguments]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@contextmanager
def podman():
    with _scratch_folder() as folder:
        host = Podman(folder)
        # Podman's default limits are above what a nested machine may grant. The limit on open
        # files is Docker 29's, so that the contract suite meets it.
        (folder / "containers.conf").write_text("""
            [containers]
            default_ulimits = ["nofile=1024:16384", "nproc=4096:4096"]
            [engine]
            cgroup_manager = "cgroupfs"
            events_logger = "file"
            lock_type = "file"
            runtime = "runc"
        """)
        policy = folder / ".config/containers/policy.json"
        policy.parent.mkdir(parents=True)
        policy.write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
        service = [*host.command, "system", "service", "--time=0", host.address]
        with _serving(service, host.own_variables, folder, host.answers):
            yield host


def copy_base(host):
    """Take the base from the usual engine if it has one. If not, the harness makes another."""
    with suppress(docker.errors.DockerException):
        usual = docker.from_env(timeout=600).api
        if usual.images(BASE):
            list(host.api.load_image(usual.get_image(BASE)))


@contextmanager
def _serving(command, variables, folder, is_ready):
    log = folder / f"{command[0].name}.log"
    with log.open("w") as output:
        variables = {**os.environ, **variables}
        server = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
    try:
        wait_until(lambda: is_ready() or server.poll() is not None, seconds=120)
        assert server.poll() is None, log.read_text()
        yield
    finally:
        server.terminate()
        server.wait(timeout=120)


@contextmanager
def _scratch_folder():
    # A socket's path may be about a hundred characters long, so not pytest's folder.
    folder = Path(tempfile.mkdtemp(prefix="host-"))
    try:
        yield folder
    finally:
        mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
        for mount in sorted((m for m in mounts if m.startswith(f"{folder}/")), reverse=True):
            subprocess.run(["umount", "--lazy", mount], check=False)
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _bridge():
    name = f"harness{secrets.token_hex(3)}"
    subprocess.run(["ip", "link", "add", name, "type", "bridge"], check=True)
    try:
        # From the range that is set aside for tests of networks.
        address = f"198.18.{secrets.randbelow(256)}.1/24"
        subprocess.run(["ip", "address", "add", address, "dev", name], check=True)
        yield name
    finally:
        subprocess.run(["ip", "link", "delete", name], check=True)
