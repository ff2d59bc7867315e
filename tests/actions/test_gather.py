from pathlib import Path

import pytest

from harness.actions.gather import gather
from harness.actions.plan import plan_shards
from harness.matrix.load import parse_matrix
from harness.matrix.select import select_cells, shard_cells
from harness.results import CellResult, Results, Shard

MATRIX = parse_matrix(
    """
version: 1
environments:
  cpu: {packages: {torch: [2.1.0, 2.2.0]}}
  gpu: {packages: {torch: 2.2.0}, cuda: auto}
scenarios:
  one: {command: python -V}
  two: {command: python -V, expect: {gpu: any}}
""",
    Path("matrix.yaml"),
)
CELLS = select_cells(MATRIX, (), ())


@pytest.fixture
def shards(tmp_path):
    for index in (1, 2, 3):
        cells = [
            CellResult(**vars(cell), device="cpu", status="pass")
            for cell in shard_cells(MATRIX, CELLS, index, 3)
        ]
        results = Results(shard=Shard(index=index, count=3), cells=cells)
        results.write(tmp_path / "shards" / str(index) / "results.json")
    return tmp_path / "shards"


def errors_after_gathering(folder):
    results = gather(MATRIX, CELLS, 3, folder, folder.parent / "merged")
    assert tuple(result.cell for result in results.cells) == CELLS
    errors = {str(each.cell): each.reason for each in results.cells if each.status == "error"}
    assert results.exit_code == (3 if errors else 0)
    return errors


def test_the_plan_has_no_empty_shard_and_names_the_runner():
    plan = plan_shards(MATRIX, CELLS, 8)
    assert [(shard.index, shard.gpu) for shard in plan] == [(1, False), (2, False), (3, True)]
    assert [shard.cells for shard in plan] == [shard_cells(MATRIX, CELLS, i, 3) for i in (1, 2, 3)]


def test_whole_shards_make_a_whole_table(shards):
    assert errors_after_gathering(shards) == {}


@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_text('{"version": 1, "ce')])
def test_the_cells_of_a_lost_shard_are_errors(shards, harm):
    harm(shards / "3" / "results.json")
    errors = errors_after_gathering(shards)
    assert list(errors) == ["one in gpu", "two in gpu"]
    assert "shard 3/3" in errors["one in gpu"]


def test_a_shard_that_stopped_halfway_is_noticed(shards):
    file = shards / "3" / "results.json"
    whole = Results.read(file)
    whole.model_copy(update={"cells": whole.cells[:1]}).write(file)
    assert list(errors_after_gathering(shards)) == ["two in gpu"]


def test_there_is_a_table_even_if_every_shard_is_lost(tmp_path):
    assert len(errors_after_gathering(tmp_path / "absent")) == 6
