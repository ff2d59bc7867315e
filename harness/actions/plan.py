"""The shards of a run, by the kind of runner that each needs."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.matrix.model import Cell, Matrix
from harness.matrix.select import split_cells, wants_gpu


@dataclass(frozen=True)
class PlannedShard:
    index: int
    gpu: bool
    cells: tuple[Cell, ...]


def plan_shards(matrix: Matrix, cells: Sequence[Cell], at_most: int) -> list[PlannedShard]:
    """No shard is empty, and `--shard I/N`, with N as their number, gives exactly these."""
    count = sum(1 for shard in split_cells(matrix, cells, at_most) if shard)
    return [
        PlannedShard(index, wants_gpu(matrix, shard), shard)
        for index, shard in enumerate(split_cells(matrix, cells, count), start=1)
    ]
