"""Resolving an environment's PyPI packages: which requirement wins, and what the date binds."""

import re
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.errors import LockError
from harness.lock.explain import explain, gist, release_for
from harness.lock.index import PackageIndex, Release
from harness.lock.model import CondaPackage, Distribution, Lock, LockedProject
from harness.lock.question import Answer, Question, Unsatisfiable
from harness.lock.request import allows, applicable, gave_way
from harness.lock.resolver import Resolver
from harness.matrix.model import LATEST, Environment, Requirement


def named_in(environment: Environment) -> set[str]:
    return {requirement.name for requirement in (*environment.packages, *environment.overrides)}


@dataclass(frozen=True)
class Resolution:
    answer: Answer
    warnings: tuple[str, ...]
    undated: tuple[str, ...]
    project: LockedProject | None


class Inquiry:
    def __init__(
        self, environment: Environment, day: date, index: PackageIndex, resolver: Resolver
    ) -> None:
        self._environment = applicable(environment, resolver.python)
        self._day = day
        self._index = index
        self._resolver = resolver
        self._warnings: list[str] = []

    def resolve(self, prefer: Lock | None, conda: Sequence[CondaPackage]) -> Resolution:
        project, inherited = None, self._environment.requirements
        if self._environment.project:
            project, declared = self._resolver.read_project(self._environment.project)
            inherited += declared
            self._leave_to_the_checkout(project.name)
        question = replace(
            self._question(inherited, omit=(project.name,) if project else ()),
            preferences=prefer.versions if prefer else {},
        )
        try:
            question, answer = self._ask(question)
        except Unsatisfiable as failure:
            python = self._resolver.python
            raise explain(failure, self._environment, python, self._day, self._index) from failure
        question, answer = self._newest_of_each_series(question, answer)
        question, answer = self._agreeing_with_conda(question, answer, conda)
        question, answer = self._without_local_labels(question, answer)
        packages = tuple(self._mark_local_builds(question, each) for each in answer.packages)
        undated = tuple(each.name for each in packages if self._is_undated(question, each))
        warnings = [*self._warnings, *answer.warnings]
        if undated:
            names = ", ".join(undated)
            warnings.append(f"The index gives no dates for {names}, so `as_of` does not bind it.")
        warnings += _loosened((*inherited, *self._environment.constraints), answer)
        return Resolution(replace(answer, packages=packages), tuple(warnings), undated, project)

    def _leave_to_the_checkout(self, name: str) -> None:
        """The project replaces any release of its own name, so none is locked."""
        environment = self._environment
        asked = (*environment.packages, *environment.overrides, *environment.requirements)
        if wanted := next((r for r in asked if r.name == name and r.specifier), None):
            self._warnings.append(
                f"{name} is the `project`, so its checkout runs, not the release {wanted}. "
                "To run the release, remove `project`."
            )
        self._environment = replace(
            environment,
            packages=tuple(r for r in environment.packages if r.name != name),
            overrides=tuple(r for r in environment.overrides if r.name != name),
        )

    def _question(self, inherited: Sequence[Requirement], omit: tuple[str, ...]) -> Question:
        environment, named = self._environment, named_in(self._environment)
        overrides = tuple(map(self._settled, environment.overrides))
        requirements = (
            *map(self._settled, environment.packages),
            *(replace(r, specifier="") if r.name in named else r for r in inherited),
            *(Requirement(override.name) for override in overrides),
        )
        requirements = tuple(r for r in requirements if r.name not in omit)
        constraints = tuple(c for c in environment.constraints if c.name not in named)
        forced = {override.name for override in overrides}
        binding = (*overrides, *(r for r in (*requirements, *constraints) if r.name not in forced))
        return Question(
            requirements,
            # With no date asked for, a cut-off could only hide the files that have none.
            as_of=self._day if isinstance(environment.as_of, date) else None,
            pinned=frozenset(r.name for r in binding if r.exact),
            constraints=constraints,
            overrides=overrides,
            omit=(*environment.omit, *omit),
        )

    def _settled(self, requirement: Requirement) -> Requirement:
        """Pin `latest`, and a series that names a release (idna 3.7) later than the date."""
        if requirement.specifier == LATEST:
            release = release_for(requirement, self._environment, self._day, self._index)
            return replace(requirement, specifier=f"=={release.version}")
        if requirement.specifier.endswith(".*"):
            pin = requirement.specifier.removesuffix(".*")
            for release in self._releases(requirement.name):
                if f"=={release.version}" == pin and not release.is_offered_on(self._day):
                    return replace(requirement, specifier=pin)
        return requirement

    def _ask(self, question: Question) -> tuple[Question, Answer]:
        """Resolve, and return the question as it had to be put.

        A resolver passes over files that have no date. They are let in at once for a package
        that has no dates at all, and for any other only if nothing resolves without them.
        """
        firm = named_in(self._environment)
        while True:
            try:
                asked, answer = self._resolver.resolve_loosening(question, firm)
            except Unsatisfiable as failure:
                hidden = failure.missing_dates - question.dateless
                names = set(filter(self._has_no_dates, hidden)) or hidden
                if not names:
                    raise
            else:
                hidden = answer.missing_dates - question.dateless
                names = set(filter(self._has_no_dates, hidden))
                if not names:
                    return asked, answer
            question = self._admitting_undated_files(question, names)

    def _admitting_undated_files(self, question: Question, names: Set[str]) -> Question:
        """Lift the resolver's cut-off for `names`, and still forbid their later releases."""
        too_late = [
            Requirement(name, f"!={release.version}")
            for name in sorted(names)
            for release in self._releases(name)
            if release.uploaded and release.uploaded.date() > self._day
        ]
        constraints = (*question.constraints, *too_late)
        return replace(question, dateless=question.dateless | names, constraints=constraints)

    def _newest_of_each_series(self, question: Question, answer: Answer) -> tuple[Question, Answer]:
        """A series means its newest release, but a resolver may lower it to raise another."""
        for series in (*question.requirements, *question.overrides):
            is_named = series in (*self._environment.packages, *self._environment.overrides)
            is_forced = any(o.name == series.name and o != series for o in question.overrides)
            if not is_named or is_forced or not re.fullmatch(r"==[^,]+\*", series.specifier):
                continue
            offered = [
                release.version
                for release in self._releases(series.name)
                if release.is_offered_on(self._day) and allows(series, str(release.version))
            ]
            while offered and (got := answer.versions.get(series.name)):
                if Version(got) >= Version(offered[-1].public):
                    break
                shortfall = f"{series} is {got}, not its newest release {offered[-1]}"
                if question.preferences.get(series.name) == got:
                    self._warnings.append(f"{shortfall}: it was locked before. Try `--upgrade`.")
                    break
                higher = question.bounded_by(Requirement(series.name, f">{Version(got).public}"))
                try:
                    question, answer = higher, self._resolver.resolve(higher)
                except Unsatisfiable as failure:
                    first_reason = gist(str(failure)).partition(" And because")[0]
                    self._warnings.append(f"{shortfall}: {first_reason}")
                    break
                if answer.versions.get(series.name) == got:
                    break
            if got := answer.versions.get(series.name):  # so that the next series cannot lower it
                question = question.bounded_by(Requirement(series.name, f">={Version(got).public}"))
        return question, answer

    def _agreeing_with_conda(
        self, question: Question, answer: Answer, conda: Sequence[CondaPackage]
    ) -> tuple[Question, Answer]:
        """A wheel is installed over a conda package of its name, so it should be that version."""
        asked = {re.split(r"[^\w.-]", spec)[0] for spec in self._environment.conda}
        for package in conda:
            name = canonicalize_name(package.name)
            got = answer.versions.get(name)
            if package.name not in asked or got in (None, package.version):
                continue
            same = question.bounded_by(Requirement(name, f"=={package.version}"))
            same = replace(same, pinned=same.pinned | {name})
            try:
                question, answer = same, self._resolver.resolve(same)
            except (Unsatisfiable, LockError):  # conda's version need not even be valid on PyPI
                self._warnings.append(
                    f"{name} {got} from the index is installed over conda's {package.version}. "
                    f"To keep conda's, add `omit: [{name}]`."
                )
        return question, answer

    def _without_local_labels(self, question: Question, answer: Answer) -> tuple[Question, Answer]:
        """`==1.1` also matches 1.1+cpu. Take 1.1 itself, if it exists and fits this platform."""
        for pin in (*question.requirements, *question.overrides):
            got = answer.versions.get(pin.name, "")
            if pin.exact and "+" in got and "+" not in pin.exact and allows(pin, got):
                plain = self._index.release(pin.name, pin.exact, self._environment)
                if plain:
                    strict = question.bounded_by(Requirement(pin.name, f"==={plain.version}"))
                    with suppress(Unsatisfiable):
                        question, answer = strict, self._resolver.resolve(strict)
        return question, answer

    def _mark_local_builds(self, question: Question, package: Distribution) -> Distribution:
        """Only tied, named and bounded packages are looked up, since each costs a request."""
        chosen = named_in(self._environment) | {c.name for c in question.constraints if not c.where}
        if "+" in package.version or not (package.index or package.name in chosen):
            return package
        versions = (release.version for release in self._releases(package.name))
        found = any(v.local and v.public == package.version for v in versions)
        return package.model_copy(update={"has_local_builds": found})

    def _is_undated(self, question: Question, package: Distribution) -> bool:
        if not isinstance(self._environment.as_of, date):
            return False
        is_latest = any(
            r.name == package.name and r.specifier == LATEST
            for r in (*self._environment.packages, *self._environment.overrides)
        )
        if package.name not in question.dateless and not is_latest:
            return False
        release = self._index.release(package.name, package.version, self._environment)
        return release is None or release.uploaded is None

    def _has_no_dates(self, name: str) -> bool:
        return self._index.has_no_dates(name, self._environment)

    def _releases(self, name: str) -> list[Release]:
        return self._index.releases(name, self._environment)


def _loosened(bounds: Sequence[Requirement], answer: Answer) -> Iterator[str]:
    for bound in bounds:
        version = answer.versions.get(bound.name)
        if version and not allows(bound, version):
            yield gave_way(bound, version)
