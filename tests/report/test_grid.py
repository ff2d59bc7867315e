from hypothesis import given
from hypothesis import strategies as st

from harness.report.tables import MIN_DENSITY, grids
from tests.report.samples import cell


def test_scenarios_that_share_environments_share_a_grid():
    places = {"a": "123", "b": "789", "c": "12", "d": "3456"}
    found = grids([cell(name, each) for name, row in places.items() for each in row])
    assert [grid.rows for grid in found] == [["a", "c"], ["b"], ["d"]]


@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.sampled_from("12345678")), unique=True))
def test_every_cell_stands_once_in_a_dense_grid(pairs):
    found = grids([cell(*pair) for pair in pairs])
    shown = [
        (each.scenario, each.environment)
        for grid in found
        for row in grid.rows
        for column in grid.columns
        if (each := grid.transposed().at(column, row))
    ]
    assert sorted(shown) == sorted(pairs)
    assert all(len(g.cells) / (len(g.rows) * len(g.columns)) >= MIN_DENSITY for g in found)
