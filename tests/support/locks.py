"""Locks made up for tests that need no resolver."""

from datetime import date

from harness.lock.model import CondaPackage, Distribution, Lock

PYTHON = CondaPackage(
    name="python",
    version="3.11.9",
    subdir="linux-64",
    file="python-3.11.9-h0_0.conda",
    sha256="0" * 64,
    size=1,
)


def wheel(name, version="1.0", megabytes=1, requires=(), **more):
    size, hashes = megabytes * 10**6, (f"{name}{version}".encode().hex().ljust(64, "0")[:64],)
    return Distribution(
        name=name, version=version, hashes=hashes, size=size, requires=requires, **more
    )


def lock_of(*packages, **more):
    facts = {"request": "", "as_of": date(2024, 3, 20), "platform": "linux/amd64"}
    return Lock(**facts, python="3.11.9", interpreter=(PYTHON,), packages=packages, **more)
