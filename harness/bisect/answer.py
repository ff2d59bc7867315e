"""What a search found: the JSON that `bisect --json` prints, and all that its reports need."""

from datetime import date
from typing import Literal

from harness.bisect.changes import Change
from harness.bisect.examiner import Mark, Purpose
from harness.matrix.model import MetricRule
from harness.stored import Document, Record

Outcome = Literal["exact", "range", "gradual", "none"]


class Culprit(Change):
    untested: tuple[str, ...] = ()
    """The releases between `good` and `bad` that could not be judged."""
    left_out: tuple[str, ...] = ()
    """The pre-releases between them, and in a search by days the yanked releases."""
    tests: tuple[str, ...] = ()
    """The followed tests that fail at `bad`."""
    moved: tuple[Change, ...] = ()
    """What else differs between the final pair."""
    alongside: tuple[str, ...] = ()
    """What both of the final pair took from the bad side, since the culprit needs it."""


class Step(Record):
    label: str
    purpose: Purpose
    verdict: Mark
    runs: int
    reason: str = ""
    seconds: float = 0.0
    metrics: dict[str, float] = {}
    ratios: dict[str, float] = {}
    moved: tuple[Change, ...] = ()
    """How it differs from where the search started, which is each change's `good`."""
    excerpt: str = ""
    log: str | None = None
    as_of: date | None = None
    """The date of its lock."""


class Pin(Record):
    """What avoids the bug. It has been run, in the environment `tested_in`."""

    changes: tuple[Change, ...]
    tested_in: str
    forced: bool = False
    """Whether it goes against what other packages declare, and so belongs under `overrides`."""
    strict: tuple[str, ...] = ()
    """The packages to pin with `===`, since `==` would also match a local version."""


class Reproduction(Record):
    """The bad side of the final pair, for someone who has no harness."""

    python: str
    packages: dict[str, str]
    env: dict[str, str]
    apt: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    cuda: str | None = None
    command: tuple[str, ...]
    script: str | None = None
    source: str | None = None
    output: str = ""


class Answer(Document):
    scenario: str
    outcome: Outcome
    sentence: str
    culprits: tuple[Culprit, ...] = ()
    pin: Pin | None = None
    notes: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    """The tests that were followed: they fail at the bad end and pass at the good one."""
    as_of: date | None = None
    """The date of the lock of the final bad side, or else of the one that the search began with."""
    warnings: tuple[str, ...] = ()
    """Those of the lock that the search began with, and of the final pair's."""
    steps: tuple[Step, ...] = ()
    sweep: tuple[Step, ...] = ()
    """With `--sweep`: one entry a release, oldest first."""
    rules: tuple[MetricRule, ...] = ()
    alike: bool = False
    """Whether `none` means that the ends were tested, and are not one good and one bad."""
    reproduction: Reproduction | None = None
    seconds: float = 0.0

    @property
    def exit_code(self) -> int:
        return 0 if self.outcome == "exact" else 1 if self.alike else 3
