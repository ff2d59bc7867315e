"""From a reproduced bug to its culprit, its fix and its commit."""

import itertools
import json
from datetime import date

import pytest
from packaging.requirements import Requirement

from harness.errors import UsageError
from harness.triage.comment import render_comment
from tests.support.repositories import PYPROJECT, MadeRepository
from tests.triage.reports import CALL, blamed, raises_from, report


def test_an_exception_leads_to_the_release_the_fix_and_a_pin(world):
    world.work = raises_from("1.2.1", "1.5.0")
    result = world.triage(report())
    assert blamed(result) == ("calc", "1.2.0", "1.2.1", "1.5.0")
    assert "brings the bug" in result.sentence
    assert [change.good for change in result.pin.changes] == ["1.5.0"]
    assert {"outcome", "culprits", "fixed_in", "pin", "missing"} <= set(
        json.loads(result.to_json())
    )


def test_a_bug_in_the_newest_release_is_still_broken(world):
    world.work = raises_from("1.4.0")
    result = world.triage(report())
    assert blamed(result) == ("calc", "1.3.0", "1.4.0", None)
    assert "**Still broken in:** `calc 1.6.0`" in render_comment(result)
    assert "**Tested pin:** `calc==1.3.0`" in render_comment(result)


def test_the_fix_is_found_though_the_newest_release_cannot_run_the_script(world):
    def work(version):
        raises_from("1.6.0", error=AttributeError("it is gone"))(version)
        raises_from("1.4.0", "1.5.0")(version)

    world.work = work
    assert blamed(world.triage(report()))[3] == "1.5.0"


def test_a_bug_in_every_release_is_no_regression(world):
    world.work = raises_from("0")
    result = world.triage(report())
    assert (result.outcome, result.exit_code, result.culprits) == ("not-a-regression", 1, ())
    assert "has the bug: 1.0.0, 1.1.0, 1.2.1, 1.3.0 and 1.4.0." in result.sentence


def test_a_step_that_jumps_over_the_good_releases_comes_back(world):
    def work(version):
        raises_from("0", "1.1.0", AttributeError("not there yet"))(version)
        raises_from("1.2.0")(version)

    world.work = work
    assert blamed(world.triage(report()))[:3] == ("calc", "1.1.0", "1.2.0")


def test_releases_that_cannot_be_tested_are_not_called_good_or_bad(world):
    def work(version):
        raises_from("0", "1.4.0", AttributeError("not there yet"))(version)
        raises_from("1.4.0")(version)

    world.work = work
    result = world.triage(report())
    assert (result.outcome, result.exit_code) == ("incomplete", 3)
    assert "Which versions worked?" in result.missing[0]


def test_a_later_release_that_is_said_to_work_is_the_fix(world):
    world.work = raises_from("1.3.0", "1.5.0")
    result = world.triage(report(), good="1.6.0")
    assert blamed(result) == ("calc", "1.2.1", "1.3.0", "1.5.0")


def test_a_dependency_of_the_same_day_can_be_the_culprit(world):
    world.index.publish("dep", "1.0.0", "2023-01-01")
    world.index.publish("dep", "2.0.0", "2024-06-05")
    for version in [each.version for each in world.index.releases("calc")]:
        world.index.needs["calc", str(version)] = [Requirement("dep")]
    world.work = lambda version: raises_from("2")(world.installed["dep"])
    assert blamed(world.triage(report()))[:3] == ("dep", "1.0.0", "2.0.0")


def test_old_releases_that_do_not_install_may_be_good(world):
    world.work = raises_from("1.3.0")
    world.runtime.unbuildable = lambda packages: packages.get("calc", "9") < "1.3.0"
    assert world.triage(report()).outcome == "incomplete"


def test_a_bug_that_is_as_old_as_its_feature_is_no_regression(world):
    def work(version):
        raises_from("0", "1.3.0", AttributeError("not there yet"))(version)
        raises_from("1.3.0")(version)

    world.work = work
    assert world.triage(report()).outcome == "not-a-regression"


def test_one_lucky_run_does_not_clear_a_release_of_a_flaky_bug(world):
    runs = {}

    def work(version):
        if next(runs.setdefault(version, itertools.count())) % 2:
            raises_from("1.3.0")(version)

    world.work = work
    result = world.triage(report())
    assert blamed(result) == ("calc", "1.2.1", "1.3.0", None)
    assert result.still_broken_in.version == "1.6.0"


