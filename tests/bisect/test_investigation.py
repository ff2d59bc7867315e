"""From two dates or two environments to the package that is to blame."""

import itertools
import json
from datetime import date

import pytest

from harness.bisect.timelines import History
from tests.bisect.scripts import blamed, bug_if
from tests.support.fake_runtime import raised


def test_dates_narrow_to_the_package_and_know_nothing_of_later_backports(drift):
    drift.publish("lib", "5.1", "2024-08-01")
    answer = drift.bisect("{app: {packages: {app: 1}}}", "2024-01-20", "2024-12-01")
    assert blamed(answer) == ("exact", [("lib", "5", "6")])
    assert "lib 6 was released on 2024-06-10." in answer.notes
    assert answer.culprits[0].left_out == ("5.1 (a later backport)",)
    assert (answer.pin.tested_in, answer.pin.forced) == ("2024-12-01 + lib 5", False)


def test_a_guess_moves_with_what_its_release_requires(lib):
    for version in "12":
        lib.publish("base", version, f"202{version}-01-01")
        lib.publish("web", version, f"202{version}-01-01", needs=[f"base>={version}"])
    lib.script = bug_if(lambda has: has["lib"] >= "6")
    ends = "{old: {as_of: 2021-06-01, packages: {web: 1, lib: ==1}}, "
    ends += "new: {packages: {web: 2, lib: 9}}}"
    lib.root.joinpath("bug.py").write_text("import web")
    assert blamed(lib.bisect(ends, "old", "new")) == ("exact", [("lib", "5", "6")])
    stacks = [image.packages for image in lib.runtime.linked.values()]
    assert {"web": "2", "base": "2", "lib": "1"} in stacks


def test_a_likely_package_is_tried_before_any_date_between(drift):
    for version in range(1, 10):
        drift.publish("app", f"1.{version}", f"2024-0{version}-15", needs=["lib", "bystander"])
    answer = drift.bisect("{app: {packages: {app: 1}}}", "2024-01-20", "2024-12-01")
    assert blamed(answer) == ("exact", [("lib", "5", "6")])
    assert answer.steps[2].label == "2024-01-20 + lib 9"


def test_after_wrong_guesses_the_dates_are_halved(drift):
    drift.publish("app", "1.1", "2024-04-20", needs=["lib", "bystander"])
    drift.script = bug_if(lambda has: has["app"] == "1.1")
    answer = drift.bisect("{app: {packages: {app: '*'}}}", "2024-01-20", "2024-12-01")
    assert blamed(answer) == ("exact", [("app", "1", "1.1")])
    assert "It is good as of 2024-04-10, and bad as of 2024-04-20." in answer.notes


def test_the_package_in_the_traceback_is_tried_first(world):
    names = "abcdefg"
    for name, version in itertools.product(names, ("1.0", "1.1")):
        world.publish(name, version)
    crash = raised(file="/opt/env/lib/python3.11/site-packages/f/core.py")
    world.script = lambda has: crash if has["f"] == "1.1" else None
    old, new = (json.dumps(dict.fromkeys(names, f"=={version}")) for version in ("1.0", "1.1"))
    answer = world.bisect(f"{{old: {{packages: {old}}}, new: {{packages: {new}}}}}", "old", "new")
    assert [step.label for step in answer.steps if step.purpose == "search"] == ["old + f 1.1"]


def test_dates_find_a_fix_and_move_an_end_that_does_not_resolve(drift):
    drift.script = lambda has: {"loss": 9 if has["lib"] < "6" else 1}
    rule = "metrics: {loss: {max: 2}}"
    answer = drift.bisect("{app: {packages: {app: 1}}}", "today", "2023-01-01", rule)
    assert blamed(answer) == ("exact", [("lib", "6", "5")])


def test_dates_skip_yanked_releases(drift):
    drift.publish("lib", "5.1", "2024-05-20", yanked=True)
    answer = drift.bisect("{app: {packages: {app: 1}}}", "2024-01-20", "2024-12-01")
    assert blamed(answer) == ("exact", [("lib", "5", "6")])
    assert answer.culprits[0].left_out == ("5.1 (yanked)",)


def test_the_days_of_nightlies_count_with_pre_or_where_an_end_has_one(world):
    for day in range(1, 5):
        world.publish("nightly", f"1.dev{day}", f"2024-01-0{day}")
    plain = History(world.index.releases)
    histories = [
        plain.with_ends([("nightly", "1"), ("pytz", "2013d")]),
        plain.with_ends([("nightly", "1.dev1")]),
        History(world.index.releases, prereleases=True),
    ]
    days = [each.days(["nightly"], date(2024, 1, 1), date(2024, 1, 4)) for each in histories]
    assert list(map(len, days)) == [2, 4, 4]


def test_dates_honour_pre(drift):
    drift.publish("lib", "6rc1", "2024-05-20")
    answer = drift.bisect("{app: {packages: {app: 1}}}", "2024-01-20", "today", prereleases=True)
    assert blamed(answer) == ("exact", [("lib", "5", "6rc1")])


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
        (lambda has: has["python"].startswith(("3.11", "3.12")), ("python", "3.10", "3.11")),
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


def test_a_guess_that_does_not_run_takes_along_the_package_that_its_error_names(lib):
    bystanders = [f"other{number}" for number in range(8)]
    for name, version in itertools.product(["base", *bystanders], ("1.0", "1.1")):
        lib.publish(name, version, f"2024-0{1 + 7 * (version == '1.1')}-01")
    lib.publish("app", "1", needs=["lib", "base", *bystanders])

    def script(has):
        if has["lib"] == "9" and has["base"] == "1.0":
            raise ImportError("cannot import name 'Format' from 'base'")
        assert has["lib"] < "6"

    lib.script = script
    ends = "{old: {as_of: 2024-01-20, packages: {app: 1}}, new: {packages: {app: 1}}}"
    assert blamed(lib.bisect(ends, "old", "new")) == ("exact", [("lib", "5", "6")])
    mixes = [each.packages for each in lib.runtime.linked.values()]
    assert sum("1.1" in (each["other0"], each["other7"]) for each in mixes) == 2  # end and pin
