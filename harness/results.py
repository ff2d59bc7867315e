"""`results.json`: all that a run found, and all that a report needs."""

from collections.abc import Iterable
from datetime import date, datetime
from typing import ClassVar, Literal, Self

from harness.failure import last_exception
from harness.image.project import Checkout
from harness.matrix.model import Cell, Expectation, MetricRule
from harness.run.observation import GpuRecord
from harness.stored import Document, Record, digest
from harness.verdict.model import Verdict

Device = Literal["cpu", "gpu"]


class CellResult(Verdict):
    scenario: str
    environment: str
    device: Device
    expected: Expectation = "pass"
    image: str | None = None
    packages: dict[str, str] = {}
    """What the image really holds."""
    log: str | None = None
    """Relative to the folder of `results.json`."""
    excerpt: str = ""
    """The telling lines of the log."""
    runs: int = 0
    gpu: GpuRecord | None = None
    host_fault: bool = False
    """Whether the host or the harness kept it from a verdict. It says nothing of the image."""

    @property
    def cell(self) -> Cell:
        return Cell(self.scenario, self.environment)

    @property
    def explanation(self) -> str:
        """The reason, with the exception behind it wherever the reason does not name that."""
        failure = self.failure
        if failure is None and self.cause == "exit":
            failure = last_exception(self.excerpt)  # Earlier releases recorded no failure.
        if failure is None or failure.kind != "exception":
            return self.reason
        if failure.type.rpartition(".")[2] in self.reason:
            return self.reason
        return f"{failure.summary} ({self.reason})" if self.reason else failure.summary

    @property
    def contradicts(self) -> bool:
        """Whether it was tested, and came out otherwise than the matrix expects."""
        if self.expected == "any" or self.status not in ("pass", "fail", "flaky"):
            return False
        if self.expected == "timeout":
            return (self.status, self.cause) != ("fail", "timeout")
        return self.status != self.expected

    @property
    def untested(self) -> bool:
        return self.status == "error" or (self.status == "inconclusive" and self.expected != "any")


class EnvironmentRecord(Record):
    """An environment as it was locked and built; as it was asked for, where it was neither."""

    python: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    as_of: date | None = None
    named: tuple[str, ...] = ()
    conda: dict[str, str] = {}
    debian: dict[str, str] = {}
    """The installed versions of the packages under `apt`."""
    env: dict[str, str] = {}
    base: str | None = None
    """Which base image it stands on, and whether that was pulled or bootstrapped."""
    dockerfile: str | None = None
    """It needs no build context, unless `has_project`."""
    has_project: bool = False
    checkout: Checkout | None = None
    """The project that was installed from source, once the image is built."""
    warnings: tuple[str, ...] = ()


class ScenarioRecord(Record):
    command: tuple[str, ...] = ()
    script: str | None = None
    source: str | None = None
    """The script's text, unless it is very long."""
    attachments: tuple[str, ...] = ()
    """The paths under `files` and `data`."""
    env: dict[str, str] = {}
    symptom: str | None = None
    rules: tuple[MetricRule, ...] = ()
    baseline: str | None = None
    input: Cell | None = None
    network: bool = False
    warnings: tuple[str, ...] = ()


class Shard(Record):
    index: int
    """From 1 to `count`."""
    count: int
    selection: str = ""
    """A digest of the cells that were split. Shards of another selection hold other cells."""

    @classmethod
    def of(cls, cells: Iterable[Cell], index: int, count: int) -> Self:
        """`cells` are those of all the shards."""
        return cls(index=index, count=count, selection=digest(list(map(str, cells)))[:12])


class Results(Document):
    REMEDY: ClassVar[str] = "Name a results.json that `harness build-and-run` wrote."

    host: dict[str, str | int | list[str]] = {}
    started: datetime | None = None
    seconds: float | None = None
    selector: tuple[str, ...] = ()
    """The options that name the matrix to a command: `--matrix FILE`, or `--script ...`."""
    shard: Shard | None = None
    merged_shards: tuple[Shard, ...] = ()
    """The shards that `harness report` joined into these results."""
    gaps: tuple[str, ...] = ()
    """One sentence for each reason why cells may be absent, such as a lost shard."""
    cells: tuple[CellResult, ...]
    environments: dict[str, EnvironmentRecord] = {}
    scenarios: dict[str, ScenarioRecord] = {}

    @property
    def exit_code(self) -> int:
        if any(cell.contradicts for cell in self.cells):
            return 1
        nothing_ran = all(cell.status == "skipped" for cell in self.cells)
        # More shards than work leaves some with no cells, and the merge judges the whole.
        nothing_ran &= bool(self.cells) or self.shard is None
        untested = any(cell.untested for cell in self.cells)
        return 3 if nothing_ran or untested or self.gaps else 0
