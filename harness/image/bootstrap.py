"""A Debian base made from Debian's own packages, for hosts that reach no image registry."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.engine.client import Engine
from harness.engine.ownership import LABEL
from harness.errors import HostError
from harness.network import HostNetwork
from harness.text import without_logins

_SUITE = "bookworm"
_REMEDY = "Let Docker reach a registry, or install mmdebstrap (as root, or with uidmap)."


def bootstrap_debian(engine: Engine, network: HostNetwork, platform: str, tag: str) -> None:
    with tempfile.TemporaryDirectory(prefix="harness-bootstrap-") as scratch:
        folder = Path(scratch)
        archive = folder / "root.tar"
        command = [
            shutil.which("mmdebstrap") or _unpack_mmdebstrap(folder),
            "--variant=apt",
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


def _unpack_mmdebstrap(folder: Path) -> str:
    """Fetch it with the host's apt, without installing anything or needing root."""
    (folder / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
    _run([*apt, "update"], folder)
    _run([*apt, "download", "mmdebstrap"], folder)
    _run(["dpkg-deb", "--extract", *map(str, folder.glob("mmdebstrap*.deb")), "tool"], folder)
    return str(folder / "tool/usr/bin/mmdebstrap")


def _run(command: list[str], folder: Path) -> None:
    cause = "No registry answered, and a Debian base could not be made here"
    environment = {**os.environ, "TMPDIR": str(folder)}
    try:
        folder.chmod(0o755)  # apt downloads as a user of its own
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    except OSError as error:
        raise HostError(f"{cause}: {command[0]}: {error.strerror}.", _REMEDY) from error
    if done.returncode:
        output = without_logins(done.stderr.decode(errors="replace"))
        raise HostError(f"{cause}: {Path(command[0]).name} failed.", _REMEDY, details=output)
