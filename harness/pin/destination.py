"""The names under which a pinned image is kept and pushed."""

import re
from dataclasses import dataclass

from harness.errors import UsageError

LOCAL_REPOSITORY = "harness-pin"
"""`harness clean` spares an image that has a tag here."""

_HOST = r"(?:[A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\])"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
REPOSITORY = rf"(?:{_HOST}(?::[0-9]+)?/)?{_PART}(?:/{_PART})*"
_REFERENCE = re.compile(rf"({REPOSITORY})(?::(\w[\w.-]{{0,127}}))?", re.ASCII)


@dataclass(frozen=True)
class Destination:
    repository: str
    tag: str | None

    @classmethod
    def parse(cls, text: str) -> "Destination":
        if not (match := _REFERENCE.fullmatch(text)):
            raise UsageError(
                f"--push {text} is not an image repository.",
                "Write HOST/NAME or HOST/NAME:TAG, with the name in lower case, no scheme "
                "and no digest, such as registry.example.com/team/model.",
            )
        return cls(match[1], match[2])


def tag_for(environment: str, content: str) -> str:
    """Each image gets its own, so a later pin never takes the tag of one that is in production."""
    return f"{environment[:100]}-{content.removeprefix('sha256:')[:12]}"
