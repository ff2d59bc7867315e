import pytest

from harness.errors import UsageError
from harness.matrix.select import select_cells, select_environments


@pytest.fixture
def matrix(folder, full_matrix):
    return folder.load(full_matrix)


def test_environments_come_once_and_in_the_matrix_s_order(matrix):
    chosen = select_environments(matrix, ["mine,GPU-*", "gpu-keras2"])
    assert [each.name for each in chosen] == ["gpu-keras2", "gpu-keras3", "mine"]
    assert len(select_environments(matrix, [])) == 5


def test_a_cell_brings_its_input_and_that_one_s_baseline(matrix):
    assert list(map(str, select_cells(matrix, ["load"], ["gpu-keras3"]))) == [
        "save in tf-2.15.1",
        "save in tf-2.16.1",
        "load in gpu-keras3",
    ]


def test_a_baseline_that_no_rule_uses_is_not_brought(folder):
    matrix = folder.load(folder.with_scenario("baseline: old"))
    assert list(map(str, select_cells(matrix, [], ["new-1"]))) == ["s in new-1"]


@pytest.mark.parametrize(
    ("scenarios", "globs", "words"),
    [(["sav"], [], "`save`"), ([], ["tf"], r"`tf-\*`"), (["save"], ["mine"], "They run in: tf-2")],
)
def test_choosing_nothing_is_a_usage_error(matrix, scenarios, globs, words):
    with pytest.raises(UsageError, match=words):
        select_cells(matrix, scenarios, globs)
