"""Requirements files, as pip reads them and as `pip freeze` and `pip list` write them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from harness.errors import Location
from harness.matrix.environment_files.contents import (
    Contents,
    Selection,
    index_at,
    merge,
    refuse,
    warn,
)
from harness.matrix.model import Requirement
from harness.matrix.requirements import NAME, is_url_or_path, package_names, requirement
from harness.matrix.yaml import Node, YamlScalar

_COMMENT = re.compile(r"(?<!\S)#.*")
_OPTION = re.compile(r"(--[\w-]*|-.?)[ =]*(\S*) ?(.*)")
_HASH = re.compile(r" --hash[ =]+(\w+):([0-9A-Fa-f]+)")
_DIRECT = re.compile(
    rf"(?:(?P<name>{NAME}) ?(?P<extras>\[[^\]]*\])? ?@ ?)?(?P<target>.+?)(?P<marker> ?; .*)?"
)
_PIP_LIST_HEADING = re.compile(r"\s*Package +Version.*\n-+ -+.*\n")
# The lock has its own hashes and takes wheels where there are any, and TLS is always checked.
_IGNORED = (
    *("--require-hashes", "--prefer-binary", "--only-binary", "--trusted-host", "--use-feature"),
    *("--no-cache-dir", "--upgrade", "-U"),
)
_NOT_FOLLOWED = {
    "--pre": "a pre-release is taken only where a version names one",
    "--no-binary": "wheels are taken wherever there are any",
    "--no-index": "names that no page of links has come from the default index",
}
# Debian's pip lists this in `pip freeze`, though no index has it.
_DEBIAN_FREEZE_BUG = "pkg-resources==0.0.0"


def logical_lines(text: str, path: Path) -> Iterator[YamlScalar]:
    """Yield each line without its comment, and with its continuations joined."""
    if heading := _PIP_LIST_HEADING.match(text):
        rows = re.sub(r"(?m)^(\S+) +(\S+).*", r"\1==\2", text[heading.end() :])
        text = "\n" * heading[0].count("\n") + rows
    words: list[str] = []
    start = 0
    # The extra empty line ends a continuation that the file leaves open.
    for number, line in enumerate([*_COMMENT.sub("", text).split("\n"), ""], 1):
        line = line.rstrip()
        if not words:
            start = number
        words += line.removesuffix("\\").split()
        if words and not line.endswith("\\"):
            yield YamlScalar(Location(str(path), start), path.parent, " ".join(words))
            words = []


@dataclass(frozen=True)
class LineReader:
    """Reads pip's lines, which conda environment files and pyproject.toml hold too."""

    kind: str
    """What messages call the file."""
    include: Callable[[Node], Contents]
    read_project: Callable[[Selection], Contents]

    def read(self, line: YamlScalar) -> Contents:
        return self._option(line) if line.text.startswith("-") else self._package(line)

    def _option(self, line: YamlScalar) -> Contents:
        option = _OPTION.fullmatch(line.text)
        assert option  # it matches whatever starts with a dash
        name, word, rest = option.groups()
        argument = line.with_text(f"{word} {rest}".strip(" '\""))
        if name in ("-r", "--requirement"):
            return self.include(argument)
        if name in ("-c", "--constraint"):
            included = self.include(argument)
            bounds = [r for r in (*included.requirements, *included.constraints) if not r.git]
            return replace(included, requirements=(), constraints=tuple(bounds))
        if name in ("-e", "--editable"):
            return self._direct(argument)
        found = self._setting(name, line.with_text(word.strip("'\"")), line)
        if rest.startswith("-"):  # several options may share a line
            return merge([found, self._option(line.with_text(rest))])
        return found

    def _setting(self, name: str, value: YamlScalar, line: YamlScalar) -> Contents:
        if name in ("-i", "--index-url"):
            return index_at(value, self.kind, also="all")
        if name == "--extra-index-url":
            return index_at(value, self.kind, also="listed")
        if name in ("-f", "--find-links"):
            return index_at(value, self.kind, also="listed", flat=True)
        if name in _IGNORED or name in _NOT_FOLLOWED:
            parts = []
            if name in _NOT_FOLLOWED:
                parts.append(warn(line, f"`{name}` is not followed: {_NOT_FOLLOWED[name]}."))
            if value.text.startswith("-"):  # it takes no value, and another option follows
                parts.append(self._option(line.with_text(line.text.removeprefix(name).strip())))
            return merge(parts)
        remedy = "End the line above with a backslash." if name == "--hash" else "Remove the line."
        return refuse(line.with_text(name), self.kind, "is no option that pip takes here", remedy)

    def _package(self, line: YamlScalar) -> Contents:
        hashes = [value.lower() for kind, value in _HASH.findall(line.text) if kind == "sha256"]
        text, _, options = _HASH.sub("", line.text).partition(" --")
        line = line.with_text(text)
        if is_url_or_path(text):
            return self._direct(line)
        wanted = replace(requirement(line), hashes=tuple(hashes))
        found = Contents(() if str(wanted) == _DEBIAN_FREEZE_BUG else (wanted,))
        if options:  # as in pip, where only build options count after a requirement
            return merge([found, warn(line, f"the options after {wanted.name} are not followed.")])
        return found

    def _direct(self, line: YamlScalar) -> Contents:
        """Read an entry that gives a place, and not a release."""
        parts = _DIRECT.fullmatch(line.text)
        if not parts:
            return refuse(line, self.kind, "follows `-e`", "Name a folder, like `-e .`.")
        target = parts["target"]
        if target.startswith("git+"):
            return Contents((requirement(line),))
        wheel = _release_of_wheel(target)
        name = canonicalize_name(parts["name"] or (wheel.name if wheel else ""))
        if re.match(r"(?!file:)[\w+]+://", target):
            why = "is an address, which a lock cannot hold"
            return refuse(line, self.kind, why, "Serve it on a page of `--find-links`.", name)

        is_url = target.startswith("file:")
        location, _, extras = (unquote(urlsplit(target).path) if is_url else target).partition("[")
        path = line.folder / location.replace("\\", "/")
        if parts["name"] and is_url and (not path.exists() or path.name == "work"):
            return self._frozen_by_conda(line, parts, wheel)
        # pip reads a path from where it is run: for requirements/dev.txt, the folder above.
        for folder in (path, line.folder.parent / location):
            if any((folder / file).is_file() for file in ("pyproject.toml", "setup.py")):
                chosen = (parts["extras"] or extras).strip("[]")
                node = YamlScalar(line.where, Path(), str(folder))
                return self.read_project(Selection(node, (), package_names(line.with_text(chosen))))
        if wheel or path.is_file():
            why = "is a local file, which a lock cannot hold"
            return refuse(line, self.kind, why, "Serve it on a page of `--find-links`.", name)
        why = "is no folder with a pyproject.toml or a setup.py"
        egg = re.search(rf"#egg=({NAME})", target) or re.search(rf"({NAME})/?$", location)
        name = name or canonicalize_name(egg[1] if egg else "")
        return refuse(line, self.kind, why, "Keep the file beside its project.", name)

    def _frozen_by_conda(
        self, line: YamlScalar, parts: re.Match[str], wheel: Requirement | None
    ) -> Contents:
        """Under conda, `pip freeze` gives the folder where each package was once built."""
        name = parts["name"] + (parts["extras"] or "")
        version = wheel.specifier if wheel else ""
        wanted = requirement(line.with_text(name + version + (parts["marker"] or "")))
        if wheel:
            return Contents((wanted,))
        warning = warn(line, f"{wanted.name} has no version, only a path, so any may be taken.")
        return merge([Contents((wanted,)), warning])


def _release_of_wheel(target: str) -> Requirement | None:
    filename = unquote(re.split("[#?]", target)[0]).rpartition("/")[2]
    try:
        name, version, _, _ = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return None
    return Requirement(name, f"=={version}")
