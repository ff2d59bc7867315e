"""Reading single values of a matrix file: numbers, dates, names, paths and versions."""

import fnmatch
import math
import os
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Literal

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from harness.errors import BadFile, UsageError
from harness.matrix import yaml as limits
from harness.matrix.model import LATEST, Attachment
from harness.matrix.yaml import (
    Entry,
    Node,
    YamlScalar,
    each,
    items_of,
    quoted,
    suggestion,
    text_of,
    word_of,
)
from harness.text import nearest

# Numbers, durations, sizes, dates and regular expressions, as people type them.


_DECIMAL = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_SECONDS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_LONGEST_TIMEOUT = 7 * 86400
_SMALLEST_MEMORY = 6 << 20  # Docker refuses less.
_EARLIEST_YEAR = 2000  # PyPI is younger, so an earlier `as_of` is a typing error.
_DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")


def boolean(node: Node) -> bool:
    word = word_of(node, "true or false").lower()
    if word not in ("true", "yes", "on", "false", "no", "off", "none"):
        raise node.refusal(f"{node} is neither true nor false.", "Write `true` or `false`.")
    return word in ("true", "yes", "on")


def count(node: Node, least: int, most: int) -> int:
    digits = re.fullmatch(r"([0-9]{1,9})(?:\.0*)?", word_of(node, "a whole number"))
    if not digits or not least <= int(digits[1]) <= most:
        remedy = f"Write a whole number from {least} to {most:,}."
        raise node.refusal(f"{node} is not a count that fits here.", remedy)
    return int(digits[1])


def number(node: Node) -> float:
    with suppress(ValueError):
        if math.isfinite(value := float(word_of(node, "a number").replace("\u2212", "-"))):
            return value
    remedy = "Write it like `0.5`, `1000` or `1e-6`, with no unit and no comma."
    raise node.refusal(f"{node} is not a finite number.", remedy)


def duration(node: Node) -> float:
    """Seconds."""
    text = word_of(node, "a duration").lower()
    text += "s" if re.fullmatch(_DECIMAL, text) else ""
    part = re.compile(rf"({_DECIMAL}) *([a-z]+) *")
    parts = part.findall(text)
    if part.sub("", text) or any(unit not in _SECONDS for _, unit in parts):
        remedy = "Write it like `90s`, `10m` or `1h30m`. A bare number is seconds."
        raise node.refusal(f"{node} is not a duration.", remedy)
    seconds: float = sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    if not 0 < seconds <= _LONGEST_TIMEOUT:
        raise node.refusal(f"{node} is out of range.", "Give more than 0s, and at most 7d.")
    return seconds


def size(node: Node) -> int:
    """Bytes. Units are powers of 1024 however they are spelt, as in Docker."""
    match = re.fullmatch(rf"({_DECIMAL}) *(?:([kmgt])i?)?b?", word_of(node, "a size").lower())
    if not match:
        raise node.refusal(f"{node} is not a size.", "Write it like `512m` or `2GiB`.")
    amount = float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")
    if not _SMALLEST_MEMORY <= amount <= 1 << 50:
        remedy = "Give 6m to 1024t, with its unit: a bare number is bytes."
        raise node.refusal(f"{node} is out of range for a container's memory.", remedy)
    return int(amount)


def parse_date(text: str) -> date | Literal["today"]:
    """Read `today`, or a date in any spelling that leaves no doubt about the month.

    Every date that a user types goes through here. Raises `UsageError`.
    """
    typed = quoted(text)
    # Some keyboards type full-width digits, which `strptime` does not read.
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text.strip())
    if text.lower() == "today":
        return "today"
    with suppress(ValueError):
        return date.fromisoformat(text)
    words = re.sub(r"[-/., ]+", " ", text)
    readings = set()
    for spelling in _DATE_FORMATS:
        with suppress(ValueError):
            readings.add(datetime.strptime(words, spelling).date())
    if not readings:
        remedy = "Write year, month and day, like `2024-03-20`, or `today`."
        raise UsageError(f"{typed} is not a date.", remedy)
    if len(readings) > 1:
        choices = " or ".join(f"`{reading}`" for reading in sorted(readings))
        raise UsageError(f"{typed} could be either of two dates.", f"Write {choices}.")
    return readings.pop()


