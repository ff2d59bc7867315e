"""The resolver of one environment: uv or pip, and the build tools that source releases need."""

import io
import tarfile
import tomllib
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import requests
from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.errors import LockError, host_error, index_error
from harness.lock.git import checkout, find_commit
from harness.lock.index import PackageIndex
from harness.lock.model import Distribution, LockedProject, needs_pip
from harness.lock.pip import resolve_with_pip
from harness.lock.project import (
    BuildSystem,
    build_system_of,
    dependencies,
    locked_project,
    metadata_field,
    parse_requirement,
    project_files,
    read_build_system,
    static_metadata,
)
from harness.lock.request import ResolvedPackages, ResolveRequest, UnbuildableSource, Unsatisfiable
from harness.lock.sandbox import PackagingTools
from harness.lock.uv import resolve_with_uv
from harness.matrix.model import Environment, GitSource, Project, Requirement
from harness.text import without_logins

# Later releases drop commands and modules that old setup.py files import.
_LEGACY_SETUPTOOLS = Requirement("setuptools", "<70")
_MAX_PYPROJECT_BYTES = 1 << 20
_SEE_THE_LOG = "The log has the reasons."


class Resolver:
    """Resolves requests for one environment's Python, in a sandbox that has that Python."""

    def __init__(
        self,
        tools: PackagingTools,
        builder: Callable[[], PackagingTools],
        python: str,
        index: PackageIndex,
        environment: Environment,
    ) -> None:
        """`tools` cannot run a package's code. `builder` opens a sandbox that can, on first use."""
        self._builder = builder
        self.python = python
        self._tools = tools
        self._index = index
        self._environment = environment
        self._source_trees: list[BuildSystem] = []  # of the project and the git sources

    def resolve(self, request: ResolveRequest) -> ResolvedPackages:
        """Return the packages that meet the request, or raise `Unsatisfiable`."""
        request = replace(request, indexes=self._environment.indexes)
        for wanted in request.requirements:  # a refused login must show before any name is sought
            name, environment = wanted.name, self._environment
            has_own_index = name not in request.omit and self._index.home(name, environment)
            if has_own_index and not self._index.releases(name, environment):
                raise Unsatisfiable(f"Because {name} was not found in its index, nothing fits.")
        if needs_pip(self.python):
            return self._complete(
                resolve_with_pip(self._builder(), request, self._index.default_url)
            )
        try:
            resolved = resolve_with_uv(self._tools, request, self._tools.paths.python)
        except UnbuildableSource:
            # Most resolutions run no setup.py, so build tools are installed only when one does.
            self._install_build_tools(BuildSystem())
            resolved = resolve_with_uv(self._builder(), request, self._builder().paths.python)
        return self._complete(resolved)

    def resolve_undated(self, requirements: Sequence[str]) -> tuple[Distribution, ...]:
        """Resolve what `as_of` does not bind, which is build tools and NVIDIA's wheels."""
        parsed = tuple(map(parse_requirement, requirements))
        request = ResolveRequest(parsed, indexes=self._environment.indexes)
        python = self._tools.paths.python
        if needs_pip(self.python):
            # Only NVIDIA's wheels are resolved for such a Python, and they suit any.
            python = self._tools.paths.tool_python
        try:
            return self._complete(resolve_with_uv(self._tools, request, python)).packages
        except Unsatisfiable as failure:
            cause = f"Nothing satisfies {', '.join(map(str, parsed))} on Python {self.python}."
            raise LockError(cause, _SEE_THE_LOG, details=str(failure)) from failure

    def build_tools(self, resolved: ResolvedPackages) -> tuple[Distribution, ...]:
        """Return the tools that build the source releases, the git sources and the project."""
        systems = [self._fetch_build_system(url) for url in resolved.source_urls.values()]
        return self._resolve_build_tools([*systems, *self._source_trees])

    def read_project(self, project: Project) -> tuple[LockedProject, tuple[Requirement, ...]]:
        """Return what the lock records of the project, and its dependencies."""
        source = project_files(project)
        metadata = self._metadata(source, str(project.path), static_metadata(source))
        declared = dependencies(metadata, project, self.python, self._environment.platform)
        return locked_project(metadata, source, declared), declared

    def read_git(
        self, source: GitSource, extras: tuple[str, ...]
    ) -> tuple[Distribution, tuple[Requirement, ...]]:
        """Return the lock's entry for a package in a git repository, and its dependencies."""
        commit = find_commit(source)
        project = replace(checkout(source, commit), extras=extras)
        files = project_files(project)
        static = static_metadata(files)
        has_version = static and metadata_field(static, "Version")
        metadata = self._metadata(files, str(source), static if has_version else None)
        declared = dependencies(metadata, project, self.python, self._environment.platform)
        package = Distribution(
            name=canonicalize_name(metadata_field(metadata, "Name")[-1]),
            version=str(Version(metadata_field(metadata, "Version")[-1])),
            hashes=(),
            requires=tuple(sorted({r.name for r in declared} - set(self._environment.omit))),
            commit=commit,
            repository=source.key,
        )
        return package, declared

    def _complete(self, resolved: ResolvedPackages) -> ResolvedPackages:
        """Add each package's index, and the hashes and size that the index does not give."""
        packages = []
        for package in resolved.packages:
            home = self._index.home(package.name, self._environment)
            files = resolved.files.get(package.name, {})
            missing = [self._index.sha256(url) for url, sha256 in files.items() if not sha256]
            update: dict[str, object] = {
                "index": home.name if home else None,
                "hashes": tuple(sorted({*package.hashes, *missing})),
            }
            if home and files and not package.size:
                update["size"] = max(map(self._index.size, files))
            packages.append(package.model_copy(update=update))
        return replace(resolved, packages=tuple(packages))

    def _metadata(self, source: Mapping[str, Path], origin: str, metadata: str | None) -> str:
        """Return a source tree's metadata, asking its build backend if none was read from it."""
        system = read_build_system(source)
        self._source_trees.append(system)
        if metadata is None:
            self._install_build_tools(system)
            hook = "prepare_metadata_for_build_wheel"
            done = self._builder().call_build_backend(source, system, hook)
            if done.exit_code or b"\nName: " not in done.stdout:
                cause = f"{origin}: the project's build backend failed."
                error = LockError(cause, "Check that `pip wheel` works on it.", details=done.output)
                raise host_error(done.output) or error
            metadata = done.stdout.decode()
        return metadata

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
        done = self._builder().install_build_tools(pins, self._environment.indexes)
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
