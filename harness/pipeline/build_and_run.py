"""The whole product: lock, build, run, judge, report."""

from collections.abc import Mapping, Sequence

from harness.events import Listener, ignore
from harness.image.builder import Build
from harness.matrix.model import Cell, Matrix
from harness.matrix.select import select_cells
from harness.pipeline.cells import Cells
from harness.pipeline.ledger import Ledger, claimed
from harness.pipeline.options import Options
from harness.pipeline.preparation import Preparation
from harness.pipeline.tasks import run_tasks
from harness.pipeline.workshop import Workshop
from harness.report.write import write_reports
from harness.results import Results


def build_and_run(
    matrix: Matrix,
    cells: Sequence[Cell] | None = None,
    options: Options | None = None,
    listener: Listener = ignore,
    builds: Mapping[str, Build] | None = None,
) -> Results:
    """Give every cell a result, all of them by default, and write the output folder.

    `builds` holds, by environment, images to use as they are.
    """
    planned = select_cells(matrix, None, None) if cells is None else cells
    shop = Workshop.of(matrix, options, listener)
    preparation = Preparation(shop, builds)
    work = Cells(matrix, shop, preparation)
    ledger = Ledger(matrix, planned, shop, preparation, work)
    with shop, claimed(shop.options.output, listener):
        try:
            ledger.save()
            runnable = work.screen(planned)
            for settled in work.trials:
                ledger.enter(settled)
            names = dict.fromkeys(cell.environment for cell in runnable)
            environments = [matrix.environments[name] for name in names]
            tasks = [
                *preparation.lock_tasks(environments),
                *preparation.build_tasks(environments, to_run=True),
                *work.tasks(runnable),
            ]
            for key in run_tasks(tasks, shop.lane_width):
                if isinstance(key, Cell):
                    ledger.enter(key)
        finally:
            results = ledger.save()
            write_reports(results, shop.options.output)
    return results
