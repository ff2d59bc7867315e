"""The whole product: lock, build, run, judge, report."""

from collections.abc import Sequence

from harness.errors import EngineError
from harness.events import Listener, ignore
from harness.matrix.model import Cell, Matrix
from harness.matrix.select import select_cells
from harness.pipeline.cells import Cells
from harness.pipeline.ledger import Ledger, claimed
from harness.pipeline.options import Options
from harness.pipeline.preparation import Preparation, images_folder
from harness.pipeline.tasks import run_tasks
from harness.pipeline.workshop import Workshop
from harness.report.write import write_reports
from harness.results import Results


def build_and_run(
    matrix: Matrix,
    cells: Sequence[Cell] | None = None,
    options: Options | None = None,
    listener: Listener = ignore,
) -> Results:
    """Give every cell a result, all of them by default, and write the output folder."""
    planned = select_cells(matrix, None, None) if cells is None else cells
    shop = Workshop(matrix.root, options, listener, images=images_folder(matrix))
    preparation = Preparation(shop)
    work = Cells(matrix, shop, preparation)
    ledger = Ledger(matrix, planned, shop, preparation, work)
    with claimed(shop.options.output, listener):
        ledger.save()
        try:
            with shop:
                runnable = _screen(shop, work, planned)
                for cell in work.trials:
                    ledger.enter(cell)
                if runnable:
                    names = dict.fromkeys(cell.environment for cell in runnable)
                    environments = [matrix.environments[name] for name in names]
                    tasks = [
                        *preparation.lock_tasks(environments),
                        *preparation.build_tasks(environments, to_run=True),
                        *work.tasks(runnable),
                    ]
                    widths = {**preparation.widths, "run": shop.sampler.scheduler.jobs, "timed": 1}
                    for key in run_tasks(tasks, widths):
                        if isinstance(key, Cell):
                            ledger.enter(key)
        finally:
            results = ledger.save()
            write_reports(results, shop.options.output)
    return results


def _screen(shop: Workshop, work: Cells, planned: Sequence[Cell]) -> list[Cell]:
    try:
        shop.connect()
    except EngineError as error:
        for cell in planned:
            work.give_up(cell, error)
        return []
    return work.screen(planned)
