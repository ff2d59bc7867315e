"""What the user's own package is made of, and what it depends on. None of it runs on the host."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.utils import canonicalize_name

from harness.errors import BadFile, Location, LockError
from harness.lock.model import LockedProject
from harness.lock.python import MACHINES
from harness.lock.sandbox import BuildSystem
from harness.matrix.model import DEFAULT_PLATFORM, Project, Requirement
from harness.stored import digest
from harness.tree import files_under

_LEFTOVERS = re.compile(r"^(build|dist|pins)/|\.egg-info/|(^|/)\.env$")
_PROSE = re.compile(
    r"(^|/)(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CHANGE|HISTORY|NEWS|VERSION|MANIFEST)[^/]*$"
    r"|\.(md|rst)$"
)
_METADATA = re.compile(r"pyproject\.toml|setup\.(py|cfg)|requirements.*\.(txt|in)")


def project_files(project: Project) -> dict[str, Path]:
    files = files_under(project.folder, ".")
    return {name: path for name, path in files.items() if not _LEFTOVERS.search(name)}


def metadata_files(project: Project) -> dict[str, Path]:
    """The files whose change can change its dependencies."""
    paths = project.folder.iterdir()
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


def dependencies(
    metadata: str, project: Project, python: str, platform: str = DEFAULT_PLATFORM
) -> tuple[Requirement, ...]:
    where = Location(str(project.path))
    offered = set(map(canonicalize_name, _field(metadata, "Provides-Extra")))
    if unknown := set(map(canonicalize_name, project.extras)) - offered:
        remedy = f"Its extras are: {', '.join(sorted(offered)) or 'none'}."
        raise LockError(f"{where}: the project has no extra {min(unknown)}.", remedy)
    own_names = set(map(canonicalize_name, _field(metadata, "Name")))
    declared = [parse_requirement(text, where) for text in _field(metadata, "Requires-Dist")]
    extras = {"", *project.extras}
    while True:
        active = [r for r in declared if applies(r, python, platform, extras)]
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


def applies(
    requirement: Requirement, python: str, platform: str, extras: Iterable[str] = ("",)
) -> bool:
    """Whether its marker holds in the image. The host's own system has no say."""
    if not requirement.marker:
        return True
    image = {
        "python_full_version": python,
        "python_version": ".".join(python.split(".")[:2]),
        "implementation_name": "cpython",
        "implementation_version": python,
        "platform_python_implementation": "CPython",
        "platform_machine": MACHINES[platform.split("/")[1]],
        "platform_system": "Linux",
        "platform_release": "6.0",
        "platform_version": "",
        "sys_platform": "linux2" if python.startswith("2.") else "linux",
        "os_name": "posix",
    }
    marker = Marker(requirement.marker)
    return any(marker.evaluate(image | {"extra": extra}) for extra in extras)


def locked_project(
    metadata: str, source: Mapping[str, Path], declared: Iterable[Requirement]
) -> LockedProject:
    """Record the project, with the files that its backend read and that may hold requirements."""
    texts = _field(metadata, "Requires-Dist")
    names = {canonicalize_name(name) for text in texts for name in re.findall(r"^[\w.-]+", text)}
    read = map(json.loads, _field(metadata, "Harness-Read"))
    return LockedProject(
        name=canonicalize_name(_field(metadata, "Name")[-1]),
        requires=tuple(sorted(map(str, declared))),
        files={
            name: text_digest(source[name])
            for name in read
            if name in source and _may_hold_requirements(name, source[name], names)
        },
    )


def text_digest(path: Path) -> str:
    """A digest that line endings and spacing do not change."""
    return digest(path.read_bytes().split())


def setuptools_requirements(project: Project) -> list[Requirement]:
    """What the files under `[tool.setuptools.dynamic]` require. No backend is run to read them."""
    settings = _pyproject(metadata_files(project)).get("tool", {}).get("setuptools", {})
    names = settings.get("dynamic", {}).get("dependencies", {}).get("file", ())
    paths = [project.folder / name for name in ([names] if isinstance(names, str) else names)]
    lines = [
        line.partition("#")[0].strip()
        for path in paths
        if path.is_file()
        for line in path.read_text("utf-8-sig", "replace").splitlines()
    ]
    return [parse_requirement(line, Location(str(project.path))) for line in lines if line]


def _may_hold_requirements(name: str, path: Path, dependencies: Set[str]) -> bool:
    """Backends also read the README and the version, and editing those must not stale a lock."""
    is_in_the_request = "/" not in name and _METADATA.fullmatch(name)
    if is_in_the_request or _PROSE.search(name):
        return False
    if re.search("req|dep|constraint", name, re.IGNORECASE) or not name.endswith(".py"):
        return True
    quoted = re.findall(r"""["']([\w.-]+)""", path.read_text("utf-8", "replace"))
    return not dependencies.isdisjoint(map(canonicalize_name, quoted))


def _field(metadata: str, name: str) -> list[str]:
    return re.findall(rf"^{name}: (.*?)\s*$", metadata, re.MULTILINE)


def _pyproject(source: Mapping[str, Path]) -> dict[str, Any]:
    path = source.get("pyproject.toml")
    try:
        return tomllib.loads(path.read_text("utf-8-sig")) if path else {}
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise BadFile.at(Location(str(path)), f"{error}.", "Mend the TOML.") from error
