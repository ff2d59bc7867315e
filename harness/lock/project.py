"""What the user's own package is made of, and what it depends on. None of it runs on the host."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.utils import canonicalize_name

from harness.errors import BadFile, Location, LockError
from harness.lock.sandbox import BuildSystem
from harness.matrix.model import Project, Requirement
from harness.tree import files_under

_LEFTOVERS = re.compile(r"^(build|dist|pins)/|\.egg-info/|(^|/)\.env$")
_METADATA = re.compile(r"pyproject\.toml|setup\.(py|cfg)|requirements.*\.(txt|in)")


def project_files(project: Project) -> dict[str, Path]:
    files = files_under(project.path, ".")
    return {name: path for name, path in files.items() if not _LEFTOVERS.search(name)}


def metadata_files(project: Project) -> dict[str, Path]:
    """The files whose change can change its dependencies."""
    paths = project.path.iterdir()
    return {path.name: path for path in paths if _METADATA.fullmatch(path.name) and path.is_file()}


def read_build_system(source: Mapping[str, Path]) -> BuildSystem:
    return build_system_of(_pyproject(source))


def build_system_of(pyproject: Mapping[str, Any]) -> BuildSystem:
    table = pyproject.get("build-system", {})
    return BuildSystem(
        tuple(table.get("requires", ())),
        table.get("build-backend", BuildSystem.backend),
        tuple(table.get("backend-path", ())),
    )


def static_metadata(source: Mapping[str, Path]) -> str | None:
    """The lines of core metadata that matter here, or None if only a build can tell."""
    table = _pyproject(source).get("project")
    if not table or {"dependencies", "optional-dependencies"} & set(table.get("dynamic", ())):
        return None
    lines = [f"Name: {table.get('name')}"]
    lines += [f"Requires-Dist: {text}" for text in table.get("dependencies", ())]
    for extra, texts in table.get("optional-dependencies", {}).items():
        lines.append(f"Provides-Extra: {extra}")
        for requirement, _, marker in (text.partition(";") for text in texts):
            condition = f"({marker}) and " if marker else ""
            lines.append(f'Requires-Dist: {requirement} ; {condition}extra == "{extra}"')
    return "\n".join(lines)


def dependencies(metadata: str, project: Project, python: str) -> tuple[Requirement, ...]:
    def field(name: str) -> list[str]:
        return re.findall(rf"^{name}: (.*?)\s*$", metadata, re.MULTILINE)

    where = Location(str(project.path))
    offered = set(map(canonicalize_name, field("Provides-Extra")))
    if unknown := set(map(canonicalize_name, project.extras)) - offered:
        remedy = f"Its extras are: {', '.join(sorted(offered)) or 'none'}."
        raise LockError(f"{where}: the project has no extra {min(unknown)}.", remedy)
    own_names = set(map(canonicalize_name, field("Name")))
    declared = [parse_requirement(text, where) for text in field("Requires-Dist")]
    extras = {"", *project.extras}
    while True:
        active = [r for r in declared if _applies(r, extras, python)]
        more = {extra for r in active if r.name in own_names for extra in r.extras} - extras
        if not more:
            return tuple(
                Requirement(r.name, r.specifier, r.extras, where=where)
                for r in active
                if r.name not in own_names
            )
        extras |= more


def parse_requirement(text: str, where: Location | None = None) -> Requirement:
    try:
        parsed = Pep508(text)
    except InvalidRequirement as error:
        raise LockError(f"{where}: {text!r} is not a requirement.", str(error)) from error
    if parsed.url:
        cause = f"{where}: {parsed.name} comes from a URL, which a lock cannot hold."
        raise LockError(cause, "Publish it on an index, and name that under `indexes`.")
    name, extras = canonicalize_name(parsed.name), tuple(sorted(parsed.extras))
    return Requirement(name, str(parsed.specifier), extras, str(parsed.marker or ""), where)


def _applies(requirement: Requirement, extras: Iterable[str], python: str) -> bool:
    marker = Pep508(str(requirement)).marker
    image = {
        "python_full_version": python,
        "python_version": ".".join(python.split(".")[:2]),
        "sys_platform": "linux",
        "platform_system": "Linux",
        "os_name": "posix",
    }
    return not marker or any(marker.evaluate(image | {"extra": extra}) for extra in extras)


def _pyproject(source: Mapping[str, Path]) -> dict[str, Any]:
    path = source.get("pyproject.toml")
    try:
        return tomllib.loads(path.read_text("utf-8-sig")) if path else {}
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise BadFile.at(Location(str(path)), f"{error}.", "Mend the TOML.") from error
