"""conda's environment files, and the three forms of `conda list`."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from harness.errors import Location
from harness.matrix import values
from harness.matrix.environment_files.contents import Contents, merge, python_bound, refuse, warn
from harness.matrix.requirements import conda_name, conda_version, requirement
from harness.matrix.yaml import (
    Node,
    Problems,
    YamlMapping,
    YamlScalar,
    entries_of,
    items_of,
    parse_document,
    read_each,
    word_of,
)

ENVIRONMENT_FILE = "conda environment file"
LIST = "conda package list"
_FORGE = "conda-forge"
_DEFAULTS = ("defaults", "anaconda", "main", "pkgs/main")
_SPEC = re.compile(r"(?:(?P<channel>.+)::)?(?P<name>[\w.-]+) *(?P<version>.*)")
_EXPORTED = re.compile(r"[\w.-]+=[\w.+!]+=[\w.]+")
_HEADINGS = re.compile(r"^(@EXPLICIT|# +Name +Version +Build|# \$ conda create)", re.MULTILINE)
_PACKAGE_URL = re.compile(r".*/([^/]+)/[^/]+/([^/]+)-([^-/]+)-([^-/]+)\.(?:conda|tar\.bz2)(?:#.*)?")
# Signs that a file was exported on macOS or Windows, whose builds do not exist for Linux.
_OTHER_SYSTEM = re.compile(
    r"\b(libcxx|ucrt|vs20\d\d_runtime|osx-(arm)?64|win-64)\b|/Users/|\b[A-Z]:\\"
)
# What `conda env export` lists only because Python needs it. conda-forge's Python brings its own,
# and builds from another channel or system would not fit that.
_UNDER_PYTHON = re.compile(
    r"_.*|pip|python_abi|ld_impl_.*|lib(gcc|stdcxx|gomp|cxx)(-ng)?|lib(ffi|uuid|nsl|edit|xcrypt)"
    r"|lib(zlib|sqlite|expat|lzma|mpdec)|ca-certificates|openssl|ncurses|readline|sqlite|tk|xz"
    r"|zlib|bzip2|tzdata|expat|vc|vc14_runtime|vs20\d\d_runtime|ucrt|wincertstore|appnope"
)


def is_conda_list(text: str) -> bool:
    rows = re.sub("#.*", "", text).split()
    return bool(_HEADINGS.search(text) or (rows and all(map(_EXPORTED.fullmatch, rows))))


def read_environment_file(
    text: str, path: Path, read_pip_line: Callable[[YamlScalar], Contents]
) -> Contents:
    problems = Problems()
    document = parse_document(text, path, problems)
    problems.raise_any()
    keys = {key.text: value for key, value in entries_of(document, "dependencies: [numpy]")}
    if "dependencies" not in keys:
        cause = f"This YAML file has no `dependencies`, so it is no {ENVIRONMENT_FILE}."
        raise document.error(cause, "Name the file that `conda env create` takes.")
    channels = [word_of(item, "a channel") for item in items_of(keys.get("channels", _none(path)))]
    others = [name for name in channels if not name.rstrip("/").endswith((_FORGE, "nodefaults"))]
    is_from_forge = bool(channels) and not others and not _OTHER_SYSTEM.search(text)

    def read_dependency(item: Node) -> Contents:
        if not isinstance(item, YamlMapping):
            return _package(_scalar(item), ENVIRONMENT_FILE, keep_build=is_from_forge)
        parts: list[Contents] = []
        for key, value in item.entries:
            if key.text == "pip":
                parts += read_each(lambda line: read_pip_line(_scalar(line)), items_of(value))
            else:
                remedy = "Only `pip:` may hold a list of its own."
                parts.append(refuse(key, ENVIRONMENT_FILE, "is no conda package", remedy))
        return merge(parts)

    found = merge(read_each(read_dependency, items_of(keys["dependencies"])))
    variables = values.variables(keys["variables"]) if "variables" in keys else {}
    parts = [found, Contents(variables=tuple(variables.items()))]
    if found.conda and not is_from_forge:
        parts.append(_other_channels(document))
    return merge(parts)


def read_list(text: str, path: Path) -> Contents:
    """Read the output of `conda list`, plain or with `--export` or `--explicit`."""
    is_from_linux = not _OTHER_SYSTEM.search(text)
    parts = []
    for line, name, version, build, channel in _rows(text, path):
        if channel == "pypi" or build.startswith("pypi_"):
            parts.append(Contents((requirement(line.with_text(f"{name}=={version}")),)))
        elif channel == _FORGE and is_from_linux:
            parts.append(_package(line.with_text(f"{name}={version}={build}"), LIST, True))
        else:
            spec = f"{name}={version}={build}" if build else line.text
            parts += [_package(line.with_text(spec), LIST, False), _other_channels(line)]
    return merge(parts)


def _rows(text: str, path: Path) -> Iterator[tuple[YamlScalar, str, str, str, str]]:
    """Yield each line with its name, version, build and channel, which may be empty."""
    for number, row in enumerate(text.split("\n"), 1):
        row = row.strip()
        if row and row[0] not in "#@":
            line = YamlScalar(Location(str(path), number), path.parent, row)
            if url := _PACKAGE_URL.fullmatch(row):
                yield line, url[2], url[3], url[4], url[1]
            else:
                name, version, build, channel, *_ = *re.split(r"\s+|=+", row), "", "", ""
                yield line, name, version, build, channel


def _package(entry: YamlScalar, kind: str, keep_build: bool) -> Contents:
    spec = _SPEC.fullmatch(entry.text)
    if not spec:
        return refuse(entry, kind, "is no conda package", "Write it like `numpy=1.26`.")
    name, channel = spec["name"].lower(), spec["channel"] or _FORGE
    if channel.partition("/")[0] != _FORGE and channel not in _DEFAULTS:
        return refuse(
            entry,
            kind,
            "is from a channel other than conda-forge",
            name=canonicalize_name(name),
            key="conda",
        )
    bound = conda_version(entry.with_text(spec["version"] or "*"))
    version, build = re.split(r"(?<=[\w*])=|$", bound, maxsplit=1)
    keep_build = keep_build or "*" in build  # a pattern such as `*cuda*` is someone's choice
    if name == "python":
        return python_bound(entry.with_text(_as_specifier(version)))
    is_exported = build or re.fullmatch(r"=\w+(\.\w+)+", version)  # `--no-builds` gives versions
    if name == "pip" or (is_exported and not keep_build and _UNDER_PYTHON.fullmatch(name)):
        return Contents()
    return Contents(conda=(conda_name(entry.with_text(name)) + (bound if keep_build else version),))


def _as_specifier(version: str) -> str:
    """Turn a conda version into PEP 440's: `=3.11` is a series, and `=3.11.7` a release."""
    exact = re.fullmatch(r"==?([\d.]*\d)\.?\*?", version)
    if not exact:
        return re.sub(r"(?<=\d)\.?\*", "", version)
    return f"=={exact[1]}" if exact[1].count(".") > 1 else f"=={exact[1]}.*"


def _other_channels(node: Node) -> Contents:
    return warn(node, "its conda packages are conda-forge's Linux builds, which may differ.")


def _scalar(node: Node) -> YamlScalar:
    return node.with_text(" ".join(word_of(node, "a package").split()))


def _none(path: Path) -> Node:
    return YamlScalar(Location(str(path)), path.parent, "", plain=True)
