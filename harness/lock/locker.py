"""From an environment to its lock: Python first, then PyPI inside that Python, then CUDA."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import date

from harness.errors import LockError
from harness.lock.conda import CondaSolver
from harness.lock.cuda import lock_cuda
from harness.lock.index import PackageIndex
from harness.lock.lockfile import contradictions, request_digest, today, with_settings
from harness.lock.model import CondaPackage, Lock, needs_pip
from harness.lock.project import project_files, read_build_system
from harness.lock.pypi import (
    Resolution,
    Resolver,
    named_in,
    refusal,
    refuse_known_clashes,
    release_for,
)
from harness.lock.python import newest_python
from harness.lock.sandbox import Sandbox
from harness.matrix.model import Environment
from harness.network import HostNetwork

OpenSandbox = Callable[[Environment, str, Sequence[CondaPackage]], AbstractContextManager[Sandbox]]
"""Opens a sandbox for an environment, given its Python's version and conda packages."""


class Locker:
    def __init__(self, network: HostNetwork, open_sandbox: OpenSandbox) -> None:
        self.index = PackageIndex(network)
        self._open_sandbox = open_sandbox
        self._conda = CondaSolver(network)

    def lock(
        self, environment: Environment, prefer: Lock | None = None, beside: Sequence[Lock] = ()
    ) -> Lock:
        """Keeps the versions of `prefer` wherever the environment allows them.

        It takes the Python build of a lock `beside` it if one fits, or they would share no layer.
        """
        day = environment.as_of if isinstance(environment.as_of, date) else today()
        interpreter = self._interpreter(environment, day, [prefer, *beside] if prefer else beside)
        python = next(package.version for package in interpreter if package.name == "python")
        conda = self._conda.add(interpreter, environment.conda, environment)
        with self._open_sandbox(environment, python, interpreter) as sandbox:
            resolver = Resolver(sandbox, python, self.index, environment)
            inquiry = Resolution(environment, day, self.index, resolver)
            resolution = inquiry.resolve(prefer, conda)
            answer, warnings = resolution.answer, list(resolution.warnings)
            refuse_known_clashes(environment, [package.name for package in answer.packages])
            systems = resolver.build_systems(answer)
            if environment.project:
                systems.append(read_build_system(project_files(environment.project)))
            cuda = None
            if environment.cuda:
                cuda, cuda_warnings = lock_cuda(
                    replace(environment, python=python),
                    answer.packages,
                    solve_conda=lambda specs: self._conda.add(
                        (*interpreter, *conda), specs, environment
                    ),
                    resolve_wheels=resolver.resolve_undated,
                    index=self.index,
                    conda=conda,
                )
                warnings += cuda_warnings
            lock = Lock(
                request=request_digest(environment),
                as_of=day,
                platform=environment.platform,
                python=python,
                interpreter=interpreter,
                conda=conda,
                cuda=cuda,
                named=tuple(sorted(named_in(environment))),
                packages=answer.packages,
                build_tools=resolver.build_tools(systems),
                warnings=tuple(warnings),
                undated=resolution.undated,
                project=resolution.project,
            )
        for contradiction in contradictions(lock, environment):
            cause = f"The resolver's answer is not what was asked for: {contradiction}."
            raise refusal(environment.where, cause, "Name the package's version under `packages`.")
        return with_settings(lock, environment)

    def _interpreter(
        self, environment: Environment, day: date, known: Sequence[Lock]
    ) -> tuple[CondaPackage, ...]:
        wanted = environment.python or self._newest_python(environment, day)
        for lock in known:
            python = next((p.version for p in lock.interpreter if p.name == "python"), "")
            if lock.platform == environment.platform and f"{python}.".startswith(f"{wanted}."):
                return lock.interpreter
        specs = [f"python={wanted}", *(["pip"] if needs_pip(f"{wanted}.99") else [])]
        try:
            return self._conda.solve(specs, environment)
        except LockError as error:
            cause = f"conda-forge has no Python {wanted} for {environment.platform}."
            remedy = "Name a series from 2.7 on, such as 3.11."
            raise refusal(environment.where, cause, remedy, error.details) from error

    def _newest_python(self, environment: Environment, day: date) -> str:
        named = {r.name: r for r in (*environment.packages, *environment.overrides)}
        pinned = {r.name: r for r in environment.requirements if r.exact and not r.marker}
        releases = [release_for(r, environment, day, self.index) for r in (pinned | named).values()]
        if python := newest_python(releases, day, environment.platform):
            return python
        cause = f"No one Python has wheels for all of {', '.join(pinned | named)}."
        raise refusal(environment.where, cause, "Change their versions, or set `python`.")
