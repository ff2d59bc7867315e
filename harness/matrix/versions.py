"""Versions as people type them: exact, a series, a specifier, `*` or `latest`."""

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from harness.matrix.model import LATEST
from harness.matrix.nodes import Node, word_of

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
        raise node.refusal(f"{node} is not a version.", _remedy(text)) from None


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


def _remedy(text: str) -> str:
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
