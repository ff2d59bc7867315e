import random

import pytest

from harness.errors import HostError, UsageError
from harness.run.observation import Observation

ONE = "{app: {packages: {lib: '*'}}}"


def bug_if(shows, broken_if=lambda has: False):
    def script(has):
        if broken_if(has):
            raise ImportError("No module named 'other'")
        if shows(has):
            raise AssertionError(f"the loss is {len(str(has))}")

    return script


def blamed(answer):
    return answer.outcome, [(each.name, each.good, each.bad) for each in answer.culprits]


@pytest.fixture
def lib(world):
    """Releases 1 to 9 of `lib`, one a month. The bug comes with 6."""
    for version in range(1, 10):
        world.publish("lib", str(version), f"2024-0{version}-10")
    world.script = bug_if(lambda has: has["lib"] >= "6")
    return world


def test_versions_name_the_first_bad_release_and_leave_nothing_behind(lib):
    answer = lib.bisect(ONE, "lib==1", "lib==9")
    assert blamed(answer) == ("exact", [("lib", "5", "6")])
    assert answer.sentence == "lib 6 brings the bug: 5 is the last good release."
    assert (answer.exit_code, answer.pin.tested_in) == (0, "lib 5")
    assert (lib.images, lib.most_images) == (set(), 3)
    assert not (lib.root / "images").exists()
    assert not list((lib.root / ".harness" / "bisect").iterdir())


def test_a_later_good_end_finds_the_fix_whatever_the_as_of(lib):
    lib.script = bug_if(lambda has: has["lib"] < "7")
    answer = lib.bisect("{app: {as_of: 2024-02-20, packages: {lib: '*'}}}", "lib==9", "lib==1")
    assert blamed(answer) == ("exact", [("lib", "7", "6")])
    assert answer.sentence == "lib 7 fixes the bug: 6 is the last bad release."


def test_the_rest_holds_still_and_what_must_move_is_named(world):
    for name in ("needed", "bystander"):
        world.publish(name, "1", "2024-01-01")
        world.publish(name, "2", "2024-05-01")
    world.publish("lib", "1", "2024-01-01", ["needed", "bystander"])
    world.publish("lib", "2", "2024-06-01", ["needed>=2", "bystander"])
    world.script = bug_if(lambda has: has["lib"] == "2")
    answer = world.bisect("{app: {as_of: 2024-02-01, packages: {lib: '*'}}}", "lib==1", "lib==2")
    assert [(c.name, c.good, c.bad) for c in answer.culprits[0].moved] == [("needed", "1", "2")]


def test_yanked_releases_and_prereleases_are_named_but_run_only_on_request(lib):
    lib.publish("lib", "5.1", yanked=True)
    lib.publish("lib", "6rc1")
    answer = lib.bisect(ONE, "lib==1", "lib==9")
    assert answer.culprits[0].left_out == ("5.1 (yanked)", "6rc1 (pre-release)")
    answer = lib.bisect(ONE, "lib==1", "lib==9", yanked=True, prereleases=True)
    assert blamed(answer) == ("exact", [("lib", "5.1", "6rc1")])


def test_releases_that_fail_otherwise_or_do_not_build_leave_a_range(lib):
    lib.script = bug_if(lambda has: has["lib"] >= "6", broken_if=lambda has: has["lib"] in "15")
    lib.unbuildable = {("lib", "6")}
    answer = lib.bisect(ONE, "lib==1", "lib==9")
    assert blamed(answer) == ("range", [("lib", "4", "7")])
    assert (answer.exit_code, answer.culprits[0].untested) == (3, ("5", "6"))
    assert "Passed over at the ends, as they could not be tested: lib 1." in answer.notes


@pytest.mark.parametrize(
    ("good", "bad", "words"), [(1, 3, "does not show"), (7, 9, "is not good"), (9, 1, "swapped")]
)
def test_ends_that_are_not_good_and_bad_are_refused(lib, good, bad, words):
    answer = lib.bisect(ONE, f"lib=={good}", f"lib=={bad}")
    assert (blamed(answer), answer.exit_code) == (("none", []), 1)
    assert words in answer.sentence


