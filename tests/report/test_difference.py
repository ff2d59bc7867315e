import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.image.project import Checkout
from harness.lock.model import CudaStack
from harness.report.difference import EnvironmentParts, differences, findings_by_scenario
from tests.report.samples import NEW, OLD, TRACEBACK, cell, environment, lock, results, scenario


def between(before, after, log=""):
    return differences(EnvironmentParts.of_lock(before), EnvironmentParts.of_lock(after), log)


def test_the_most_suspicious_come_first():
    before = lock(OLD | {"certifi": "2023.7.22", "rich": "12.0", "wrapt": "1.14"})
    after = lock(
        NEW | {"certifi": "2024.2.2", "rich": "13.0", "namex": "0.0.7"},
        python="3.11.9",
        named=("tensorflow-cpu",),
        env={"TF_USE_LEGACY_KERAS": "1"},
    )
    assert [(each.name, each.step) for each in between(before, after)] == [
        ("tensorflow-cpu", "minor"),
        ("TF_USE_LEGACY_KERAS", "added"),
        ("keras", "major"),
        ("rich", "major"),
        ("wrapt", "removed"),
        ("namex", "added"),
        ("gast", "patch"),
        ("python", "patch"),
        ("certifi", "minor"),
    ]


def test_a_package_in_the_traceback_is_suspected():
    before, after = (lock({"numpy": f"{n}.0", "keras": f"3.0.{n}"}) for n in (1, 2))
    assert between(before, after)[0].name == "numpy"
    assert between(before, after, TRACEBACK)[0].name == "keras"


def test_cuda_and_its_omitted_parts_are_compared():
    before = CudaStack(cuda="11.8", cudnn="8.6", provider="conda")
    after = CudaStack(cuda="12.2", cudnn="8.6", provider="wheels", omit=("libdevice",))
    found = between(lock({}, cuda=before), lock({}, cuda=after))
    assert [(each.title, each.before, each.after) for each in found] == [
        ("cuda", "11.8", "12.2"),
        ("omit (cuda)", None, "libdevice"),
    ]


@pytest.mark.parametrize(("before", "after"), [("2.1.0+cpu", "2.1.0+cu118"), ("1.1.1w", "3.0")])
def test_other_builds_and_odd_versions_are_plain_changes(before, after):
    assert between(lock({"a": before}), lock({"a": after}))[0].step == "changed"


@given(*[st.dictionaries(st.sampled_from("abcde"), st.text("012.", max_size=3))] * 2)
def test_applying_the_differences_gives_the_other_side(before, after):
    found = differences(EnvironmentParts({"package": before}), EnvironmentParts({"package": after}))
    applied = before | {each.name: each.after for each in found}
    assert {name: at for name, at in applied.items() if at is not None} == after
    assert all(each.before == before.get(each.name) != each.after for each in found)


def references(run):
    findings = findings_by_scenario(run)["s"]
    return [each.reference and each.reference.cell.environment for each in findings]


@pytest.mark.parametrize("baseline", [None, "far"])
def test_a_failing_cell_is_compared_with_the_pass_that_differs_least(baseline):
    run = results(
        cell("s", "far", packages={"keras": "2", "numpy": "1"}),
        cell("s", "broken", "fail", packages={"keras": "3", "numpy": "2"}),
        cell("s", "near", packages={"keras": "3", "numpy": "1"}),
        scenarios={"s": scenario(baseline=baseline)},
    )
    broken = findings_by_scenario(run)["s"][1]
    assert broken.reference.cell.environment == "near"
    assert [each.name for each in broken.differences()] == ["numpy"]


def test_a_checkout_differs_from_the_release_of_the_same_number():
    checkout = Checkout(name="keras", version="3.5.0", commit="ab" * 20)
    run = results(
        cell("s", "release", packages={"keras": "3.5.0"}),
        cell("s", "mine", "fail", packages={"keras": "3.5.0"}),
        environments={"release": environment(), "mine": environment(checkout=checkout)},
    )
    (found,) = findings_by_scenario(run)["s"][1].differences()
    assert (found.name, found.before, found.after) == ("keras", "3.5.0", "checkout abababababab")


def test_two_projects_differ_though_their_locks_do_not():
    before, after = (
        EnvironmentParts.of_lock(lock(OLD), project=folder) for folder in ("main", "branch")
    )
    assert [(each.name, each.why) for each in differences(before, after)] == [
        ("project", "asked for")
    ]


def test_of_equally_near_passes_the_baseline_is_taken_or_else_the_last_before():
    statuses = zip("abcde", ["fail", "pass", "pass", "fail", "skipped"], strict=True)
    cells = [cell("s", name, status) for name, status in statuses]
    assert references(results(*cells)) == ["b", None, None, "c", None]
    with_baseline = results(*cells, scenarios={"s": scenario(baseline="c")})
    assert references(with_baseline) == ["c", "c", None, "c", None]
