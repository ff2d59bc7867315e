"""A pin: the image, where its copies are, and the evidence for it."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, ClassVar

from pydantic import Field, StringConstraints

from harness.errors import UsageError
from harness.image.model import Identity
from harness.image.project import Checkout
from harness.lock.model import Lock, Sha256
from harness.results import CellResult
from harness.stored import Document, Record

# The names under which a pinned image is kept and pushed.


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


# `pins/ENV.json`: one image, where to get it, and why it is trusted.


PINS_FOLDER = "pins"

# Pins are committed and shared, and these values reach the engine and the file system.
_Name = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_][a-z0-9._-]*$")]
_Hash = Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]
_Tag = Annotated[str, StringConstraints(pattern=rf"^{LOCAL_REPOSITORY}:[a-z0-9._-]+$")]
_Digest = Annotated[str, StringConstraints(pattern=rf"^{REPOSITORY}@sha256:[0-9a-f]{{64}}$")]


class Archive(Record):
    path: str
    """Relative to the pin's folder, unless it lies outside the project."""
    sha256: Sha256


class Evidence(CellResult):
    scenario_digest: Sha256
    tests_passed: int = 0
    """A count stands for `tests`, which would fill a committed file with thousands of lines."""


class Waivers(Record):
    scenarios: tuple[str, ...] = ()
    gpu: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.scenarios, "the GPU") if self.gpu else self.scenarios


class Pin(Document):
    REMEDY: ClassVar[str] = "Restore it from version control, or run `harness pin` again."

    environment: _Name
    image: _Hash
    """Its id on the engine that pinned it."""
    classic_store: bool
    content: _Hash
    tag: _Tag
    digest: _Digest | None = None
    archive: Archive | None = None
    pinned: datetime
    matrix: str | None = None
    """The matrix file, relative to the pin's folder."""
    waived: Waivers = Waivers()
    evidence: tuple[Evidence, ...] = Field(min_length=1)
    host: dict[str, str | int | list[str]] = {}
    base: str | None = None
    has_project: bool = False
    checkout: Checkout | None = None
    packages: dict[str, str] = {}
    """What the image really holds."""
    lock: Lock

    @property
    def identity(self) -> Identity:
        return Identity(self.image, self.content, self.classic_store)

    @property
    def reference(self) -> str:
        """What to write after `FROM`."""
        return self.digest or self.tag