def test_ends_that_cannot_be_tested_are_not_called_alike(lib):
    lib.unbuildable = {("lib", "1"), ("lib", "2")}
    assert lib.bisect(ONE, "lib==1", "lib==2").exit_code == 3


@pytest.mark.parametrize(("end", "words"), [("lib==12", "no release 12"), ("lob==2", "no package")])
def test_an_end_that_does_not_exist_is_bad_usage(lib, end, words):
    with pytest.raises(UsageError, match=words):
        lib.bisect(ONE, f"{end[:3]}==1", end)


def test_a_flaky_bug_gets_more_runs(lib):
    chance = random.Random(3)
    lib.script = bug_if(lambda has: has["lib"] >= "6" and chance.random() < 0.4)
    answer = lib.bisect(ONE, "lib==1", "lib==9")
    assert blamed(answer) == ("exact", [("lib", "5", "6")])
    assert min(step.runs for step in answer.steps if step.verdict == "good") > 1
    assert any("flaky" in note for note in answer.notes)


@pytest.mark.parametrize("stop", range(1, 11))
def test_a_host_fault_stops_the_search_and_it_resumes_without_repeating_a_run(lib, stop):
    whole = lib.bisect(ONE, "lib==1", "lib==9")
    script, runs, lib.runs = lib.script, lib.runs, 0
    fault = Observation(ending="fault", fault="the disk is full")
    lib.script = lambda has: fault if lib.runs == stop else script(has)
    with pytest.raises(HostError, match="the disk is full"):
        lib.bisect(ONE, "lib==1", "lib==9")
    assert lib.bisect(ONE, "lib==1", "lib==9").steps == whole.steps
    assert (lib.runs, lib.images) == (runs + 1, set())


def test_an_edited_script_is_not_resumed(lib):
    script = lib.script
    lib.script = lambda has: Observation(ending="fault") if lib.runs == 7 else script(has)
    with pytest.raises(HostError):
        lib.bisect(ONE, "lib==1", "lib==9")
    (lib.root / "bug.py").write_text("another bug")
    lib.script = bug_if(lambda has: has["lib"] >= "3")
    assert blamed(lib.bisect(ONE, "lib==1", "lib==9")) == ("exact", [("lib", "2", "3")])


def test_where_a_hang_is_expected_a_crash_is_skipped(lib):
    crash, hang = Observation(ending="exit", exit_code=1), Observation(ending="timeout")
    lib.script = lambda has: crash if has["lib"] == "9" else hang if has["lib"] >= "4" else None
    answer = lib.bisect(ONE, "lib==1", "lib==9", "expect: {app: timeout}")
    assert blamed(answer) == ("exact", [("lib", "3", "4")])


@pytest.mark.parametrize(
    ("seconds", "outcome"),
    [(lambda v: 5 if v >= 6 else 1, "exact"), (lambda v: 1.17**v, "gradual")],
)
def test_a_timed_search_tells_a_jump_from_a_slope(lib, seconds, outcome):
    lib.script = lambda has: {"seconds": seconds(int(has["lib"]))}
    rule = "baseline: app, metrics: {seconds: {max_ratio: 2}}"
    assert blamed(lib.bisect(ONE, "lib==1", "lib==9", rule)) == (outcome, [("lib", "5", "6")])


def test_a_sweep_shows_a_fix_and_a_relapse(lib):
    lib.script = bug_if(lambda has: has["lib"] in "3489")
    answer = lib.bisect(ONE, "lib==1", "lib==9", sweep=True)
    assert blamed(answer) == ("exact", [("lib", "2", "3"), ("lib", "5", "4"), ("lib", "7", "8")])
    assert "".join(step.verdict[0] for step in answer.sweep) == "ggbbgggbb"
    assert answer.pin.tested_in == "lib 7"


