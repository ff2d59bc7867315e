"""The output folder, which holds a true account of the run at every moment."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from harness.errors import EngineError, HostError
from harness.events import Event, Listener
from harness.files import write_text
from harness.matrix.model import Cell, Matrix
from harness.pipeline.cells import Cells
from harness.pipeline.preparation import Preparation
from harness.pipeline.records import describe_environment, describe_host, describe_scenario
from harness.pipeline.workshop import Workshop
from harness.results import EnvironmentRecord, Results

_REPORTS = ("report.html", "report.md", "junit.xml")
_UNFINISHED = HostError("the run stopped before this cell had a verdict; try --resume")
# Saving takes time in proportion to the matrix, so a large one is saved less often.
_SHARE_SPENT_SAVING = 0.05
_QUICK_SAVE_SECONDS = 0.1


def is_in_use(folder: Path) -> bool:
    try:
        with FileLock(folder / ".lock").acquire(blocking=False):
            return False
    except Timeout:
        return True
    except OSError:
        return False


@contextmanager
def claimed(folder: Path, listener: Listener) -> Iterator[None]:
    """Wait until no other run writes to `folder`, and clear its reports, which would mislead."""
    if is_in_use(folder):
        listener(Event("note", str(folder), "waiting for the run that writes here"))
    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
        for name in _REPORTS:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        cause = f"Could not write to {folder}: {error.strerror}."
        raise HostError(cause, "Choose another folder with --output.") from error
    try:
        yield
    finally:
        lock.release()


class Ledger:
    def __init__(
        self,
        matrix: Matrix,
        planned: Sequence[Cell],
        shop: Workshop,
        preparation: Preparation,
        cells: Cells,
    ) -> None:
        self._matrix = matrix
        self._shop = shop
        self._preparation = preparation
        self._cells = cells
        self._folder = shop.options.output
        self._started = datetime.now(UTC)
        self._results = {cell: cells.untested(cell, _UNFINISHED) for cell in planned}
        self._environments: dict[str, EnvironmentRecord] = {}
        names = dict.fromkeys(cell.scenario for cell in planned)
        self._scenarios = {name: describe_scenario(matrix.scenarios[name]) for name in names}
        self._next_save = 0.0

    def enter(self, cell: Cell) -> None:
        """Record a cell that has ended, with its log and output."""
        result = self._cells.trials[cell].result.model_copy(update={"log": self._keep_files(cell)})
        self._results[cell] = result
        self._environments[cell.environment] = self._describe(cell.environment)
        if result.status != "skipped":
            self._shop.listener(Event("note", str(cell), result.status))
        if time.monotonic() >= self._next_save:
            self.save()

    def save(self) -> Results:
        began = time.monotonic()
        try:
            engine = self._shop.engine.facts
        except EngineError:
            engine = None
        names = dict.fromkeys(cell.environment for cell in self._results)
        results = Results(
            host=describe_host(engine, self._shop.devices.found),
            started=self._started,
            seconds=(datetime.now(UTC) - self._started).total_seconds(),
            selector=self._shop.options.selector,
            shard=self._shop.options.shard,
            cells=tuple(self._results.values()),
            environments={n: self._environments.get(n) or self._describe(n) for n in names},
            scenarios=self._scenarios,
        )
        results.write(self._folder / "results.json")
        spent = time.monotonic() - began
        self._next_save = began + spent / _SHARE_SPENT_SAVING * (spent > _QUICK_SAVE_SECONDS)
        return results

    def _describe(self, name: str) -> EnvironmentRecord:
        build = self._preparation.builds.get(name)
        lock = self._preparation.locks.get(name)
        return describe_environment(self._matrix.environments[name], lock, build)

    def _keep_files(self, cell: Cell) -> str | None:
        """Copy them from the store, and return the log's path."""
        log = f"logs/{cell.scenario}/{cell.environment}.log"
        outputs = self._folder / "outputs" / cell.scenario / cell.environment
        shutil.rmtree(outputs, ignore_errors=True)
        run, store = self._cells.trials[cell].telling, self._shop.store
        try:
            text = store.log(run).read_text("utf-8") if run else self._cells.error_logs.get(cell)
            if run and any(store.output(run).glob("*")):
                shutil.copytree(store.output(run), outputs)
            if text is not None:
                write_text(self._folder / log, text)
                return log
        except (OSError, HostError) as error:
            self._shop.listener(Event("warning", str(cell), f"its files were not kept: {error}"))
        return None
