import io
from pathlib import Path

import pytest
from rich.console import Console

from harness.report.terminal import summary
from tests.report.samples import cell, hostile, large, regression, results


def printed(run, width=80):
    console = Console(file=io.StringIO(), width=width, force_terminal=False)
    console.print(summary(run, Path("out")), crop=False)
    return [line.rstrip() for line in console.file.getvalue().splitlines()]


def test_the_table_is_scenarios_by_environments():
    rows = [line.split() for line in printed(regression())]
    assert ["tf-2.15.1", "tf-2.16.1"] in rows
    assert ["train", "pass", "fail", "41x", "(expected)"] in rows
    assert ["load", "pass", "FAIL", "(unexpected)"] in rows


def test_an_unexpected_cell_shows_the_way_to_follow_it_up():
    run = regression().model_copy(update={"selector": ("--matrix", "my matrix " + "x" * 60)})
    lines = printed(run)
    start = lines.index("load in tf-2.16.1: fail (exit), expected pass")
    assert lines[start + 1 : start + 5] == [
        "  exit code 1",
        "  | TypeError: Could not locate function 'mse'.",
        "  log:   out/logs/load.log",
        f"  shell: harness shell tf-2.16.1 --scenario load --matrix 'my matrix {'x' * 60}'",
    ]


def test_known_failures_and_skips_give_their_reasons_and_the_total_is_one_line():
    lines = printed(regression())
    assert "    step_seconds is 41x the baseline (limit 3x)" in lines
    assert "    this machine has no GPU" in lines
    assert lines[-1] == (
        "Not as expected: 5 cells, 1 unexpected failure, 2 passed, 1 expected failure, 1 skipped"
    )


@pytest.mark.parametrize("sizes", [[30], [3] * 10, [12, 2, 9, 7]])
def test_thirty_sparse_environments_fit_80_columns_with_whole_names(sizes):
    cells = [
        cell(f"scenario-number-{row}", f"framework-{row}-2.{column}.1", "fail", expected="fail")
        for row, size in enumerate(sizes)
        for column in range(size)
    ]
    lines = printed(results(*cells))
    table = lines[: lines.index("Known failures")]
    assert max(map(len, table)) <= 80
    assert len(table) <= 45
    assert {each.environment for each in cells} <= set(" ".join(table).split())
    assert "\n".join(table).count("fail (expected)") == 30


def test_a_grid_that_fits_neither_way_is_cut_and_loses_no_cell():
    run = large(20, 25)
    lines = printed(run)
    table = lines[: lines.index("Known failures")]
    assert max(map(len, table)) <= 80
    assert " ".join(table).split().count("pass") == sum(c.status == "pass" for c in run.cells)


def test_both_devices_of_one_environment_are_told_apart():
    lines = printed(results(cell(), cell(status="fail", device="gpu")))
    assert lines[1].split() == ["e", "on", "cpu", "e", "on", "gpu"]


def test_foreign_text_stays_text():
    text = "\n".join(printed(hostile(), width=1000))
    assert "[bold]rich[/bold]" in text
    assert "\\x00\\x08\\u202e" in text
    assert "secret" not in text
    assert "\x1b" not in text


def test_many_tiny_grids_become_one_list():
    run = results(*(cell(name, f"{name}-{version}") for name in "abcd" for version in (1, 2)))
    rows = [line.split() for line in printed(run)]
    assert rows[1] == ["scenario", "environment", "verdict"]
    assert rows[3:6] == [["a", "a-1", "pass"], ["a-2", "pass"], ["b", "b-1", "pass"]]


def test_a_reason_that_many_errors_share_is_given_once():
    cells = [cell("s", name, "error", reason="the run stopped", image=None) for name in "abc"]
    assert printed(results(*cells))[-5:-2] == ["Errors", "  s in a, b, c", "    the run stopped"]