def test_a_nightly_build_is_searched_among_nightlies(world):
    for day in range(1, 8):
        world.index.publish("tf-nightly", f"2.17.0.dev2024060{day}", f"2024-06-0{day}")
    world.work = lambda _: raises_from("2.17.0.dev20240604")(world.installed["tf-nightly"])
    result = world.triage(report(versions="tf-nightly 2.17.0.dev20240606"))
    assert blamed(result)[:3] == ("tf-nightly", "2.17.0.dev20240603", "2.17.0.dev20240604")


def test_conda_forges_build_reproduces_the_bug_and_is_not_blamed_for_its_origin(world):
    world.index.withdraw_wheel("calc", "1.4.0")
    world.runtime.unbuildable = lambda packages: packages.get("calc") == "1.4.0"
    world.work, world.from_conda = raises_from("1.3.0"), "1.4.0"
    result = world.triage(report())
    assert blamed(result)[:3] == ("calc", "1.2.1", "1.3.0")
    assert "calc 1.4.0 has no wheel, and is conda-forge's." in result.repairs

    world.work = raises_from("1.4.0")
    result = world.triage(report())
    assert (result.outcome, result.culprits) == ("incomplete", ())
    assert result.sentence.startswith("calc 1.4.0 differs from calc 1.3.0")


def test_the_release_that_brought_the_expected_output_is_not_blamed(world):
    world.work = lambda version: (1, 2) if version < "1.2.0" else [1, 2]
    result = world.triage(report(rest="### Expected result\n```\n[1, 2]\n```"))
    assert result.outcome == "not-reproduced"


@pytest.fixture
def repo(world):
    """The repository of `calc` at 1.3.0. A commit has the bug if it has a file named `bug`."""
    prepare, files = world.runtime.prepare, {}

    def recording(recipe, **options):
        image = prepare(recipe, **options)
        files[image.id] = set(recipe.source.files) if recipe.source else None
        return image

    def work(version):
        built = files[world.job.image.id]
        if version >= "1.4.0" if built is None else "bug" in built:
            raise ValueError("the axis is lost")

    world.runtime.prepare, world.work = recording, work
    made = MadeRepository(world.root / "repo")
    made.commit("Start", {"pyproject.toml": (PYPROJECT % "").replace("lib", "calc")}, tag="v1.3.0")
    return made


def test_a_repository_leads_on_to_the_commit(world, repo):
    good, bad = repo.commit("Prepare"), repo.commit("Sort <b>axes</b> (#42)", {"bug": ""})
    repo.commit("Release", tag="v1.4.0")
    result = world.triage(report(), repo=str(repo.folder))
    assert blamed(result)[:3] == ("calc", good, bad)
    comment = render_comment(result)
    assert comment.startswith("## Regression in `calc 1.4.0`")
    assert f"**Commit:** {bad}, `Sort <b>axes</b> (#42)`, from #42" in comment


@pytest.mark.parametrize("is_there", [True, False])
def test_the_release_stands_where_no_commit_is_found(world, repo, is_there):
    url = (repo.folder if is_there else world.root / "absent").as_uri()
    result = world.triage(report(), repo=url)
    assert blamed(result)[:3] == ("calc", "1.3.0", "1.4.0")
    assert ("no tag for calc 1.4.0" if is_there else "could not be read") in result.notes[-1]


def test_a_mistyped_repository_is_refused_before_any_run(world):
    with pytest.raises(UsageError, match="could not be read"):
        world.triage(report(), repo=str(world.root / "absent"))
    assert not world.runtime.jobs


def test_the_neighbour_that_it_took_to_see_the_bug_is_not_blamed_for_it(world):
    for version, day in (("1.0.0", "2023-01-01"), ("2.0.0", "2024-07-01"), ("3.0.0", "2024-12-01")):
        world.index.publish("plugin", version, day)

    def work(version):
        if world.installed["plugin"] == "2.0.0":
            raises_from("1.3.0")(version)

    world.work = work
    result = world.triage(report(f"{CALL}\nif 0:\n    import plugin"))
    assert blamed(result) == ("calc", "1.2.1", "1.3.0", None)
    assert "today's releases of the other packages" in result.notes[-1]


