"""PyPI packages: names, extras and requirement strings."""

import re

from packaging import requirements as pep508
from packaging.utils import canonicalize_name

from harness.matrix.model import Requirement
from harness.matrix.nodes import Node, Scalar, word_of, words_of
from harness.matrix.problems import each
from harness.matrix.versions import canonical

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_LOOKS_LIKE_A_VERSION = re.compile(r"v?[0-9]+(\.[0-9x]+)*((a|b|rc)[0-9]+)?")
_NOT_ON_AN_INDEX = re.compile(r"[^;]*(://|@|\.(whl|zip|tar\.gz)\s*(;|$))|[./~]|[A-Za-z]:\\")
NAME_A_RELEASE = (
    "Name a release, like `numpy==1.26.4`. In the matrix, `project` installs a folder "
    "and `indexes` adds an index."
)


def package_name(node: Node) -> str:
    name = word_of(node, "a package name")
    if _LOOKS_LIKE_A_VERSION.fullmatch(name):
        remedy = "Put several versions of a package in brackets: `numpy: [1.26, 2.0]`."
        raise node.refusal(f"{node} is a version, where a package name belongs.", remedy)
    if not re.fullmatch(_NAME, name):
        remedy = "Names hold letters, digits, `.`, `_` and `-`."
        raise node.refusal(f"{node} is not a package name.", remedy)
    return canonicalize_name(name)


def package_names(node: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each(package_name, words_of(node, "a package name"))))


def requirement(node: Node) -> Requirement:
    """A requirement string, read as pip reads it: `numpy==1.26` is exactly 1.26.0."""
    text = word_of(node, "a requirement")
    if _NOT_ON_AN_INDEX.match(text):
        raise node.refusal(f"{node} is a URL or a path, which cannot be locked.", NAME_A_RELEASE)
    try:
        parsed = pep508.Requirement(text)
        specifier = canonical(parsed.specifier)
    except (ValueError, RecursionError, SyntaxError):
        raise node.refusal(f"{node} is not a requirement.", _remedy(text)) from None
    name = package_name(node.holding(parsed.name))
    extras = tuple(sorted({canonicalize_name(extra) for extra in parsed.extras}))
    return Requirement(name, specifier, extras, str(parsed.marker or ""), node.where)


def split_version(item: Scalar) -> tuple[Scalar, Scalar] | None:
    """The two halves of `numpy=1.26`, `numpy 1.26` or `numpy:1.26`, which pip would refuse."""
    halves = re.fullmatch(
        rf"({_NAME}(?:\[[^\]]*\])?)(?: *[=:] *| +|==(?=latest|FILL))([\w*][^;]*)", item.text.strip()
    )
    return (item.holding(halves[1]), item.holding(halves[2])) if halves else None


def _remedy(text: str) -> str:
    if text.startswith(tuple("<>=!~")):
        return 'In brackets a comma starts a new item: use quotes, as in "numpy>=1.24,<2".'
    if slip := re.fullmatch(rf"({_NAME})(?: *[=:] *| +)v?([0-9][\w.]*)", text):
        return f"Did you mean `{slip[1]}=={slip[2]}`?"
    return "Write it like `numpy==1.26.4`, `keras>=3,<4` or `jax[cpu]`, one package at a time."
