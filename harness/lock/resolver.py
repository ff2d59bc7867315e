"""The resolver of one environment: uv or pip, and what source releases need to be built.

No package's code runs beside the resolver. Where it needs the metadata of a source release, it
stops and says so. A build sandbox then provides that, and the resolver starts again.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.errors import HarnessError, LockError
from harness.lock.builds import PROJECT, Backend, BackendFailed, OpenBuilder, Source
from harness.lock.explain import unbuildable_error
from harness.lock.git import checkout, find_commit
from harness.lock.index import PackageIndex
from harness.lock.model import Distribution, LockedProject, needs_pip
from harness.lock.pip import resolve_with_pip
from harness.lock.project import (
    BuildSystem,
    applies,
    dependencies,
    locked_project,
    metadata_field,
    parse_requirement,
    project_files,
    read_build_system,
    static_metadata,
)
from harness.lock.request import NeedsMetadata, ResolvedPackages, ResolveRequest, Unsatisfiable
from harness.lock.sandbox import PackagingTools
from harness.lock.uv import resolve_with_uv
from harness.model import Environment, GitSource, Project, Requirement

# Later releases drop commands and modules that old setup.py files import.
_LEGACY_SETUPTOOLS = Requirement("setuptools", "<70")
_PACKAGING = {"pip", "setuptools", "wheel"}


@dataclass(frozen=True)
class Examined:
    """The build requirements and metadata that a source's build backend reported."""

    system: BuildSystem
    further_tools: tuple[Requirement, ...]
    """What it needs beyond its `[build-system]`, such as `setup_requires`."""
    metadata: str
    failure: BackendFailed | None = None
    """Why there is no metadata. That matters only if the resolver cannot do without."""


_Release = tuple[str, str, tuple[object, ...]]
"""A package's name and version, and all else that decides what its build backend reports."""

ExaminedReleases = dict[_Release, Examined]
"""Kept from one lock to the next, since a search locks the same source releases many times."""


