import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.report.merge import merge
from harness.results import Shard
from tests.report.samples import cell, environment, results

STATUSES = ["pass", "fail", "flaky", "inconclusive", "error", "skipped"]


def shard(index, count=3):
    return results(cell(environment=f"tf-2.{index + 8}"), shard=Shard(index=index, count=count))


def test_shards_join_in_version_order():
    merged = merge([shard(3), shard(1), shard(2)])
    assert [each.environment for each in merged.cells] == ["tf-2.9", "tf-2.10", "tf-2.11"]
    assert (merged.gaps, merged.exit_code) == ((), 0)


def test_a_missing_shard_is_an_error_until_it_arrives():
    partial = merge([shard(1), shard(3)])
    assert partial.gaps == ("The results of shard 2/3 are missing, so cells may be absent.",)
    assert partial.exit_code == merge([partial]).exit_code == 3
    assert merge([partial, shard(2)]).exit_code == 0


def test_a_shard_of_another_split_fills_no_gap():
    assert len(merge([shard(1, 2), shard(2, 3)]).gaps) == 2


def test_an_unfinished_run_stays_unfinished():
    assert merge([results(cell(), gaps=("Stopped.",)), results(cell())]).gaps == ("Stopped.",)


@pytest.mark.parametrize(
    ("statuses", "merged"),
    [
        (["pass", "pass"], "pass"),
        (["skipped", "pass"], "pass"),
        (["pass", "fail"], "flaky"),
        (["pass", "error"], "error"),
        (["pass", "inconclusive"], "inconclusive"),
        (["error", "fail"], "fail"),
    ],
)
def test_one_cell_from_several_runs(statuses, merged):
    (found,) = merge([results(cell(status=status)) for status in statuses]).cells
    assert found.status == merged
    assert ("disagree" in found.reason) == (merged != "pass")


@given(
    st.lists(
        st.tuples(st.sampled_from(STATUSES), st.sampled_from(["pass", "fail", "timeout", "any"])),
        min_size=1,
        max_size=4,
    )
)
def test_merging_never_hides_a_surprise_or_invents_a_pass(verdicts):
    cells = [cell(status=status, expected=expected) for status, expected in verdicts]
    (found,) = merge([results(each) for each in cells]).cells
    assert found.contradicts or not any(each.contradicts for each in cells)
    assert found.contradicts or found.untested or not any(each.untested for each in cells)
    if found.status == "pass" and not found.contradicts:
        assert {status for status, _ in verdicts} <= {"pass", "skipped"}


def test_a_built_environment_wins_and_different_locks_are_pointed_out():
    runs = [results(environments={"e": environment(dockerfile=text)}) for text in (None, "a", "b")]
    assert merge(runs[:2]).environments["e"] == environment(dockerfile="a")
    assert "different locks" in merge(runs).environments["e"].warnings[0]


def test_hosts_keep_what_they_share_and_list_the_rest():
    hosts = [{"cores": 2, "engine": "20"}, {"cores": 2, "engine": "27"}]
    assert merge([results(host=host) for host in hosts]).host == {
        "cores": 2,
        "engine": ["20", "27"],
    }