def parse_past_date(option: str, text: str, today: date) -> date:
    """Read the date given for a command-line option, which may not be in the future."""
    try:
        parsed = parse_date(text)
    except UsageError as error:
        raise UsageError(f"{option} {error.cause}", error.remedy) from None
    if parsed == "today":
        return today
    if parsed > today:
        raise UsageError(f"{option} {parsed} is in the future.", f"Today is {today}, in UTC.")
    return parsed


def as_of(node: Node) -> date | Literal["today"]:
    """Read the date at which an environment is resolved."""
    text = word_of(node, "a date")
    try:
        parsed = parse_date(text)
    except UsageError as error:
        raise node.refusal(error.cause, error.remedy) from None
    if parsed != "today" and parsed.year < _EARLIEST_YEAR:
        raise node.refusal(f"{node} is before {_EARLIEST_YEAR}.", "Check the year.")
    return parsed


def expression_text(node: Node) -> str:
    text = text_of(node, "a regular expression", limits.COMMAND_CHARACTERS).rstrip("\n")
    if "\b" in text:
        cause = "Between double quotes, YAML reads `\\b` as a backspace."
        raise node.refusal(cause, "Use single quotes.")
    return text


def expression(node: Node) -> re.Pattern[str]:
    text = expression_text(node)
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(text)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        remedy = "Put a backslash before each of `()[]*+?` that stands for itself."
        raise node.refusal(f"{node} is not a regular expression: {error}.", remedy) from error


# Names of environments and scenarios, which become folder names and image tags.


NAME_PATTERN = r"^(?!.*\.\.)[a-z0-9](?:[a-z0-9._-]*[a-z0-9])?$"


def is_name(text: str) -> bool:
    return len(text) <= limits.NAME_CHARACTERS and bool(re.fullmatch(NAME_PATTERN, text))


