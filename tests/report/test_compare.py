import pytest

from harness.image.project import Checkout
from harness.report.compare import compare_cells
from tests.report.samples import cell, environment, results, scenario


def references(run):
    findings = compare_cells(run)["s"]
    return [each.reference and each.reference.cell.environment for each in findings]


@pytest.mark.parametrize("baseline", [None, "far"])
def test_a_failing_cell_is_compared_with_the_pass_that_differs_least(baseline):
    run = results(
        cell("s", "far", packages={"keras": "2", "numpy": "1"}),
        cell("s", "broken", "fail", packages={"keras": "3", "numpy": "2"}),
        cell("s", "near", packages={"keras": "3", "numpy": "1"}),
        scenarios={"s": scenario(baseline=baseline)},
    )
    broken = compare_cells(run)["s"][1]
    assert broken.reference.cell.environment == "near"
    assert [each.name for each in broken.differences()] == ["numpy"]


def test_a_checkout_differs_from_the_release_of_the_same_number():
    checkout = Checkout(name="keras", version="3.5.0", commit="ab" * 20)
    run = results(
        cell("s", "release", packages={"keras": "3.5.0"}),
        cell("s", "mine", "fail", packages={"keras": "3.5.0"}),
        environments={"release": environment(), "mine": environment(checkout=checkout)},
    )
    (found,) = compare_cells(run)["s"][1].differences()
    assert (found.name, found.before, found.after) == ("keras", "3.5.0", "checkout abababababab")


def test_of_equally_near_passes_the_baseline_is_taken_or_else_the_last_before():
    statuses = zip("abcde", ["fail", "pass", "pass", "fail", "skipped"], strict=True)
    cells = [cell("s", name, status) for name, status in statuses]
    assert references(results(*cells)) == ["b", None, None, "c", None]
    with_baseline = results(*cells, scenarios={"s": scenario(baseline="c")})
    assert references(with_baseline) == ["c", "c", None, "c", None]


def test_two_commits_with_one_version_differ():
    run = results(
        cell("s", "a", packages={"lib": "1.0"}),
        cell("s", "b", "fail", packages={"lib": "1.0"}),
        environments={name: environment(commits={"lib": name * 40}) for name in "ab"},
    )
    (found,) = compare_cells(run)["s"][1].differences()
    assert (found.before, found.after) == (f"1.0 at {'a' * 12}", f"1.0 at {'b' * 12}")
