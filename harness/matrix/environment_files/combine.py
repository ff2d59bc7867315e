"""Laying an environment's own keys over what its files ask for."""

import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from harness.errors import BadFile, Location
from harness.matrix.environment_files.contents import Contents, series_allowed_by
from harness.matrix.model import Environment, Index, Requirement
from harness.matrix.requirements import name_in_spec
from harness.matrix.yaml import listed


def combine(environment: Environment, files: Contents) -> Environment:
    """Return the environment with its files' contents. What the matrix says wins."""
    where = environment.where or Location(environment.name)
    named = {wanted.name for wanted in (*environment.packages, *environment.overrides)}
    replaced = named | set(environment.omit) | set(map(_conda_name, environment.conda))
    _raise_refusals(files, replaced)
    projects = {project.path: project for project in reversed(files.projects)}
    if len(projects) > 1:
        cause = f"An environment has one project, and this has {listed(map(str, projects))}."
        raise BadFile.at(where, cause, "Attach the others under a scenario's `files`.")
    project = next(iter(projects.values()), None)
    if project:
        extras = (extra for each in files.projects for extra in each.extras)
        project = replace(project, extras=tuple(dict.fromkeys(extras)))

    requirements, moved = _with_held_pins(files)
    python, requires_python, unsuited = _python(environment.python, files, where)
    conda = [spec for spec in files.conda if _conda_name(spec) not in replaced]
    dropped = [
        f"conda's {spec} gave way to the matrix."
        for spec in files.conda
        if _conda_name(spec) in replaced - set(environment.omit)
    ]
    return replace(
        environment,
        python=python,
        requires_python=requires_python,
        requirements=requirements,
        constraints=files.constraints,
        declared=files.declared,
        overrides=(*environment.overrides, *(r for r in files.overrides if r.name not in replaced)),
        project=project,
        conda=(*conda, *environment.conda),
        indexes=_indexes(environment.indexes, files.indexes),
        env={**dict(files.variables), **environment.env},
        warnings=(*files.warnings, *moved, *dropped, *unsuited),
    )


def _raise_refusals(files: Contents, replaced: set[str]) -> None:
    """Raise one message for the entries that cannot be honoured, and that nothing replaces."""
    left = [refusal for refusal in files.refusals if refusal.name not in replaced]
    if not left:
        return
    first = left[0].problem
    others = dict.fromkeys(each.name or str(each.problem.where) for each in left[1:])
    others.pop(left[0].name, None)
    more = f" Nor can these be honoured: {listed(others)}." if others else ""
    names = ", ".join(dict.fromkeys(each.name for each in left if each.name))
    omit = f" To do without, add `omit: [{names}]`." if names else ""
    raise BadFile.at(first.where, first.cause + more, first.remedy + omit)


def _with_held_pins(files: Contents) -> tuple[tuple[Requirement, ...], list[str]]:
    """Add the pins of a project's lock, except where another file pins the package."""
    if not files.held:
        return files.requirements, []
    pinned = {r.name: r for r in files.requirements if (r.exact or r.git) and not r.marker}
    kept, warnings = [], []
    for pin in files.held:
        other = pinned.get(pin.name, pin)
        if other.git == pin.git and (not pin.exact or pin.exact in SpecifierSet(other.specifier)):
            kept.append(pin)
        else:
            version = other.exact or "a git source"
            warnings.append(f"The lock's {pin.name}{pin.specifier} gave way to {version}.")
    return (*files.requirements, *kept), warnings


def _python(
    chosen: str | None, files: Contents, where: Location
) -> tuple[str | None, str, list[str]]:
    """Return the Python, the range to choose one from if that is None, and any warning."""
    bounds = SpecifierSet(",".join(files.pythons))
    allowed = series_allowed_by(str(bounds)) if files.pythons else []
    if chosen:
        series = ".".join(chosen.split(".")[:2])
        if files.pythons and "." in series and series not in allowed:
            return chosen, "", [f"Its files ask for Python {bounds}, and `python` is {chosen}."]
        return chosen, "", []
    if files.pythons and not allowed:
        cause = f"No Python meets all that the files ask for: {bounds}."
        raise BadFile.at(where, cause, "Set `python`.")
    for bound in bounds:
        if bound.operator == "==" and re.fullmatch(r"\d+\.\d+\.\d+", bound.version):
            return bound.version, "", []
    preferred = [each for each in files.preferred_pythons if each in allowed or not files.pythons]
    if preferred or len(allowed) == 1:
        return (preferred or allowed)[0], "", []
    return None, str(bounds), []


def _indexes(own: Sequence[Index], from_files: Sequence[Index]) -> tuple[Index, ...]:
    """Return the matrix's indexes, then the files'. An entry in the matrix replaces a file's."""
    flat = {index.url.rstrip("/") for index in from_files if index.flat}
    indexes = [replace(index, flat=index.url.rstrip("/") in flat) for index in own]
    taken = {name for index in own for name in index.packages}
    settled = {index.url.rstrip("/") for index in own if index.url}
    by_url: dict[str, Index] = {}
    for index in from_files:
        before = by_url.get(index.url, replace(index, packages=()))
        packages = (*before.packages, *(name for name in index.packages if name not in taken))
        taken.update(packages)
        also = None if index.url.rstrip("/") in settled else before.also or index.also
        by_url[index.url] = replace(before, packages=packages, also=also)
    # With PyPI as an extra index, the `--index-url` no longer replaces it.
    public = by_url.get("")
    for index in by_url.values():
        if not index.url:
            index = replace(index, also=None)
        elif index.also == "all" and (index.flat or (public and public.also)):
            index = replace(index, also="listed")
        if index.packages or index.also:
            indexes.append(index)
    return tuple(indexes)


def _conda_name(spec: str) -> str:
    return canonicalize_name(name_in_spec(spec))
