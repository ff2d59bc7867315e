"""pyproject.toml: the standard tables, and those of uv and Poetry."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from packaging.dependency_groups import resolve_dependency_groups
from packaging.utils import canonicalize_name

from harness.errors import BadFile, Location
from harness.matrix.environment_files.contents import (
    PYTHONS,
    Contents,
    Selection,
    entry_at,
    index_at,
    merge,
    python_bound,
    refuse,
    refuse_place,
    series_allowed_by,
)
from harness.matrix.environment_files.pip import LineReader
from harness.matrix.model import GitSource, Requirement
from harness.matrix.requirements import holds, requirement
from harness.matrix.yaml import YamlScalar, read_each

KIND = "pyproject.toml"
Table = Mapping[str, Any]


class TomlFile:
    """A parsed TOML file, which can say on which line a value stands."""

    def __init__(self, text: str, path: Path) -> None:
        self.path = path
        self._text = text
        try:
            self.data = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            line = re.search(r"line (\d+)", str(error))
            where = Location(str(path), int(line[1]) if line else None)
            raise BadFile.at(where, f"This is not TOML: {error}.", "Correct the TOML.") from error

    def table(self, *keys: str) -> Table:
        """Return a nested table, which is empty if the file lacks it."""
        table = self.data
        for key in keys:
            table = table.get(key, {})
        return table

    def entry(self, text: object, search: str = "") -> YamlScalar:
        return entry_at(self.path, self._text, text, search)


class Pyproject:
    """The dependencies that a pyproject.toml declares, and where they come from."""

    def __init__(self, file: TomlFile, lines: LineReader) -> None:
        self._file = file
        self._lines = replace(lines, kind=KIND)
        self._project = file.table("project")
        self._uv = file.table("tool", "uv")
        self._poetry = file.table("tool", "poetry")
        self.name = canonicalize_name(self._project.get("name") or self._poetry.get("name", ""))

    @property
    def declares_anything(self) -> bool:
        """Whether it is more than the settings of linters and test runners."""
        return bool(self._project or self._poetry or self.groups())

    @property
    def is_application(self) -> bool:
        """Whether there is no package to build, so that only its dependencies are installed."""
        declared = self._uv.get("package", self._poetry.get("package-mode"))
        if declared is not None:
            return not declared
        folder = self._file.path.parent
        builds = "build-system" in self._file.data or self._file.table("tool", "setuptools")
        if builds or (folder / "setup.py").exists() or (folder / "setup.cfg").exists():
            return False
        if not self._project:
            return bool(self._poetry) or "dependency-groups" in self._file.data
        # With no build system, uv builds nothing, and pip lets setuptools look for modules.
        has_modules = any(folder.glob("*.py")) or any(folder.glob("*/__init__.py"))
        return (folder / "uv.lock").exists() or not (has_modules or (folder / "src").is_dir())

    def read(self, selection: Selection) -> Contents:
        """Return the dependencies with the chosen groups and extras, and all settings."""
        if not self.declares_anything:
            cause = f"This {KIND} declares no dependencies."
            raise self._file.entry("").error(cause, "If its setup.py does, use `project`.")
        selection.check(list(self.groups()), list(self.extras()))
        parts = [self._main(), *self._chosen(selection)]
        return merge([self._with_sources(merge(parts), selection), self.settings()])

    def beyond_metadata(self, selection: Selection) -> Contents:
        """Return what a built package's metadata cannot say: groups, and where things come from."""
        replace(selection, extras=()).check(list(self.groups()))
        parts = list(self._chosen(replace(selection, extras=())))
        extras = tuple(name for name in selection.extras if name in self.extras())
        declared = [
            self._main(follow_files=False),
            *self._chosen(Selection(selection.node, (), extras)),
        ]
        own = self._with_sources(merge(declared), selection)
        from_git = tuple(wanted for wanted in own.requirements if wanted.git)
        named = tuple(refusal for refusal in own.refusals if refusal.name)
        sources = Contents(from_git, indexes=own.indexes, refusals=named)
        return merge([self._with_sources(merge(parts), selection), sources, self.settings()])

    def declared(self, selection: Selection) -> tuple[Requirement, ...]:
        """Return the dependencies that the file itself lists, with the chosen groups and extras."""
        return merge([self._main(follow_files=False), *self._chosen(selection)]).requirements

    def settings(self) -> Contents:
        """Return the Python, the indexes that serve any name, and uv's bounds."""
        parts = [*self._indexes()]
        if bound := self._project.get("requires-python"):
            parts.append(python_bound(self._file.entry(bound)))
        elif bound := self._poetry.get("dependencies", {}).get("python"):
            parts.append(python_bound(self._file.entry(poetry_python(bound), bound)))
        overrides = self._read_all(self._uv.get("override-dependencies", ())).requirements
        constraints = self._read_all(self._uv.get("constraint-dependencies", ())).requirements
        return merge([*parts, Contents(constraints=constraints, overrides=overrides)])

    def index_urls(self) -> dict[str, str]:
        """Return the address of each index that the file names."""
        indexes = (*self._uv.get("index", ()), *self._poetry.get("source", ()))
        return {each.get("name", each["url"]): each["url"] for each in indexes if "url" in each}

    # What is asked for.

    def _main(self, follow_files: bool = True) -> Contents:
        if "dependencies" in self._project:
            return self._read_all(self._project["dependencies"])
        if self._poetry:
            return self._read_poetry(self._poetry.get("dependencies", {}), _is_required)
        if follow_files and "dependencies" in self._project.get("dynamic", ()):
            return self._dynamic(self._file.table("tool", "setuptools", "dynamic", "dependencies"))
        return Contents()

    def _dynamic(self, table: Table) -> Contents:
        names = table.get("file")
        if not names:
            why = "are `dynamic`, so only a build can tell them"
            return refuse(self._file.entry("dependencies"), KIND, why, "Use `project`.")
        names = [names] if isinstance(names, str) else names
        return merge([self._lines.include(self._file.entry(name)) for name in names])

    def extras(self) -> dict[str, Callable[[], Contents]]:
        """Return a reader for each extra."""
        extras: dict[str, Callable[[], Contents]] = {}
        declared = self._poetry.get("dependencies", {})
        for extra, names in self._poetry.get("extras", {}).items():
            wanted = set(map(canonicalize_name, names))
            table = {name: declared[name] for name in declared if canonicalize_name(name) in wanted}
            extras[canonicalize_name(extra)] = partial(self._read_poetry, table)
        dynamic = self._file.table("tool", "setuptools", "dynamic", "optional-dependencies")
        for extra, table in dynamic.items():
            extras[canonicalize_name(extra)] = partial(self._dynamic, table)
        for extra, texts in self._project.get("optional-dependencies", {}).items():
            extras[canonicalize_name(extra)] = partial(self._read_all, texts)
        return extras

    def groups(self) -> dict[str, list[Callable[[], Contents]]]:
        """Return a reader for each table that adds to a group. `dev` has several spellings."""
        groups: dict[str, list[Callable[[], Contents]]] = defaultdict(list)
        for name in self._file.table("dependency-groups"):
            groups[canonicalize_name(name)].append(partial(self._standard_group, name))
        for name, group in self._poetry.get("group", {}).items():
            reader = partial(self._read_poetry, group.get("dependencies", {}))
            groups[canonicalize_name(name)].append(reader)
        if "dev-dependencies" in self._poetry:
            groups["dev"].append(partial(self._read_poetry, self._poetry["dev-dependencies"]))
        if "dev-dependencies" in self._uv:
            groups["dev"].append(partial(self._read_all, self._uv["dev-dependencies"]))
        return groups

    def _standard_group(self, name: str) -> Contents:
        try:
            texts = resolve_dependency_groups(self._file.table("dependency-groups"), name)
        except ExceptionGroup as errors:
            cause = f"The group `{name}` cannot be read: {errors.exceptions[0]}."
            raise self._file.entry(name).error(cause, "Correct it.") from errors
        return self._read_all(texts)

    def _chosen(self, selection: Selection) -> Iterator[Contents]:
        """Yield the chosen parts, and the extras that they ask of the project itself."""
        pending = [read() for name in selection.groups for read in self.groups()[name]]
        pending += [self.extras().get(name, Contents)() for name in selection.extras]
        seen = set(selection.extras)
        while pending:
            part = pending.pop(0)
            own = [wanted for wanted in part.requirements if wanted.name == self.name]
            for extra in {extra for wanted in own for extra in wanted.extras} - seen:
                seen.add(extra)
                pending.append(self.extras().get(extra, Contents)())
            yield replace(part, requirements=tuple(r for r in part.requirements if r not in own))

    def _read_all(self, texts: Sequence[str]) -> Contents:
        if isinstance(texts, str):
            raise self._file.entry(texts).error("A list belongs here.", "Put it in brackets.")
        return merge(read_each(lambda text: self._lines.read(self._file.entry(text)), texts))

    def _read_poetry(self, table: Table, keep: Callable[[Table], bool] = bool) -> Contents:
        from poetry.core.factory import Factory  # slow to import, and most files need none

        parts = []
        for name, declared in table.items():
            entry = self._file.entry(name, f"{name} =")
            for choice in declared if isinstance(declared, list) else [declared]:
                choice = {"version": choice} if isinstance(choice, str) else choice
                if name.lower() == "python" or not keep(choice):
                    continue
                if choice.keys() & {"path", "url", "file"}:
                    parts.append(refuse_place(entry, KIND))
                    continue
                dependency = Factory.create_dependency(name, choice)
                text = dependency.to_pep_508(with_extras=False)
                parts.append(self._lines.read(entry.with_text(text)))
        return merge(parts)

    # Where it comes from.

    def _indexes(self) -> Iterator[Contents]:
        entry = self._file.entry
        for index in self._uv.get("index", ()):
            if not index.get("explicit"):
                also: Literal["all", "listed"] = "all" if index.get("default") else "listed"
                flat = index.get("format") == "flat"
                yield index_at(entry(index["url"]), KIND, also=also, flat=flat)
        for option in ("index-url", "extra-index-url", "find-links"):
            urls = self._uv.get(option, ())
            for url in [urls] if isinstance(urls, str) else urls:
                yield self._lines.read(entry(f"--{option} {url}", url))
        for source in self._poetry.get("source", ()):
            if "url" in source and source.get("priority") != "explicit":
                yield index_at(entry(source["url"]), KIND, also="listed")

    def _with_sources(self, found: Contents, selection: Selection) -> Contents:
        """Apply `[tool.uv.sources]`, and the `source` of Poetry's dependencies."""
        parts = [replace(found, requirements=())]
        for wanted in found.requirements:
            source = self._source_of(wanted.name, selection)
            entry = self._file.entry(wanted.name)
            index = source.get("index") or source.get("source")
            if "git" in source:
                revision = source.get("rev") or source.get("tag") or source.get("branch", "")
                url = git_url(source["git"], revision, source.get("subdirectory", ""))
                git = requirement(entry.with_text(f"{wanted.name} @ {url}")).git
                wanted = replace(wanted, specifier="", git=git)
            elif source.keys() & {"path", "url", "workspace"}:
                parts.append(refuse_place(entry, KIND))
                continue
            elif index in self.index_urls():
                url = self.index_urls()[index]
                formats = [
                    each.get("format") for each in self._uv.get("index", ()) if each["url"] == url
                ]
                parts.append(
                    index_at(self._file.entry(url), KIND, [wanted.name], flat="flat" in formats)
                )
            parts.append(Contents((wanted,)))
        return merge(parts)

    def _source_of(self, name: str, selection: Selection) -> Table:
        """Return the first source of a package that holds on Linux, for the chosen parts."""
        groups = (group.get("dependencies", {}) for group in self._poetry.get("group", {}).values())
        tables = (self._uv.get("sources", {}), self._poetry.get("dependencies", {}), *groups)
        for table in tables:
            declared = next((table[key] for key in table if canonicalize_name(key) == name), ())
            for source in declared if isinstance(declared, list | tuple) else [declared]:
                if isinstance(source, dict) and self._applies(source, selection):
                    return source
        return {}

    def _applies(self, source: Table, selection: Selection) -> bool:
        for key, chosen in (("extra", selection.extras), ("group", selection.groups)):
            if key in source and canonicalize_name(source[key]) not in chosen:
                return False
        marker = source.get("marker") or source.get("markers", "")
        pythons = series_allowed_by(self._project.get("requires-python", ""))
        return any(holds(marker, f"{python}.99", "x86_64") for python in pythons)


def git_url(repository: str, revision: str, subdirectory: str) -> str:
    """Spell a git source as pip does."""
    repository = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", repository.removeprefix("git+"))
    return str(GitSource(repository, revision, subdirectory))


def poetry_python(constraint: str) -> str:
    """Turn Poetry's `^3.10` or `~2.7 || ^3.6` into a standard specifier."""
    from poetry.core.constraints.version import parse_constraint

    allowed = parse_constraint(constraint)
    if allowed.is_any():
        return ""
    if re.fullmatch(r"=*\d\.\d+", constraint):
        return f"=={constraint.lstrip('=')}.*"
    if "||" not in str(allowed):
        return re.sub(r"^(?=\d)", "==", str(allowed))
    excluded = [s for s in PYTHONS if not allowed.allows_any(parse_constraint(f"{s}.*"))]
    return ",".join(f"!={series}.*" for series in excluded)


def _is_required(dependency: Table) -> bool:
    return not dependency.get("optional")
