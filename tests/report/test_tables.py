from hypothesis import given
from hypothesis import strategies as st

from harness.report.tables import MIN_DENSITY, grids, suites
from tests.report.samples import cell, ran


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


def test_tests_that_differ_are_listed_with_regressions_first():
    old = cell("s", "old", tests=ran(same="pass", gone="pass", hidden="skipped", broke="pass"))
    new = cell("s", "new", "fail", tests=ran(same="pass", hidden="fail", broke="fail"))
    suite = suites([old, new, cell("s", "unbuilt", "error")])["s"]
    assert suite.places == ("old", "new")
    assert [(row.id, *row.statuses) for row in suite.differing] == [
        ("broke", "pass", "fail"),
        ("hidden", "skipped", "fail"),
        ("gone", "pass", "not run"),
    ]


def test_a_test_that_ran_twice_counts_by_its_failure():
    twice = cell("s", "b", tests=[*ran(t="fail"), *ran(t="pass")])
    (row,) = suites([cell("s", "a", tests=ran(t="pass")), twice])["s"].differing
    assert row.statuses == ("pass", "fail")
