"""The shards' results, held against the plan: a cell that none reported is an error."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.errors import BadFile
from harness.matrix.model import Cell, Matrix
from harness.matrix.select import split_cells, wants_gpu
from harness.report.merge import collect
from harness.results import CellResult, Results


def gather(
    matrix: Matrix, cells: Sequence[Cell], count: int, folder: Path, output: Path
) -> Results:
    """Merge the results under `folder`, and bring their logs to `output`."""
    try:
        results = collect([folder], output).results
    except BadFile as fault:
        gaps = tuple(f"No results in {each.where}: {each.cause}" for each in fault.problems)
        results = Results(cells=(), gaps=gaps)
    position = {cell: at for at, cell in enumerate(cells)}
    lost = _lost(matrix, cells, count, {result.cell for result in results.cells})
    whole = sorted((*results.cells, *lost), key=lambda each: position.get(each.cell, len(cells)))
    return results.model_copy(update={"cells": tuple(whole)})


def _lost(
    matrix: Matrix, cells: Sequence[Cell], count: int, reported: set[Cell]
) -> Iterator[CellResult]:
    for index, shard in enumerate(split_cells(matrix, cells, count), start=1):
        for cell in shard:
            if cell not in reported:
                yield CellResult(
                    scenario=cell.scenario,
                    environment=cell.environment,
                    device="gpu" if wants_gpu(matrix, [cell]) else "cpu",
                    status="error",
                    expected=matrix.scenarios[cell.scenario].expected(cell.environment),
                    reason=f"shard {index}/{count} left no result for it; see that job's log",
                )