class Resolver:
    """Resolves requests for one environment's Python, in a sandbox that has that Python."""

    def __init__(
        self,
        tools: PackagingTools,
        open_builder: OpenBuilder,
        python: str,
        index: PackageIndex,
        environment: Environment,
        examined: ExaminedReleases,
    ) -> None:
        self.python = python
        self._tools = tools
        self._open_builder = open_builder
        self._index = index
        self._environment = environment
        self._examined = examined
        # What earlier locks have learnt spares this one a round of resolving for each release.
        self._source_metadata: dict[tuple[str, str], str] = {
            key[:2]: each.metadata
            for key, each in examined.copy().items()
            if not each.failure and key == self._key_of(*key[:2])
        }
        self._source_trees: list[Examined] = []  # the project and the git sources
        self._tool_sets: dict[frozenset[Requirement], tuple[Distribution, ...]] = {}

    def resolve(self, request: ResolveRequest) -> ResolvedPackages:
        """Return the packages that meet the request, or raise `Unsatisfiable`."""
        for wanted in request.requirements:  # a refused login must show before any name is sought
            name, environment = wanted.name, self._environment
            has_own_index = name not in request.omit and self._index.home(name, environment)
            if has_own_index and not self._index.releases(name, environment):
                raise Unsatisfiable(f"Because {name} was not found in its index, nothing fits.")
        while True:
            try:
                return self._run(replace(request, source_metadata=self._source_metadata))
            except NeedsMetadata as needs:
                for name, version in needs.releases:
                    if self._is_too_old_to_build(name, version, request):
                        request = request.with_constraint(name, f"!={version}")
                    else:
                        self._source_metadata[name, version] = self._metadata_of(name, version)

    def resolve_undated(self, requirements: Sequence[str]) -> tuple[Distribution, ...]:
        """Resolve requirements for NVIDIA's wheels, ignoring the environment's `as_of` date."""
        wanted = tuple(map(parse_requirement, requirements))
        request = ResolveRequest(wanted, indexes=self._environment.indexes, only_wheels=True)
        # They suit any Python, and uv can only ask one that it supports.
        paths = self._tools.paths
        python = paths.tool_python if needs_pip(self.python) else paths.python
        try:
            return self._complete(resolve_with_uv(self._tools, request, python)).packages
        except Unsatisfiable as failure:
            raise self._nothing_satisfies(wanted, failure) from failure

    def build_tools(self, resolved: ResolvedPackages) -> tuple[Distribution, ...]:
        """Resolve the build requirements of every package that is built from source."""
        sources = list(self._source_trees)
        for package in resolved.packages:
            if package.from_source:
                sources.append(self._examine_release(package.name, package.version))
        # What is compiled against a package of the environment must meet that very version.
        wheels = [p for p in resolved.packages if not p.from_source and p.name not in _PACKAGING]
        pins = {package.name: f"=={package.version}" for package in wheels}
        further = []
        for source in sources:
            for tool in source.further_tools:
                further.append(replace(tool, specifier=pins.get(tool.name, tool.specifier)))
        return self._tools_for([source.system for source in sources], further)

    def read_project(self, project: Project) -> tuple[LockedProject, tuple[Requirement, ...]]:
        """Return what the lock records of the project, and its dependencies."""
        files = project_files(project)
        metadata = self._metadata_of_tree(PROJECT, files, project.path, static_metadata(files))
        declared = dependencies(metadata, project, self.python, self._environment.platform)
        return locked_project(metadata, files, declared), declared

    def read_git(
        self, name: str, source: GitSource, extras: tuple[str, ...]
    ) -> tuple[Distribution, tuple[Requirement, ...]]:
        """Read a package in a git repository. Return its lock entry and its dependencies."""
        commit = find_commit(source)
        project = replace(checkout(source, commit), extras=extras)
        files = project_files(project)
        static = static_metadata(files)
        has_version = static and metadata_field(static, "Version")
        metadata = self._metadata_of_tree(name, files, source, static if has_version else None)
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

    # Running uv or pip

    def _run(self, request: ResolveRequest) -> ResolvedPackages:
        request = replace(request, indexes=self._environment.indexes)
        if needs_pip(self.python):
            return self._complete(resolve_with_pip(self._tools, request))
        return self._complete(resolve_with_uv(self._tools, request, self._tools.paths.python))

    def _complete(self, resolved: ResolvedPackages) -> ResolvedPackages:
        """Fill in each resolved package's index name, and any missing file hashes and size."""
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

    def _nothing_satisfies(self, wanted: Iterable[Requirement], why: Unsatisfiable) -> LockError:
        listed = ", ".join(sorted(map(str, wanted)))
        cause = f"Nothing satisfies {listed} on Python {self.python}."
        return LockError(cause, "The log has the reasons.", details=str(why))

    # Asking build backends

    def _is_too_old_to_build(self, name: str, version: str, request: ResolveRequest) -> bool:
        """Return whether a lowest-version resolution should skip this release as unbuildable."""
        if not request.lowest or all(wanted.name != name for wanted in request.requirements):
            return False
        history = self._index.releases(name, self._environment).matching(request.bounds_of(name))
        newest = history.offered_on(request.as_of or date.max, pre=request.pre).newest
        if newest is None or newest.version <= Version(version):
            return False
        return self._examine_release(name, version).failure is not None

    def _metadata_of(self, name: str, version: str) -> str:
        """Return an sdist's metadata by running its build backend."""
        examined = self._examine_release(name, version)
        if examined.failure:
            environment, output = self._environment, str(examined.failure)
            error = unbuildable_error(name, version, environment, self.python, self._index, output)
            raise examined.failure.explained(error)
        return examined.metadata

    def _metadata_of_tree(
        self, name: str, files: Mapping[str, Path], origin: object, static: str | None
    ) -> str:
        """Return a source tree's metadata, running its build backend unless `static` is given."""
        source = Source(name, files, read_build_system(files))
        examined = Examined(source.system, (), static) if static else self._examine(source)
        self._source_trees.append(examined)
        if examined.failure:
            cause = f"{origin}: the project's build backend failed."
            remedy = "Check that `pip wheel` works on it."
            raise examined.failure.explained(
                LockError(cause, remedy, details=str(examined.failure))
            )
        return examined.metadata

    def _examine_release(self, name: str, version: str) -> Examined:
        key = self._key_of(name, version)
        if key not in self._examined:
            home = self._index.home(name, self._environment)
            archive = self._index.source_archive(name, version, home)
            self._examined[key] = self._examine(Source.of_archive(name, archive))
        return self._examined[key]

    def _key_of(self, name: str, version: str) -> _Release:
        home, platform = self._index.home(name, self._environment), self._environment.platform
        return name, version, (home, self.python, platform, self._has_network(name))

    def _examine(self, source: Source) -> Examined:
        """Ask a package's build backend for its extra build requirements and its metadata."""
        has_network = self._has_network(source.name)
        tools = self._tools_for([source.system], ())
        further: tuple[Requirement, ...] = ()
        try:
            with self._open_builder(tools, has_network) as sandbox:
                backend = Backend(sandbox, source, has_network=has_network)
                further = self._usable(backend.requirements())
                if {tool.name for tool in further} <= {tool.name for tool in tools}:
                    return Examined(source.system, further, backend.metadata())
            tools = self._tools_for([source.system], further)
            with self._open_builder(tools, has_network) as sandbox:
                backend = Backend(sandbox, source, has_network=has_network)
                return Examined(source.system, further, backend.metadata())
        except BackendFailed as failure:
            return Examined(source.system, further, "", failure)

    def _has_network(self, name: str) -> bool:
        return name in self._environment.build_network

    # Choosing build tools

    def _usable(self, texts: Iterable[str]) -> tuple[Requirement, ...]:
        """Return the build requirements that apply to this Python and come from an index."""
        tools = []
        for text in texts:
            with suppress(HarnessError):  # a URL, from which nothing is fetched for a stranger
                tool = parse_requirement(text)
                is_there = needs_pip(self.python) and tool.name in _PACKAGING  # from conda-forge
                is_wanted = applies(tool, self.python, self._environment.platform)
                if is_wanted and not is_there and not tool.git:
                    tools.append(replace(tool, marker=""))
        return tuple(tools)

    def _tools_for(
        self, systems: Sequence[BuildSystem], further: Sequence[Requirement]
    ) -> tuple[Distribution, ...]:
        """Resolve the build requirements of `systems`, plus those in `further` if compatible."""
        declared = self._declared_tools(systems)
        # Many a `setup_requires` names what no build uses. If this one does, the build will say.
        if further:
            with suppress(Unsatisfiable):
                return self._resolve_tools([*declared, *further])
        try:
            return self._resolve_tools(declared)
        except Unsatisfiable as failure:
            raise self._nothing_satisfies(declared, failure) from failure

    def _declared_tools(self, systems: Sequence[BuildSystem]) -> list[Requirement]:
        if needs_pip(self.python):  # it builds with the setuptools that comes with its pip
            return []
        wanted = list(self._usable(text for system in systems for text in system.requires))
        if any(not system.requires and "setuptools" in system.backend for system in systems):
            wanted.append(Requirement("wheel"))
            if not any(tool.name == "setuptools" and tool.specifier for tool in wanted):
                wanted.append(_LEGACY_SETUPTOOLS)
        return wanted

    def _resolve_tools(self, wanted: Sequence[Requirement]) -> tuple[Distribution, ...]:
        # With no date, because the build tools of 2016 do not work with today's installers.
        key = frozenset(wanted)
        if key not in self._tool_sets:
            request = ResolveRequest(tuple(wanted), only_wheels=True)
            self._tool_sets[key] = self._run(request).packages
        return self._tool_sets[key]
