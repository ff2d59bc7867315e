"""From an environment to its lock: Python first, then PyPI inside that Python, then CUDA."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date

from packaging.specifiers import SpecifierSet

from harness.engine.client import Engine
from harness.errors import LockError
from harness.lock.clashes import refuse_known_clashes
from harness.lock.conda import CondaSolver
from harness.lock.cuda import lock_cuda
from harness.lock.explain import explain, refusal, release_for
from harness.lock.index import PackageIndex
from harness.lock.model import CondaPackage, Lock, needs_pip
from harness.lock.project import project_files, read_build_system
from harness.lock.python import newest_python
from harness.lock.question import Question, Unsatisfiable
from harness.lock.request import request_digest, today, with_settings
from harness.lock.resolver import Resolver
from harness.lock.sandbox import open_sandbox
from harness.lock.uv import Answer
from harness.matrix.model import LATEST, Environment, Requirement
from harness.network import HostNetwork

InterpreterImage = Callable[[Environment, str, Sequence[CondaPackage]], str]


class Locker:
    def __init__(self, engine: Engine, network: HostNetwork, image_of: InterpreterImage) -> None:
        self.index = PackageIndex(network)
        self._engine = engine
        self._network = network
        self._image_of = image_of
        self._conda = CondaSolver(network)

    def lock(self, environment: Environment, prefer: Lock | None = None) -> Lock:
        """Keeps the versions of `prefer` wherever the environment allows them."""
        day = environment.as_of if isinstance(environment.as_of, date) else today()
        interpreter = self._interpreter(environment, day, prefer)
        python = next(package.version for package in interpreter if package.name == "python")
        conda = self._conda.add(interpreter, environment.conda, environment)
        image = self._image_of(environment, python, interpreter)
        with open_sandbox(self._engine, self._network, image, environment) as sandbox:
            resolver = Resolver(sandbox, python, self.index)
            answer, warnings = self._resolve(resolver, environment, python, day, prefer)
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
                named=tuple(sorted(_named(environment))),
                packages=answer.packages,
                build_tools=resolver.build_tools(systems),
                warnings=tuple(warnings),
            )
        return with_settings(lock, environment)

    def _interpreter(
        self, environment: Environment, day: date, prefer: Lock | None
    ) -> tuple[CondaPackage, ...]:
        wanted = environment.python or self._newest_python(environment, day)
        is_same_platform = prefer and prefer.platform == environment.platform
        if prefer and is_same_platform and f"{prefer.python}.".startswith(f"{wanted}."):
            return prefer.interpreter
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

    def _resolve(
        self,
        resolver: Resolver,
        environment: Environment,
        python: str,
        day: date,
        prefer: Lock | None,
    ) -> tuple[Answer, list[str]]:
        project = resolver.project_requirements(environment.project) if environment.project else ()
        inherited = (*environment.requirements, *project)
        question = self._question(environment, inherited, day)
        if prefer:
            question = replace(question, preferences=prefer.versions)
        dateless = self._dateless(environment)
        question = replace(question, undated=question.undated | dateless)
        warnings = [
            f"The index gives no dates for {n}, so `as_of` does not bind it." for n in dateless
        ]
        try:
            answer = resolver.resolve_loosening(question, firm=_named(environment))
        except Unsatisfiable as failure:
            if "missing an upload date" not in str(failure):
                raise explain(failure, environment, python, day, self.index) from failure
            warnings.append("The index gives no upload dates, so `as_of` binds nothing.")
            try:
                answer = resolver.resolve_loosening(
                    replace(question, as_of=None), _named(environment)
                )
            except Unsatisfiable as failure:
                raise explain(failure, environment, python, day, self.index) from failure
        versions = {package.name: package.version for package in answer.packages}
        return answer, sorted(warnings) + list(
            _loosened((*inherited, *environment.constraints), versions)
        )

    def _question(
        self, environment: Environment, inherited: Sequence[Requirement], day: date
    ) -> Question:
        def settled(requirement: Requirement) -> Requirement:
            if requirement.specifier != LATEST:
                return requirement
            release = release_for(requirement, environment, day, self.index)
            return replace(requirement, specifier=f"=={release.version}")

        named = _named(environment)
        packages = tuple(map(settled, environment.packages))
        overrides = tuple(map(settled, environment.overrides))
        requirements = (
            *packages,
            *(replace(r, specifier="") if r.name in named else r for r in inherited),
            *(Requirement(override.name) for override in overrides),
        )
        constraints = tuple(c for c in environment.constraints if c.name not in named)
        return Question(
            requirements,
            as_of=day,
            undated=frozenset(r.name for r in (*requirements, *constraints, *overrides) if r.exact),
            constraints=constraints,
            overrides=overrides,
            omit=environment.omit,
            indexes=environment.indexes,
        )

    def _dateless(self, environment: Environment) -> frozenset[str]:
        return frozenset(
            name
            for index in environment.indexes
            for name in index.packages
            if any(r.uploaded is None for r in self.index.releases(name, environment))
        )


def _named(environment: Environment) -> set[str]:
    return {requirement.name for requirement in (*environment.packages, *environment.overrides)}


def _loosened(bounds: Sequence[Requirement], versions: Mapping[str, str]) -> Iterator[str]:
    for bound in bounds:
        version = versions.get(bound.name)
        if (
            version
            and not bound.marker
            and not SpecifierSet(bound.specifier).contains(version, True)
        ):
            yield f"{bound.name}{bound.specifier} gave way to `packages`: it is now {version}."
