"""The tools that source releases are built with."""

import io
import tarfile
import tomllib
import zipfile
from collections.abc import Iterable

import requests

from harness.errors import index_error
from harness.lock.index import PackageIndex
from harness.lock.project import build_system_of, parse_requirement
from harness.lock.question import Question
from harness.lock.sandbox import BuildSystem
from harness.matrix.model import Requirement
from harness.text import without_logins

# Later releases drop commands and modules that old setup.py files import.
_LEGACY_SETUPTOOLS = Requirement("setuptools", "<70")


def build_tools_question(systems: Iterable[BuildSystem]) -> Question:
    """It has no date: the build tools of 2016 cannot speak to today's installers."""
    systems = list(systems)
    declared = [parse_requirement(text) for system in systems for text in system.requires]
    if all(system.requires for system in systems):
        return Question(tuple(declared))
    has_own = any(tool.name == "setuptools" and tool.specifier for tool in declared)
    return Question((*declared, Requirement("wheel"), *(() if has_own else (_LEGACY_SETUPTOOLS,))))


def fetch_build_system(index: PackageIndex, url: str) -> BuildSystem:
    try:
        reply = index.session.get(url, timeout=120)
        reply.raise_for_status()
    except requests.RequestException as error:
        raise index_error(without_logins(str(error))) from error
    try:
        return build_system_of(tomllib.loads(_pyproject_in(reply.content).decode()))
    except (ValueError, tarfile.TarError, zipfile.BadZipFile):
        return BuildSystem()  # the build will say what is wrong with it


def _pyproject_in(archive: bytes) -> bytes:
    def is_wanted(name: str) -> bool:
        return name.split("/")[1:] == ["pyproject.toml"]

    if archive.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
            return b"".join(map(zipped.read, filter(is_wanted, zipped.namelist())))
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        wanted = (tar.extractfile(e) for e in tar if e.isfile() and is_wanted(e.name))
        return b"".join(file.read(1 << 20) for file in wanted if file)
