"""Putting an environment's PyPI packages to a resolver: what wins, and what the date binds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

from packaging.specifiers import SpecifierSet

from harness.lock.explain import explain, release_for
from harness.lock.index import PackageIndex
from harness.lock.model import Lock
from harness.lock.question import Question, Unsatisfiable
from harness.lock.resolver import Resolver
from harness.lock.uv import Answer
from harness.matrix.model import LATEST, Environment, Requirement


def named_in(environment: Environment) -> set[str]:
    return {requirement.name for requirement in (*environment.packages, *environment.overrides)}


@dataclass(frozen=True)
class Inquiry:
    environment: Environment
    day: date
    index: PackageIndex

    def answer(self, resolver: Resolver, prefer: Lock | None) -> tuple[Answer, list[str]]:
        """The packages, and warnings."""
        environment = self.environment
        project = resolver.project_requirements(environment.project) if environment.project else ()
        inherited = (*environment.requirements, *project)
        question = replace(self._question(inherited), preferences=prefer.versions if prefer else {})
        warnings = [
            f"The index gives no dates for {name}, so `as_of` does not bind it."
            for name in self._dateless()
        ]
        try:
            answer = self._ask(resolver, question, warnings)
        except Unsatisfiable as failure:
            raise explain(failure, environment, resolver.python, self.day, self.index) from failure
        return answer, [*warnings, *_loosened((*inherited, *environment.constraints), answer)]

    def _ask(self, resolver: Resolver, question: Question, warnings: list[str]) -> Answer:
        firm = named_in(self.environment)
        try:
            return resolver.resolve_loosening(question, firm)
        except Unsatisfiable as failure:
            if "missing an upload date" not in str(failure):
                raise
        warnings.append("The index gives no upload dates, so `as_of` binds nothing.")
        return resolver.resolve_loosening(replace(question, as_of=None), firm)

    def _question(self, inherited: Sequence[Requirement]) -> Question:
        environment, named = self.environment, named_in(self.environment)
        overrides = tuple(map(self._settled, environment.overrides))
        requirements = (
            *map(self._settled, environment.packages),
            *(replace(r, specifier="") if r.name in named else r for r in inherited),
            *(Requirement(override.name) for override in overrides),
        )
        constraints = tuple(c for c in environment.constraints if c.name not in named)
        exact = (r.name for r in (*requirements, *constraints, *overrides) if r.exact)
        question = Question(
            requirements,
            as_of=self.day,
            undated=frozenset((*exact, *self._dateless())),
            constraints=constraints,
            overrides=overrides,
            omit=environment.omit,
            indexes=environment.indexes,
        )
        absent = {name for name in self._listed() if not self.index.releases(name, environment)}
        return question.forbidding(absent)

    def _settled(self, requirement: Requirement) -> Requirement:
        """Pin `latest`, and a series that names a release (idna 3.7) later than the date."""
        if requirement.specifier == LATEST:
            release = release_for(requirement, self.environment, self.day, self.index)
            return replace(requirement, specifier=f"=={release.version}")
        if requirement.specifier.endswith(".*"):
            pin = requirement.specifier.removesuffix(".*")
            for release in self.index.releases(requirement.name, self.environment):
                if f"=={release.version}" == pin and not release.is_offered_on(self.day):
                    return replace(requirement, specifier=pin)
        return requirement

    def _listed(self) -> list[str]:
        return sorted(name for index in self.environment.indexes for name in index.packages)

    def _dateless(self) -> list[str]:
        return [
            name
            for name in self._listed()
            if any(r.uploaded is None for r in self.index.releases(name, self.environment))
        ]


def _loosened(bounds: Sequence[Requirement], answer: Answer) -> Iterator[str]:
    versions = {package.name: package.version for package in answer.packages}
    for bound in bounds:
        version = versions.get(bound.name)
        allowed = SpecifierSet(bound.specifier, prereleases=True)
        if version and not bound.marker and version not in allowed:
            yield f"{bound.name}{bound.specifier} gave way to `packages`: it is now {version}."
