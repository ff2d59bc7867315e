"""The output folder of a run: `results.json`, true at every moment, and the logs and reports."""

import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from harness.errors import HostError
from harness.events import Event
from harness.files import write_text
from harness.image.model import Build
from harness.lock.model import Lock
from harness.matrix.model import Environment
from harness.notebook import BadNotebook, load_notebook
from harness.pipeline.experiment import Experiment, Trial, untested_trial
from harness.pipeline.pipeline import Pipeline
from harness.pipeline.records import describe_environment, describe_host, describe_scenario
from harness.report.write import write_reports
from harness.results import RESULTS_FILE, Results
from harness.run.attachments import notebook_file

_REPORTS = ("report.html", "report.md", "junit.xml")
_UNFINISHED = HostError("the run stopped before this cell had a verdict; try --resume")
# Saving takes time in proportion to the matrix, so a large one is saved less often.
_SHARE_SPENT_SAVING = 0.05
_QUICK_SAVE_SECONDS = 0.01
_MAX_LISTED_OUTPUTS = 1000


def is_in_use(folder: Path) -> bool:
    """Whether a run is writing to this output folder."""
    try:
        with FileLock(folder / ".lock").acquire(blocking=False):
            return False
    except Timeout:
        return True
    except OSError:
        return False


class ResultsWriter:
    """Owns the output folder for a `with` block, and writes the reports however that ends.

    Every cell starts as an error, so that a run that is killed leaves no false pass.
    """

    results: Results

    def __init__(self, pipeline: Pipeline, experiments: Sequence[Experiment], folder: Path) -> None:
        self._pipeline = pipeline
        self._folder = folder
        self._lock = FileLock(folder / ".lock")
        self._started = datetime.now(UTC)
        self._next_save = 0.0
        self._delayed_save: threading.Timer | None = None
        self._saving = threading.RLock()
        self._cells = {each.cell: untested_trial(each, _UNFINISHED).result for each in experiments}
        self._experiments = experiments
        self._ended = 0
        scenarios = {each.scenario.name: each.scenario for each in experiments}
        self._scenarios = {name: describe_scenario(each) for name, each in scenarios.items()}
        self._environments = {
            each.environment.name: describe_environment(each.environment, None, None)
            for each in experiments
        }

    def __enter__(self) -> Self:
        if is_in_use(self._folder):
            note = Event("note", str(self._folder), "waiting for the run that writes here")
            self._pipeline.listener(note)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            for name in _REPORTS:  # an earlier run's reports would mislead
                (self._folder / name).unlink(missing_ok=True)
        except OSError as error:
            cause = f"Could not write to {self._folder}: {error.strerror}."
            raise HostError(cause, "Choose another folder with --output.") from error
        self._save()
        self._count()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if timer := self._delayed_save:
                timer.cancel()
                timer.join()
            self._save()
            write_reports(self.results, self._folder)
        finally:
            self._lock.release()

    def add_environment(
        self, environment: Environment, lock: Lock | None, build: Build | None
    ) -> None:
        record = describe_environment(environment, lock, build)
        notes = self._notebook_warnings(environment, lock) if lock else []
        for note in notes:
            self._pipeline.listener(Event("warning", environment.name, note))
        with self._saving:
            warnings = (*record.warnings, *notes)
            self._environments[environment.name] = record.model_copy(update={"warnings": warnings})

    def _notebook_warnings(self, environment: Environment, lock: Lock) -> list[str]:
        """Say what the notebooks that run here install and the lock lacks, and what is not run."""
        installed = {each.name: each.version for each in lock.conda} | lock.versions
        warnings = []
        for each in self._experiments:
            path = notebook_file(each.scenario)
            if path and each.environment.name == environment.name:
                with suppress(BadNotebook, OSError):  # its cells report that
                    code = load_notebook(path).code()
                    warnings += [f"{path.name}: {text}" for text in code.unmet(installed)]
                    if code.left_out:
                        left_out = ", ".join(dict.fromkeys(code.left_out))
                        warnings.append(f"{path.name}: not run: {left_out}")
        return warnings

    def add_trial(self, trial: Trial) -> None:
        """Record a cell that has ended, with its log and output."""
        kept = {"log": self._keep_files(trial), "output_files": self._output_files(trial)}
        result = trial.result.model_copy(update=kept)
        with self._saving:
            self._ended += 1
            self._cells[result.cell] = result
            wait = self._next_save - time.monotonic()
            if wait <= 0:
                self._save()
            elif self._delayed_save is None:
                # The next cell may take hours, so this one cannot wait to be saved with it.
                self._delayed_save = threading.Timer(wait, self._save_delayed)
                self._delayed_save.daemon = True
                self._delayed_save.start()
        self._count()
        if result.status != "skipped":
            self._pipeline.listener(Event("note", str(result.cell), result.status))

    def _count(self) -> None:
        self._pipeline.listener(Event("count", "cells", f"{self._ended} of {len(self._cells)}"))

    def _output_files(self, trial: Trial) -> tuple[str, ...]:
        cell = trial.result.cell
        found = (self._folder / "outputs" / cell.scenario / cell.environment).rglob("*")
        paths = sorted(str(path.relative_to(self._folder)) for path in found if path.is_file())
        # A name that is not UTF-8 cannot be written to results.json.
        return tuple(filter(str.isprintable, paths))[:_MAX_LISTED_OUTPUTS]

    def _save_delayed(self) -> None:
        with self._saving:
            with suppress(HostError):  # the last save reports it
                self._save()
            self._delayed_save = None

    def _save(self) -> None:
        """Write `results.json` with every cell as it stands."""
        began = time.monotonic()
        host = None
        with suppress(HostError):
            host = self._pipeline.runtime.connect()
        self.results = Results(
            host=describe_host(host, self._pipeline.devices.found),
            started=self._started,
            seconds=(datetime.now(UTC) - self._started).total_seconds(),
            selector=self._pipeline.options.selector,
            shard=self._pipeline.options.shard,
            cells=tuple(self._cells.values()),
            environments=self._environments,
            scenarios=self._scenarios,
        )
        self.results.write(self._folder / RESULTS_FILE)
        spent = time.monotonic() - began
        if spent > _QUICK_SAVE_SECONDS:
            self._next_save = began + spent / _SHARE_SPENT_SAVING

    def _keep_files(self, trial: Trial) -> str | None:
        """Copy the cell's log and output from the store, and return the log's relative path."""
        cell, run, store = trial.result.cell, trial.shown_run, self._pipeline.store
        log = f"logs/{cell.scenario}/{cell.environment}.log"
        outputs = self._folder / "outputs" / cell.scenario / cell.environment
        shutil.rmtree(outputs, ignore_errors=True)
        try:
            text = store.log(run).read_text("utf-8") if run else trial.error_log
            if run and any(store.output(run).glob("*")):
                shutil.copytree(store.output(run), outputs)
            if text is not None:
                write_text(self._folder / log, text)
                return log
        except (OSError, HostError) as error:
            warning = Event("warning", str(cell), f"its files were not kept: {error}")
            self._pipeline.listener(warning)
        return None
