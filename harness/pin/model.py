"""`pins/ENV.json`: one image, where to get it, and why it is trusted."""

from datetime import datetime
from typing import Annotated, ClassVar

from pydantic import Field, StringConstraints

from harness.engine.transfer import Identity
from harness.image.project import Checkout
from harness.lock.model import Lock, Sha256
from harness.pin.destination import LOCAL_REPOSITORY, REPOSITORY
from harness.results import CellResult
from harness.stored import Document, Record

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
