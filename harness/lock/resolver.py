"""The resolver of one environment: uv or pip, and the build tools that source releases need."""

import io
import tarfile
import tomllib
import zipfile
from collections.abc import Sequence
from dataclasses import replace

import requests

from harness.errors import LockError, host_error, index_error
from harness.lock.index import PackageIndex
from harness.lock.model import Distribution, LockedProject, needs_pip
from harness.lock.pip import resolve_with_pip
from harness.lock.project import (
    BuildSystem,
    build_system_of,
    dependencies,
    locked_project,
    parse_requirement,
    project_files,
    read_build_system,
    static_metadata,
)
from harness.lock.request import ResolvedPackages, ResolveRequest, UnbuildableSource, Unsatisfiable
from harness.lock.sandbox import PackagingTools
from harness.lock.uv import resolve_with_uv
from harness.matrix.model import Environment, Project, Requirement
from harness.text import without_logins

# Later releases drop commands and modules that old setup.py files import.
_LEGACY_SETUPTOOLS = Requirement("setuptools", "<70")
_MAX_PYPROJECT_BYTES = 1 << 20
_SEE_THE_LOG = "The log has the reasons."


class Resolver:
    """Resolves requests for one environment's Python, in a sandbox that has that Python."""

    def __init__(
        self, tools: PackagingTools, python: str, index: PackageIndex, environment: Environment
    ) -> None:
        self.python = python
        self._tools = tools
        self._index = index
        self._environment = environment

    def resolve(self, request: ResolveRequest) -> ResolvedPackages:
        """Return the packages that meet the request, or raise `Unsatisfiable`."""
        request = replace(request, indexes=self._environment.indexes)
        if needs_pip(self.python):
            return resolve_with_pip(self._tools, request, self._index.default_url)
        try:
            return resolve_with_uv(self._tools, request, self._tools.paths.python)
        except UnbuildableSource:
            # Most resolutions run no setup.py, so build tools are installed only when one does.
            self._install_build_tools(BuildSystem())
            return resolve_with_uv(self._tools, request, self._tools.paths.python)

    def resolve_undated(self, requirements: Sequence[str]) -> tuple[Distribution, ...]:
        """Resolve what `as_of` does not bind, which is build tools and NVIDIA's wheels."""
        parsed = tuple(map(parse_requirement, requirements))
        request = ResolveRequest(parsed, indexes=self._environment.indexes)
        python = self._tools.paths.python
        if needs_pip(self.python):
            # Only NVIDIA's wheels are resolved for such a Python, and they suit any.
            python = self._tools.paths.tool_python
        try:
            return resolve_with_uv(self._tools, request, python).packages
        except Unsatisfiable as failure:
            cause = f"Nothing satisfies {', '.join(map(str, parsed))} on Python {self.python}."
            raise LockError(cause, _SEE_THE_LOG, details=str(failure)) from failure

    def build_tools(self, resolved: ResolvedPackages) -> tuple[Distribution, ...]:
        """Return the tools that build the resolved source releases and the project."""
        systems = [self._fetch_build_system(url) for url in resolved.source_urls.values()]
        if self._environment.project:
            systems.append(read_build_system(project_files(self._environment.project)))
        return self._resolve_build_tools(systems)

    def read_project(self, project: Project) -> tuple[LockedProject, tuple[Requirement, ...]]:
        """Return what the lock records of the project, and its dependencies."""
        source = project_files(project)
        metadata = static_metadata(source)
        if metadata is None:
            system = read_build_system(source)
            self._install_build_tools(system)
            hook = "prepare_metadata_for_build_wheel"
            done = self._tools.call_build_backend(source, system, hook)
            if done.exit_code or b"\nName: " not in done.stdout:
                cause = f"{project.path}: the project's build backend failed."
                error = LockError(cause, "Check that `pip wheel` works on it.", details=done.output)
                raise host_error(done.output) or error
            metadata = done.stdout.decode()
        declared = dependencies(metadata, project, self.python, self._environment.platform)
        return locked_project(metadata, source, declared), declared

    def _resolve_build_tools(self, systems: Sequence[BuildSystem]) -> tuple[Distribution, ...]:
        # A Python that needs pip builds with the setuptools and wheel that come with its pip.
        if not systems or needs_pip(self.python):
            return ()
        wanted = [parse_requirement(text) for system in systems for text in system.requires]
        has_bare_setup_py = any(not system.requires for system in systems)
        if has_bare_setup_py:
            wanted.append(Requirement("wheel"))
            if not any(tool.name == "setuptools" and tool.specifier for tool in wanted):
                wanted.append(_LEGACY_SETUPTOOLS)
        # Undated, because the build tools of 2016 do not work with today's installers.
        return self.resolve_undated([str(tool) for tool in wanted])

    def _install_build_tools(self, system: BuildSystem) -> None:
        pins = [tool.pin for tool in self._resolve_build_tools([system])]
        if not pins:
            return
        done = self._tools.install_build_tools(pins, self._environment.indexes)
        if done.exit_code:
            cause = "The build tools could not be installed."
            raise host_error(done.output) or LockError(cause, _SEE_THE_LOG, details=done.output)

    def _fetch_build_system(self, url: str) -> BuildSystem:
        try:
            reply = self._index.session.get(url, timeout=120)
            reply.raise_for_status()
        except requests.RequestException as error:
            raise index_error(without_logins(str(error))) from error
        try:
            return build_system_of(tomllib.loads(_pyproject_in(reply.content).decode()))
        except (ValueError, tarfile.TarError, zipfile.BadZipFile):
            return BuildSystem()  # the build will say what is wrong with it


def _pyproject_in(archive: bytes) -> bytes:
    """Return the NAME-VERSION/pyproject.toml of a source archive, or nothing if it has none."""

    def is_pyproject(name: str) -> bool:
        return name.split("/")[1:] == ["pyproject.toml"]

    if archive.startswith(b"PK"):  # a zip file's signature
        with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
            names = [name for name in zipped.namelist() if is_pyproject(name)]
            return zipped.read(names[0]) if names else b""
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for entry in tar:
            if entry.isfile() and is_pyproject(entry.name):
                file = tar.extractfile(entry)
                return file.read(_MAX_PYPROJECT_BYTES) if file else b""
    return b""