def test_a_difference_from_long_ago_is_not_what_the_reporter_noticed(world):
    world.work = lambda version: 7 if version < "1.1.0" else 8
    result = world.triage(report(rest="It looks odd.", versions="calc version: 1.6.0"))
    assert (result.outcome, result.culprits) == ("incomplete", ())


def test_releases_that_only_run_with_their_own_days_dependency_are_still_told_apart(world):
    for month, release in enumerate(world.index.releases("calc"), 1):
        world.index.publish("dep", str(release.version), f"2024-{month:02}-01")
        world.index.needs["calc", str(release.version)] = [Requirement("dep")]

    def work(version):
        if version not in ("1.0.0", world.installed["dep"]):
            raise ImportError("calc needs another dep")
        raises_from("1.3.0")(version)

    world.work = work
    text = report(versions="calc version: 1.5.0")
    result = world.triage(text, good="1.0.0", as_of=date(2024, 8, 15))
    assert ("calc", "1.2.1", "1.3.0") in [(x.name, x.good, x.bad) for x in result.culprits]


def test_a_bug_that_came_back_is_blamed_on_its_return_and_fixed_after_the_report(world):
    def work(version):
        raises_from("1.1.0", "1.2.1")(version)
        raises_from("1.3.0", "1.5.0")(version)

    world.work = work
    assert blamed(world.triage(report(), good="1.0.0")) == ("calc", "1.2.1", "1.3.0", "1.5.0")


def test_the_newest_release_is_not_installed_where_a_near_one_has_the_fix(world):
    world.work = raises_from("1.4.0", "1.4.1")
    world.triage(report())
    installed = [image.packages["calc"] for image in world.runtime.linked.values()]
    assert sorted(installed) == ["1.3.0", "1.4.0", "1.4.1"]


def test_the_search_goes_on_in_the_main_build_where_the_cpu_build_has_a_gap(world):
    for month, version in enumerate(("1.15.0", "2.0.0", "2.1.0", "2.2.0", "2.3.0"), 1):
        world.index.publish("tensorflow", version, f"2024-0{month}-01")
        if version != "2.0.0":
            world.index.publish("tensorflow-cpu", version, f"2024-0{month}-01")

    def work(_):
        raises_from("2.0.0")(world.installed.get("tensorflow") or world.installed["tensorflow-cpu"])

    world.work = work
    code = "if 0:\n    import tensorflow\n__import__('calc').work()"
    result = world.triage(report(code, versions="tensorflow version: 2.3.0"))
    assert blamed(result)[:3] == ("tensorflow", "1.15.0", "2.0.0")


def test_no_other_release_is_installed_for_output_that_is_all_noise(world):
    numbers = iter(range(1000))
    world.work = lambda version: next(numbers)
    result = world.triage(report("import calc\nprint(calc.work())", "It has changed."))
    assert result.outcome == "incomplete"
    assert "no two runs print alike" in result.sentence
    assert {image.packages["calc"] for image in world.runtime.linked.values()} == {"1.4.0"}


def test_nothing_is_still_broken_once_a_later_release_is_seen_to_be_good(world):
    def work(version):
        raises_from("1.4.0", "1.4.1")(version)
        raises_from("1.4.1", "1.5.0", KeyError("another fault"))(version)

    world.work = work
    result = world.triage(report())
    assert (*blamed(result)[2:], result.still_broken_in) == ("1.4.0", None, None)
    assert "calc 1.5.0 lacks the bug" in result.notes[-1]


def test_a_release_that_forgets_to_ask_for_setuptools_gets_it(world):
    world.index.publish("setuptools", "60.0", "2022-01-01")

    def work(version):
        if version < "1.3.0" and "setuptools" not in world.installed:
            raise ModuleNotFoundError("No module named 'pkg_resources'")
        raises_from("1.2.0")(version)

    world.work = work
    assert blamed(world.triage(report()))[:3] == ("calc", "1.1.0", "1.2.0")


def test_nothing_is_still_broken_while_a_release_that_cannot_be_judged_may_have_the_fix(world):
    def work(version):
        raises_from("1.3.0", "1.6.0")(version)
        raises_from("1.6.0", error=KeyError("reworded"))(version)

    world.work = work
    result = world.triage(report())
    assert blamed(result) == ("calc", "1.2.1", "1.3.0", None)
    assert "**Last seen in:** `calc 1.5.0`. Later releases could not" in render_comment(result)
    assert "Still broken" not in render_comment(result)
