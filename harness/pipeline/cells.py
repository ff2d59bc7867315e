"""Taking each cell to a result, whatever goes wrong on the way."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial

from harness.errors import EngineError, HarnessError, HostError, UsageError
from harness.matrix.model import Cell, Matrix
from harness.pipeline.devices import Skipped
from harness.pipeline.preparation import Preparation, contained
from harness.pipeline.tasks import Task
from harness.pipeline.trial import Trial
from harness.pipeline.workshop import Workshop
from harness.report.excerpt import log_excerpt
from harness.results import CellResult


class Cells:
    def __init__(self, matrix: Matrix, shop: Workshop, preparation: Preparation) -> None:
        self._matrix = matrix
        self._shop = shop
        self._preparation = preparation
        self.trials: dict[Cell, Trial] = {}
        self.error_logs: dict[Cell, str] = {}

    def screen(self, cells: Sequence[Cell]) -> list[Cell]:
        """Settle those that cannot run, before anything is built. Return the rest."""
        no_engine = self._connect()
        for cell in cells:
            try:
                if no_engine:
                    raise no_engine
                self._check(cell)
            except UsageError:
                raise
            except HarnessError as error:
                self.give_up(cell, error)
        return [cell for cell in cells if cell not in self.trials]

    def tasks(self, cells: Sequence[Cell]) -> list[Task]:
        """Timed cells go last, so that their wait for an idle machine holds up nothing."""
        every_build = {("build", cell.environment) for cell in cells}
        tasks = [Task("built", "timed", lambda: None, every_build)] if cells else []
        for cell in cells:
            is_timed = self._matrix.scenarios[cell.scenario].runs_alone
            build: Hashable = "built" if is_timed else ("build", cell.environment)
            work = partial(self._run, cell)
            tasks.append(
                Task(cell, "timed" if is_timed else "run", work, [build, *self._needs(cell)])
            )
        return tasks

    def give_up(self, cell: Cell, error: HarnessError) -> None:
        self.trials[cell] = Trial(self.untested(cell, error))
        if error.details:
            self.error_logs[cell] = f"{error}\n\n{error.details}"

    def untested(self, cell: Cell, error: HarnessError) -> CellResult:
        is_skipped = isinstance(error, Skipped)
        return CellResult(
            scenario=cell.scenario,
            environment=cell.environment,
            device=self._shop.devices.device_of(self._matrix.environments[cell.environment]),
            status="skipped" if is_skipped else "error",
            expected=self._matrix.scenarios[cell.scenario].expected(cell.environment),
            reason=error.cause if is_skipped else f"{error.cause} {error.remedy}".strip(),
            host_fault=isinstance(error, HostError | Skipped),
            excerpt=log_excerpt(error.details[-8000:], None),
        )

    def _connect(self) -> EngineError | None:
        try:
            self._shop.connect()
        except EngineError as error:
            return error
        return None

    def _needs(self, cell: Cell) -> Iterable[Cell]:
        return filter(None, (self._baseline_of(cell), self._matrix.scenarios[cell.scenario].input))

    def _baseline_of(self, cell: Cell) -> Cell | None:
        scenario = self._matrix.scenarios[cell.scenario]
        if scenario.needs_baseline and scenario.baseline not in (None, cell.environment):
            return Cell(cell.scenario, str(scenario.baseline))
        return None

    def _check(self, cell: Cell) -> None:
        scenario = self._matrix.scenarios[cell.scenario]
        environment = self._matrix.environments[cell.environment]
        self._shop.check(scenario, environment)
        for needed in self._needs(cell):
            try:
                self._check(needed)
            except Skipped as skipped:
                raise Skipped(f"it needs {needed}, which needs a GPU") from skipped

    def _run(self, cell: Cell) -> None:
        scenario, baseline = self._matrix.scenarios[cell.scenario], self._baseline_of(cell)
        try:
            with contained():
                build = self._preparation.build_of(cell.environment)
                if baseline:
                    self._passed(baseline, "baseline")
                given = self._passed(scenario.input, "input").telling if scenario.input else None
                self.trials[cell] = self._shop.judge(
                    scenario,
                    build,
                    baseline=self._preparation.build_of(baseline.environment) if baseline else None,
                    input=given,
                    reuse=self._shop.options.resume,
                )
        except HarnessError as error:
            self.give_up(cell, error)

    def _passed(self, cell: Cell, role: str) -> Trial:
        trial = self.trials.get(cell)
        if trial is None:
            raise HarnessError(f"its {role}, {cell}, is not part of this run")
        if trial.result.status != "pass":
            kind = HostError if trial.result.host_fault else HarnessError
            raise kind(f"its {role}, {cell}, did not pass ({trial.result.status})")
        return trial