def name_from(text: str) -> str:
    """The nearest thing to `text` that is a name."""
    name = re.sub(r"[^a-z0-9._-]+|\.{2,}", "-", text.lower())[: limits.NAME_CHARACTERS // 2]
    return name.strip("._-") or "unnamed"


def read_name(key: YamlScalar) -> str:
    if not is_name(key.text):
        raise key.refusal(
            f"{key} cannot be a name: names hold up to {limits.NAME_CHARACTERS} of a-z, 0-9, "
            "`.`, `_` and `-`, with a letter or digit at each end and no `..`.",
            f"Call it `{name_from(key.text)}`.",
        )
    return key.text


def is_glob(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[")


class Names:
    """An ordered set of names to match globs against. Exact names cost one look-up."""

    def __init__(self, names: Iterable[str]) -> None:
        self._places = {name: place for place, name in enumerate(names)}
        self._matches: dict[str, tuple[str, ...]] = {}

    def matching(self, pattern: str) -> tuple[str, ...]:
        pattern = pattern.lower()
        if not is_glob(pattern):
            return (pattern,) if pattern in self._places else ()
        if pattern not in self._matches:
            self._matches[pattern] = tuple(fnmatch.filter(self._places, pattern))
        return self._matches[pattern]

    def in_order(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(set(names), key=self._places.__getitem__))

    def remedy(self, pattern: str) -> str:
        """What to say about a pattern that matches nothing."""
        group = pattern.lower().removesuffix("-*")
        if group in self._places:
            return f"Did you mean `{group}`?"
        if self.matching(f"{group}-*"):
            return f"Did you mean `{group}-*`?"
        return suggestion(pattern, self._places)


# Environment variables, for an image or for a scenario.


_SET_BY_THE_HARNESS = ("the harness sets it for each run", "Read it in the script instead.")
_RESERVED = {
    "CUDA_VERSION": (
        "NVIDIA's container hook would hand the image every GPU, and demand a newer driver",
        "Choose CUDA with the `cuda` key, and give your variable another name.",
    ),
    "NVIDIA_VISIBLE_DEVICES": (
        "the container could take cards that other cells are using",
        "Ask for cards with the scenario's `gpus` key, and choose them with `--gpus`.",
    ),
    "HARNESS_OUTPUT": _SET_BY_THE_HARNESS,
    "HARNESS_INPUT": _SET_BY_THE_HARNESS,
}


def variable_name(node: Node) -> str:
    name = word_of(node, "a variable's name")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        remedy = "Write `NAME: value`. Names hold letters, digits and `_`, and start with no digit."
        raise node.refusal(f"{node} is not a variable's name.", remedy)
    if name in _RESERVED:
        reason, remedy = _RESERVED[name]
        raise node.refusal(f"{node} cannot be set: {reason}.", remedy)
    return name


def variable_value(node: Node) -> str:
    value = text_of(node, "a variable's value", limits.COMMAND_CHARACTERS)
    if not value.isprintable():
        cause = "A variable's value cannot hold a line break or an invisible character."
        raise node.refusal(cause, "Keep it on one line. To wrap a long one, start it with `>-`.")
    return value


def split_assignment(item: YamlScalar) -> Entry:
    name, sign, value = item.text.partition("=")
    if not sign:
        remedy = "Write `NAME=value`. The host's own variables are never passed on."
        raise item.refusal(f"{item} has no value.", remedy)
    return item.holding(name), item.holding(value)


def variables(entries: tuple[Entry, ...]) -> dict[str, str]:
    return dict(each(lambda entry: (variable_name(entry[0]), variable_value(entry[1])), entries))


# Files and folders that a matrix names, and their places in a container's working folder.


def existing(node: Node) -> Path:
    """A readable file or folder. A path typed on Windows works too."""
    text = word_of(node, "a path")
    try:
        for spelling in (text, text.replace("\\", "/")):
            path = Path(os.path.normpath(node.folder / Path(spelling).expanduser()))
            if path.is_file() or path.is_dir():
                if not os.access(path, os.R_OK):
                    raise node.refusal(f"{node} cannot be read.", "Check its permissions.")
                return path
    except (OSError, RuntimeError) as error:
        raise unreadable(node, error) from error
    raise node.refusal(f"There is no file or folder {node}.", _remedy(node, Path(spelling)))


def existing_file(node: Node) -> Path:
    path = existing(node)
    if not path.is_file():
        raise node.refusal(f"{node} is a folder, where a file belongs.", "Name a file in it.")
    return path


def unreadable(node: Node, error: Exception) -> BadFile:
    reason = str(getattr(error, "strerror", error)).rstrip(".")
    return node.refusal(f"{node} cannot be read: {reason}.", "Check the path and its permissions.")


def absolute(path: Path) -> Path:
    """With no `..`, and with links left alone, so that a linked file keeps its own name."""
    return Path(os.path.normpath(path.absolute()))


def attachment(node: Node, path: Path) -> Attachment:
    """What lies outside the matrix's folder goes by its base name."""
    source, folder = absolute(path), absolute(node.folder)
    target = source.relative_to(folder).as_posix() if source.is_relative_to(folder) else source.name
    if not target:
        raise node.refusal(f"{node} is the whole file system.", "Name the files that are needed.")
    return Attachment(source, target)


def attachments(node: Node) -> tuple[Attachment, ...]:
    found = (attachment(node, path) for paths in each(_expand, items_of(node)) for path in paths)
    return tuple(dict.fromkeys(found))


def _expand(node: Node) -> list[Path]:
    try:
        return [existing(node)]
    except BadFile:
        pattern = word_of(node, "a path")
        with suppress(OSError, ValueError, NotImplementedError):
            if is_glob(pattern) and (matches := sorted(node.folder.glob(pattern))):
                return matches
        raise


def _remedy(node: Node, typed: Path) -> str:
    with suppress(OSError):
        neighbours = [path.name for path in (node.folder / typed).parent.iterdir()]
        if (match := nearest(typed.name, neighbours)) and match != typed.name:
            return f"Did you mean `{typed.parent / match}`?"
    return f"Check the path. It is relative to {absolute(node.folder)}."


# Versions as people type them: exact, a series, a specifier, `*` or `latest`.


_SERIES = re.compile(r"v?([0-9]+(?:\.[0-9]+)?)|(?:==? *)?v?([0-9]+(?:\.[0-9]+)*)(?:\.[x*])+")
_SAFE_SPECIFIER = re.compile(r"[a-z0-9.*+!<>=~,_-]*")


def specifier(node: Node) -> str:
    """A PEP 440 specifier, empty for any version, or `LATEST`."""
    text = "*" if node.is_null else word_of(node, "a version").lower()
    if text in ("*", "any"):
        return ""
    if text == LATEST:
        return LATEST
    text = re.sub(r"^=(?!=) *", "", text)
    if series := _SERIES.fullmatch(text):
        return f"=={series[1] or series[2]}.*"
    try:
        return canonical(SpecifierSet(text if text.startswith(tuple("<>=!~")) else f"=={text}"))
    except (InvalidSpecifier, InvalidVersion):
        raise node.refusal(f"{node} is not a version.", _remedy_versions(text)) from None


def canonical(specifiers: SpecifierSet) -> str:
    """One spelling for each meaning, so that retyping a version does not make a lock stale."""
    text = ",".join(
        sorted(
            part.operator + (_normal(part.version) if part.operator != "===" else part.version)
            for part in specifiers
        )
    )
    if not _SAFE_SPECIFIER.fullmatch(text.lower()):
        raise InvalidSpecifier(text)
    return text


def _normal(version: str) -> str:
    release = version.removesuffix(".*")
    return str(Version(release)) + version[len(release) :]


def _remedy_versions(text: str) -> str:
    if re.fullmatch(r"[0-9]+(,[0-9]+)+", text):
        return f"Did you mean `{text.replace(',', '.')}`?"
    if re.match(r"v?[0-9][\w.]*[, ]+v?[0-9]", text):
        return f"Put several versions in a list: `[{', '.join(text.replace(',', ' ').split())}]`."
    if "://" in text or text.startswith((".", "/")):
        return "Name a release. Use `project` for a folder, and `indexes` for another index."
    return 'Write it like `2.15.1`, `2.15` (the newest 2.15.x), `"<2"`, `"*"` or `latest`.'


def label(specifier: str) -> str:
    """How a version stands in an environment's name."""
    return specifier.removeprefix("==").removesuffix(".*") or "*"


def python_version(node: Node) -> str | None:
    text = word_of(node, "a Python version").lower()
    if text in ("*", "any", "auto"):
        return None
    version = _release(re.sub(r"^c?python[ -]*", "", text), most_parts=3)
    if not version:
        remedy = "Write it like `3.11` or `3.11.7`, or leave it out for the newest that fits."
        raise node.refusal(f"{node} is not a Python version.", remedy)
    if not re.match(r"(2\.7|3\.([4-9]|[1-9][0-9]))(\.|$)|[23]$", version):
        remedy = "Did you mean `3.10`?" if version == "3.1" else "Use 2.7, or 3.4 or later."
        raise node.refusal(f"conda-forge has no Python {version}.", remedy)
    return version


def cuda_version(node: Node) -> str:
    """A version of CUDA or cuDNN, `auto` or `none`."""
    text = word_of(node, "a version, `auto` or `none`").lower()
    if text in ("none", "false", "no", "off"):
        return "none"
    version = text if text == "auto" else _release(text, most_parts=4)
    if not version:
        remedy = "Write it like `12.2`, `auto` (what the framework was built for) or `none`."
        raise node.refusal(f"{node} is not a CUDA or cuDNN version.", remedy)
    return version


def _release(text: str, most_parts: int) -> str | None:
    number = "[0-9]{1,4}"
    match = re.fullmatch(rf"=*v?({number}(?:\.{number}){{0,{most_parts - 1}}})(?:\.[x*])*", text)
    return match[1] if match else None
