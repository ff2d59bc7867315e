"""The shipped retracing report, through the Python API, on the real TensorFlow."""

from pathlib import Path

import pytest

import harness

ROOT = Path(__file__).parents[3]


@pytest.mark.engine
@pytest.mark.slow
def test_tensorflow_2_16_retraces_with_the_keras_of_its_day(tmp_path):
    matrix = harness.load_matrix(ROOT / "matrix.yaml")
    chosen = harness.select_cells(matrix, ["train-on-batch"], ["tf-2.16.1"])
    results = harness.build_and_run(matrix, chosen, harness.Options(output=tmp_path))
    [cell] = results.cells
    assert (cell.status, cell.cause, results.exit_code) == ("fail", "metric", 0), cell.reason
    assert cell.packages["keras"] == "3.1.1"
    assert cell.metrics["retraces"].value > 0
