"""Names of environments and scenarios, which become folder names and image tags."""

import fnmatch
import re
from collections.abc import Iterable

from harness.matrix import limits
from harness.matrix.nodes import Scalar
from harness.matrix.problems import suggestion

NAME_PATTERN = r"^(?!.*\.\.)[a-z0-9](?:[a-z0-9._-]*[a-z0-9])?$"


def is_name(text: str) -> bool:
    return len(text) <= limits.NAME_CHARACTERS and bool(re.fullmatch(NAME_PATTERN, text))


def name_from(text: str) -> str:
    """The nearest thing to `text` that is a name."""
    name = re.sub(r"[^a-z0-9._-]+|\.{2,}", "-", text.lower())[: limits.NAME_CHARACTERS // 2]
    return name.strip("._-") or "unnamed"


def read_name(key: Scalar) -> str:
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