@pytest.fixture
def drift(lib):
    lib.publish("app", "1", needs=["lib", "bystander"])
    for version in range(1, 10):
        lib.publish("bystander", str(version), f"2024-0{version}-10")
    return lib


def test_dates_narrow_to_the_package_and_know_nothing_of_later_backports(drift):
    drift.publish("lib", "5.1", "2024-08-01")
    answer = drift.bisect("{app: {packages: {app: 1}}}", "2024-01-20", "2024-12-01")
    assert blamed(answer) == ("exact", [("lib", "5", "6")])
    assert "It is good as of 2024-05-10, and bad as of 2024-06-10." in answer.notes
    assert (answer.pin.tested_in, answer.pin.forced) == ("2024-12-01 + lib 5", False)


def test_dates_find_a_fix_and_move_an_end_that_does_not_resolve(drift):
    drift.script = bug_if(lambda has: has["lib"] < "6")
    answer = drift.bisect("{app: {packages: {app: 1}}}", "today", "2023-01-01")
    assert blamed(answer) == ("exact", [("lib", "6", "5")])


def test_environments_blame_a_dependency_that_the_resolver_would_not_mix(lib):
    lib.publish("extra", "1")
    lib.publish("app", "1", needs=["lib<3"])
    lib.publish("app", "2", needs=["lib>=6", "extra"])
    answer = lib.bisect("{app: {packages: {app: [1, 2]}}}", "app-1", "app-2")
    assert blamed(answer) == ("exact", [("lib", "5", "6")])
    assert (answer.pin.tested_in, answer.pin.forced) == ("app-2 + lib 5, forced", True)


TWO = "{old: {packages: {lib: 2, bystander: 2}}, new: {packages: {lib: 8, bystander: 8}}}"


def test_packages_that_cannot_be_separated_are_searched_and_reported_together(drift):
    drift.script = bug_if(lambda has: has["lib"] >= "6", lambda has: has["lib"] != has["bystander"])
    answer = drift.bisect(TWO, "old", "new")
    assert blamed(answer) == ("exact", [("bystander", "5", "6"), ("lib", "5", "6")])


def test_packages_that_are_both_needed_are_each_searched(drift):
    drift.script = bug_if(lambda has: has["lib"] >= "6" and has["bystander"] >= "4")
    answer = drift.bisect(TWO, "old", "new")
    assert blamed(answer) == ("exact", [("bystander", "3", "4"), ("lib", "5", "6")])


def test_a_package_that_the_culprit_merely_needs_is_not_blamed(drift):
    drift.script = bug_if(lambda has: has["lib"] >= "6", lambda has: has["lib"] > has["bystander"])
    answer = drift.bisect(TWO, "old", "new")
    assert blamed(answer) == ("exact", [("lib", "5", "6")])
    assert answer.culprits[0].alongside == ("bystander 8",)


@pytest.mark.parametrize(
    ("shows", "culprit"),
    [
        (lambda has: has["python"] in ("3.11", "3.12"), ("python", "3.10", "3.11")),
        (lambda has: "FAST" in has, ("FAST", None, "1")),
        (lambda has: "bystander" not in has, ("bystander", "2", None)),
        (lambda has: has["apt"], ("apt", None, "g++")),
    ],
)
def test_python_variables_settings_and_absences_are_suspects(drift, shows, culprit):
    drift.script = bug_if(shows)
    environments = """{old: {python: 3.8, packages: {lib: 2, bystander: 2}},
        new: {python: 3.12, packages: {lib: 8}, env: {FAST: 1}, apt: [g++]}}"""
    answer = drift.bisect(environments, "old", "new")
    assert blamed(answer) == ("exact", [culprit])
    assert answer.pin


def test_a_pin_that_does_not_work_is_not_offered(drift):
    drift.script = bug_if(lambda has: has["lib"] >= "6", lambda has: has["lib"] < has["bystander"])
    answer = drift.bisect(TWO, "old", "new")
    assert (blamed(answer), answer.pin) == (("exact", [("lib", "5", "6")]), None)
