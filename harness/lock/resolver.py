"""Resolving PyPI for one Python, inside that Python's image."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from harness.errors import LockError, host_error
from harness.lock.index import PackageIndex
from harness.lock.model import Distribution, LockedProject, needs_pip
from harness.lock.pip import ask_pip
from harness.lock.project import (
    dependencies,
    locked_project,
    parse_requirement,
    project_files,
    read_build_system,
    static_metadata,
)
from harness.lock.question import Answer, Question, UnbuildableSource, Unsatisfiable
from harness.lock.sandbox import BuildSystem, Sandbox
from harness.lock.sources import build_tools_question, fetch_build_system
from harness.lock.uv import ask_uv
from harness.matrix.model import Environment, Project, Requirement


class Resolver:
    def __init__(
        self, sandbox: Sandbox, python: str, index: PackageIndex, environment: Environment
    ) -> None:
        self._sandbox = sandbox
        self.python = python
        self._index = index
        self._environment = environment

    def resolve(self, question: Question) -> Answer:
        question = self._tied(question)
        if needs_pip(self.python):
            return ask_pip(self._sandbox, question, self._index.default_url)
        try:
            return ask_uv(self._sandbox, question)
        except UnbuildableSource:
            # Most resolutions run no setup.py, so the tools for that come only when one does.
            self._install(self.build_tools([BuildSystem()]))
            return ask_uv(self._sandbox, question)

    def resolve_loosening(self, question: Question, firm: Iterable[str]) -> tuple[Question, Answer]:
        """Where there is no answer, let go of the bounds that stand in the way of `firm`."""
        firm = set(firm)
        while True:
            try:
                return question, self.resolve(question)
            except Unsatisfiable as failure:
                bounds = [r for r in (*question.requirements, *question.constraints) if r.where]
                blamed = set(re.findall(r"[\w.-]*\w", str(failure).lower()))
                loose = {r.name: r.exact for r in bounds if r.specifier and r.name in blamed - firm}
                lacks_dates = any(
                    self._index.has_no_dates(name, self._environment)
                    for name in failure.missing_dates - question.undated
                )
                if not loose or not blamed & firm or lacks_dates:
                    raise
                kept = {name: version for name, version in loose.items() if version}
                question = replace(
                    question,
                    requirements=_unbound(question.requirements, loose),
                    constraints=_unbound(question.constraints, loose),
                    preferences={**question.preferences, **kept},
                    pinned=question.pinned - loose.keys(),
                )

    def resolve_undated(self, requirements: Sequence[str]) -> tuple[Distribution, ...]:
        return self._resolve_or_refuse(Question(tuple(map(parse_requirement, requirements))))

    def build_systems(self, answer: Answer) -> list[BuildSystem]:
        return [fetch_build_system(self._index, url) for url in answer.source_urls.values()]

    def build_tools(self, systems: Sequence[BuildSystem]) -> tuple[Distribution, ...]:
        """Before 3.6, they are the setuptools and wheel that come with conda-forge's pip."""
        if not systems or needs_pip(self.python):
            return ()
        return self._resolve_or_refuse(build_tools_question(systems))

    def read_project(self, project: Project) -> tuple[LockedProject, tuple[Requirement, ...]]:
        """Return what the lock records of the project, and its dependencies."""
        source = project_files(project)
        metadata = static_metadata(source)
        if metadata is None:
            system = read_build_system(source)
            self._install(self.build_tools([system]))
            hook = "prepare_metadata_for_build_wheel"
            done = self._sandbox.call_build_backend(source, system, hook)
            if done.exit_code or b"\nName: " not in done.stdout:
                cause = f"{project.path}: the project's build backend failed."
                error = LockError(cause, "Check that `pip wheel` works on it.", details=done.output)
                raise host_error(done.output) or error
            metadata = done.stdout.decode()
        declared = dependencies(metadata, project, self.python, self._environment.platform)
        return locked_project(metadata, source, declared), declared

    def _tied(self, question: Question) -> Question:
        """Every question gets the indexes, so that build tools and CUDA's wheels keep to them."""
        return replace(question, indexes=self._environment.indexes)

    def _resolve_or_refuse(self, question: Question) -> tuple[Distribution, ...]:
        question = self._tied(question)
        try:
            if needs_pip(self.python):  # only NVIDIA's wheels come here, and they hold no Python
                return ask_uv(self._sandbox, question, "/usr/bin/python3").packages
            return ask_uv(self._sandbox, question).packages
        except Unsatisfiable as failure:
            wanted = ", ".join(map(str, question.requirements))
            cause = f"Nothing satisfies {wanted} on Python {self.python}."
            raise LockError(cause, "The log has the reasons.", details=str(failure)) from failure

    def _install(self, tools: Sequence[Distribution]) -> None:
        if tools:
            pins = (tool.pin for tool in tools)
            done = self._sandbox.install_build_tools(pins, self._environment.indexes)
            if done.exit_code:
                cause, remedy = (
                    "The build tools could not be installed.",
                    "The log has the reasons.",
                )
                raise host_error(done.output) or LockError(cause, remedy, details=done.output)


def _unbound(requirements: Iterable[Requirement], names: Iterable[str]) -> tuple[Requirement, ...]:
    names = set(names)
    return tuple(
        replace(r, specifier="") if r.where and r.name in names else r for r in requirements
    )
