"""A Debian base made from Debian's own packages, for hosts that reach no image registry."""

import atexit
import os
import shutil
import signal
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from harness.engine.client import Engine
from harness.engine.ownership import LABEL
from harness.errors import HostError
from harness.network import HostNetwork
from harness.text import without_logins

_SUITE = "bookworm"
_TOOLS = "tool/usr/bin"
_REMEDY = "Let Docker reach a registry, or install mmdebstrap (as root, or with uidmap)."


def bootstrap_debian(engine: Engine, network: HostNetwork, platform: str, tag: str) -> None:
    with tempfile.TemporaryDirectory(prefix="harness-bootstrap-") as scratch:
        folder = Path(scratch)
        archive = folder / "root.tar"
        if not shutil.which("mmdebstrap"):
            _unpack_mmdebstrap(folder)
        command = [
            "mmdebstrap",
            "--variant=apt",
            "--skip=chroot/mount",  # so that removing the folder cannot reach the host's /dev
            f"--architectures={platform.split('/')[1]}",
            "--dpkgopt=path-exclude=/usr/share/doc/*",
            "--dpkgopt=path-exclude=/usr/share/man/*",
            "--dpkgopt=path-exclude=/usr/share/locale/*",
            _SUITE,
            str(archive),
            *filter(None, [network.debian_mirror]),
        ]
        _run(command, folder)
        engine.import_root(archive, tag, LABEL)


def _unpack_mmdebstrap(folder: Path) -> None:
    """Fetch it with the host's apt, without installing anything or needing root."""
    (folder / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
    _run([*apt, "update"], folder)
    _run([*apt, "download", "mmdebstrap"], folder)
    _run(["dpkg-deb", "--extract", *map(str, folder.glob("mmdebstrap*.deb")), "tool"], folder)


def _run(command: list[str], folder: Path) -> None:
    cause = "No registry answered, and a Debian base could not be made here"
    path = os.pathsep.join([str(folder / _TOOLS), *os.get_exec_path(), "/usr/sbin", "/sbin"])
    try:
        folder.chmod(0o755)  # apt downloads as a user of its own
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder), "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            process_group=0,
        )
    except OSError as error:
        raise HostError(f"{cause}: {command[0]}: {error.strerror}.", _REMEDY) from error
    # An interrupted run does not wait for this thread, and the tool must not outlive it.
    stop = atexit.register(partial(_stop, process))
    try:
        _, stderr = process.communicate()
    finally:
        stop()
        atexit.unregister(stop)
    if process.returncode:
        output = without_logins(stderr.decode(errors="replace"))
        raise HostError(f"{cause}: {command[0]} failed.", _REMEDY, details=output)


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait()
