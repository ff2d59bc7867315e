"""Getting a report to show its bug: repairs, guesses, and what to ask when it does not."""

import json
import sys

import pytest
from packaging.requirements import Requirement

from harness.errors import UsageError
from harness.triage.comment import render_comment
from harness.triage.result import Triage
from tests.triage.reports import CALL, TRACEBACK, blamed, raises_from, report


def test_a_clean_run_is_not_reproduced(world):
    world.work = lambda version: None
    result = world.triage(report())
    assert (result.outcome, result.exit_code) == ("not-reproduced", 1)
    assert "pip freeze" in result.missing[0]


def test_a_clean_run_on_a_cpu_says_nothing_of_a_gpus_bug(world):
    world.work = lambda version: None
    result = world.triage(report(versions="calc version: 1.4.0\nGPU: Tesla T4"))
    assert result.outcome == "incomplete"
    assert "a machine with a GPU" in result.missing[0]


def test_with_no_version_a_clean_run_asks_for_one(world):
    world.work = raises_from("1.0.0", "1.1.0")
    result = world.triage(report(versions=""))
    assert result.outcome == "incomplete"
    assert "Which version of calc" in result.missing[0]


def test_what_the_script_turns_out_to_need_is_installed(world):
    world.index.publish("extra", "1.0.0", "2023-01-01")

    def work(version):
        if "extra" not in world.installed:
            raise ImportError("Missing optional dependency 'extra'.")
        raises_from("1.4.0")(version)

    world.work = work
    result = world.triage(report())
    assert blamed(result)[2] == "1.4.0"
    assert "Installed extra, which the script turned out to need." in result.repairs


def test_a_development_build_is_taken_for_its_release(world):
    world.work = raises_from("1.5.0")
    result = world.triage(report(versions="calc version: 1.5.0.dev0"))
    assert blamed(result)[:3] == ("calc", "1.4.1", "1.5.0")


def test_the_next_release_is_tried_where_the_reported_one_is_clean(world):
    world.work = raises_from("1.4.1")
    assert blamed(world.triage(report()))[:3] == ("calc", "1.4.0", "1.4.1")


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("# It is broken\n\ncalc 1.4.0 fails.", "Please send a short script"),
        (report("import calc\ncalc.work(table)"), "How is `table` defined?"),
        (report("import calc\nopen('absent.csv')", ""), "Can the script make its own data?"),
    ],
)
def test_it_says_what_to_ask(world, text, question):
    result = world.triage(text)
    assert (result.outcome, result.exit_code) == ("incomplete", 3)
    assert question in render_comment(result)


def test_a_person_can_overrule_the_reader(world):
    world.work = raises_from("1.2.0", "1.3.0", KeyError("mine"))
    options = {"script": CALL, "good": "calc==1.0.0", "bad": "1.2.1", "symptom": "KeyError"}
    assert blamed(world.triage(report("x = ("), **options)) == ("calc", "1.1.0", "1.2.0", "1.3.0")


@pytest.mark.parametrize("good", ["calc==7.7", "calc>1", "absent==1.0"])
def test_an_end_that_is_no_release_is_refused(world, good):
    with pytest.raises(UsageError, match="--good"):
        world.triage(report(), good=good)


def test_a_clean_later_release_does_not_clear_a_stack_that_could_not_run(world):
    world.work = raises_from("0", "1.4.1", KeyError("something else"))
    assert world.triage(report()).outcome == "incomplete"


@pytest.mark.parametrize("name", ["check", "test_it"])
def test_a_function_that_is_never_called_clears_nothing(world, name):
    result = world.triage(report(f"import calc\ndef {name}():\n    calc.work()"))
    assert (result.outcome, result.missing) == ("incomplete", ("Please add the call that fails.",))


def test_the_reporters_own_module_is_not_taken_from_the_index(world):
    world.index.publish("utils", "1.0.0", "2023-01-01")
    world.work = raises_from("0", error=ModuleNotFoundError("No module named 'utils'"))
    result = world.triage(report())
    assert "Where does `utils` come from?" in result.missing[0]
    assert not any("utils" in job.image.packages for job in world.runtime.jobs)


def test_a_clean_release_does_not_clear_a_development_build(world):
    world.work = lambda version: None
    result = world.triage(report(versions="calc version: 1.5.0.dev0"))
    assert result.outcome == "incomplete"
    assert "calc 1.5.0.dev0 was not tested" in result.sentence


@pytest.mark.parametrize(
    "versions",
    [
        "calc version: 1.4",
        "calc version: 1.4.x",
        "calc version: 7.7.7",
        "calc version: 1.4.0+g12ab.dirty",
        "calc version: 1.5.0-dev20240601",
        "calc version: 1.5.0rc1",
        "calc version: main",
        "calc version: 1.4.0\nPython version: 3.99",
    ],
)
def test_an_odd_version_still_leads_to_the_culprit(world, versions):
    world.work = raises_from("1.3.0")
    assert blamed(world.triage(report(versions=versions)))[:3] == ("calc", "1.2.1", "1.3.0")


def test_a_version_with_no_name_goes_to_the_package_that_has_it(world):
    world.index.publish("aaa", "7.0.0", "2023-01-01")
    world.work = raises_from("1.2.0", "1.3.0")
    code = f"if 0:\n    import aaa\n{CALL}  # fails on 1.2.1, works on 1.0.0"
    result = world.triage(report(code, versions=""))
    assert blamed(result) == ("calc", "1.1.0", "1.2.0", "1.3.0")


def test_a_deleted_release_is_named_and_the_next_stands_in_on_its_own_day(world):
    world.work = lambda version: None
    result = world.triage(f"# Broken\n\n```python\n{CALL}\n```\n{TRACEBACK}\ncalc version: 1.1.5")
    assert result.outcome == "incomplete"
    assert "The index has no calc 1.1.5, so 1.2.0 stands in." in result.repairs
    assert "as_of: 2024-03-15" in result.matrix


def test_an_error_may_need_an_older_release_of_what_builds_on_the_suspect(world):
    for month in range(1, 5):
        world.index.publish("plugin", f"0.{month}.0", f"2024-{month:02}-01", needs=["calc"])

    def work(version):
        if world.installed["plugin"] < "0.3.0":
            raises_from("1.3.0")(version)

    world.work = work
    code = f"{CALL}\nif 0:\n    import plugin"
    result = world.triage(report(code, "It raises an error. It works with calc 1.1.0."))
    assert blamed(result)[:3] == ("calc", "1.2.1", "1.3.0")
    assert "Took plugin 0.2.0: the report names no release." in result.repairs


def test_an_optional_package_that_a_run_misses_may_be_what_the_reporter_had(world):
    world.index.publish("calc-fast", "1.0.0", "2023-01-01")

    def work(version):
        if "calc-fast" in world.installed:
            raises_from("1.4.0")(version)
        sys.stdout.write("Planning is off because calc-fast is not installed.\n")

    world.work = work
    assert blamed(world.triage(report()))[:3] == ("calc", "1.3.0", "1.4.0")


def test_a_pin_that_conflicts_only_when_imported_is_freed(world):
    world.index.publish("numpy", "1.0.0", "2023-01-01")
    world.index.publish("numpy", "2.0.0", "2024-01-01")
    bug = raises_from("1.3.0")

    def work(version):
        if world.installed["numpy"] == "1.0.0":
            raise RuntimeError("calc is incompatible with numpy version 1.0.0")
        bug(version)

    world.work = work
    result = world.triage(report(versions="calc version: 1.4.0\nnumpy version: 1.0.0"))
    assert (result.culprits[0].bad, result.repaired_by) == ("1.3.0", ("free_other_pins",))


def test_a_clean_run_with_freed_pins_does_not_clear_the_report(world):
    world.index.publish("numpy", "1.0.0", "2023-01-01")
    world.index.publish("numpy", "2.0.0", "2024-01-01")

    def work(version):
        if world.installed["numpy"] == "1.0.0":
            raise RuntimeError("calc is incompatible with numpy version 1.0.0")

    world.work = work
    result = world.triage(report(versions="calc version: 1.4.0\nnumpy version: 1.0.0"))
    assert result.outcome == "incomplete"


def test_repairs_combine(world):
    world.index.publish("extra", "1.0.0", "2024-09-01")

    def work(version):
        if "extra" not in world.installed:
            raise RuntimeError("extra is required for this. You must install extra.")
        raises_from("1.4.1")(version)

    world.work = work
    result = world.triage(report())
    assert blamed(result)[:3] == ("calc", "1.4.0", "1.4.1")
    assert result.repaired_by == ("add_missing_package", "package_not_out_yet", "next_release")


def test_no_other_stack_is_installed_for_a_script_that_cannot_run(world):
    world.work = raises_from("0", error=FileNotFoundError("table.csv"))
    assert world.triage(report()).outcome == "incomplete"
    assert len(world.runtime.linked) == 1


@pytest.mark.parametrize("is_found", [True, False])
def test_a_guessed_date_is_moved_and_never_clears_the_report(world, is_found):
    for version, day in (("1.0.0", "2023-01-01"), ("2.0.0", "2024-07-10"), ("3.0.0", "2024-08-10")):
        world.index.publish("dep", version, day)
    for release in world.index.releases("calc"):
        world.index.needs["calc", str(release.version)] = [Requirement("dep")]
    world.work = lambda _: raises_from("2" if is_found else "7", "3")(world.installed["dep"])
    result = world.triage(report().replace("someone · description · 2024-06-10", ""))
    if is_found:
        assert blamed(result) == ("dep", "1.0.0", "2.0.0", "3.0.0")
    else:
        assert (result.outcome, result.missing[0][:8]) == ("incomplete", "When did")


def test_an_import_that_triage_made_up_is_never_the_bug(world):
    result = world.triage(report("import calc\ncalc.work(table)", "It crashes."))
    assert result.outcome == "incomplete"
    assert "How is `table` defined?" in result.missing[0]
    assert {image.packages["calc"] for image in world.runtime.linked.values()} == {"1.4.0"}


def test_a_good_release_may_raise_the_error_that_the_report_wishes_for(world):
    def work(version):
        raise ValueError("the axis is lost") if version >= "1.3.0" else TypeError("no such axis")

    world.work = work
    result = world.triage(report(rest=f"It used to throw a `TypeError`. Now:\n{TRACEBACK}"))
    assert blamed(result)[:3] == ("calc", "1.2.1", "1.3.0")


def test_an_error_that_asks_for_a_framework_gets_torch_and_is_never_the_bug(world):
    for name in ("tensorflow", "torch", "pytorch"):
        world.index.publish(name, "2.0.0", "2023-01-01")

    def work(version):
        if "torch" not in world.installed and version >= "1.2.0":
            raise RuntimeError("To install TensorFlow, see its page. To install PyTorch, see ours.")
        return version >= "1.4.0"

    world.work = work
    result = world.triage(report("import calc\nprint(calc.work())", "It has changed."))
    assert blamed(result)[:3] == ("calc", "1.3.0", "1.4.0")
    assert "Installed torch, which the script turned out to need." in result.repairs


@pytest.mark.parametrize(
    "rest",
    [
        "It crashes.",
        "I get:\n```\nKeyError  Traceback (most recent call last)\nCell In[3], line 1\n```",
    ],
)
def test_a_change_of_output_is_not_blamed_for_an_error_that_never_shows(world, rest):
    world.work = lambda version: version >= "1.3.0"
    result = world.triage(report("import calc\nprint(calc.work())", rest))
    assert not result.culprits


@pytest.mark.parametrize(
    "noise",
    [
        "2023-07-24 10:00:00.1: I executor.cc:1197] aborting\n\t [[node {}]]",
        "<calc.{}.Model object at 0x7f00>",
    ],
)
def test_a_log_message_or_a_moved_class_is_no_change_of_output(world, noise):
    world.work = lambda version: noise.format("new" if version >= "1.3.0" else "old")
    result = world.triage(report("import calc\nprint(calc.work())", "It has changed."))
    assert (result.outcome, result.culprits) == ("incomplete", ())


def test_a_scripts_own_indented_line_counts_though_a_log_message_comes_before_it(world):
    world.work = lambda version: f"2023-07-24 10:00:00.1: I a.cc:1] hi\n\ttotal={version >= '1.3'}"
    result = world.triage(report("import calc\nprint(calc.work())", "It has changed."))
    assert blamed(result)[:3] == ("calc", "1.2.1", "1.3.0")


def test_a_mesh_gets_as_many_cpu_devices_as_it_needs(world):
    def work(version):
        if not world.runtime.variables[world.job.image.id].get("XLA_FLAGS", "").endswith("count=4"):
            raise ValueError("Number of devices 1 must be >= the product of mesh_shape (2, 2)")
        raises_from("1.3.0")(version)

    world.work = work
    result = world.triage(report(rest="It crashes."))
    assert blamed(result)[:3] == ("calc", "1.2.1", "1.3.0")
    assert result.repaired_by == ("more_cpu_devices",)


def test_an_undefined_name_is_asked_for_before_a_stack_that_does_not_install(world):
    world.index.publish("numpy", "1.0.0", "2023-01-01")
    world.index.publish("numpy", "2.0.0", "2024-01-01")
    world.index.publish("calc", "1.4.2", "2024-06-02", needs=["numpy>=2"])
    code = "import calc\nif 0:\n    import numpy\ncalc.work(table)"
    result = world.triage(report(code, versions="calc version: 1.4.2\nnumpy version: 1.0.0"))
    assert "How is `table` defined?" in result.missing[0]


def test_weights_that_do_not_load_are_not_taken_for_an_unquoted_bug(world):
    world.work = raises_from("1.3.0", error=ValueError("Could not load model a/b with any class"))
    result = world.triage(report(rest="It crashes."))
    assert (result.outcome, result.culprits) == ("incomplete", ())
    assert "no weights in a format" in result.missing[0]


def test_pkg_resources_comes_from_setuptools(world):
    world.index.publish("setuptools", "60.0.0", "2023-01-01")

    def work(version):
        if "setuptools" not in world.installed:
            raise ModuleNotFoundError("No module named 'pkg_resources'")
        raises_from("1.4.0")(version)

    world.work = work
    assert blamed(world.triage(report()))[2] == "1.4.0"


def test_a_bug_that_the_newest_python_hides_is_sought_on_an_older_one(world):
    pythons = []

    def work(version):
        pythons.append(world.job.image.python)
        if pythons[-1] != pythons[0]:
            raises_from("1.4.0")(version)

    world.work = work
    result = world.triage(report())
    assert (blamed(result)[2], result.repaired_by) == ("1.4.0", ("older_python",))


@pytest.mark.parametrize("rest", ["Nothing raises.", "An error crept in:\n```\nTrue\n```"])
def test_a_change_of_output_is_still_sought_if_no_exception_is_meant(world, rest):
    world.work = lambda version: version >= "1.3.0"
    assert blamed(world.triage(report("import calc\nprint(calc.work())", rest)))[2] == "1.3.0"


def test_the_next_release_gets_the_dependencies_that_came_out_with_it(world):
    world.index.publish("core", "1.0", "2024-06-19")
    world.index.publish("calc", "1.4.0.1", "2024-06-20", needs=["core"])
    world.work = raises_from("1.4.0.1", "1.4.1")
    assert blamed(world.triage(report()))[:3] == ("calc", "1.4.0", "1.4.0.1")


def test_an_exception_whose_message_begins_on_the_next_line_is_followed(world):
    world.work = raises_from("1.3.0", error=AssertionError("\nNot equal to tolerance"))
    result = world.triage(report(f"{CALL}  # calls assert_allclose", "It gives an error."))
    assert blamed(result)[:3] == ("calc", "1.2.1", "1.3.0")
    assert result.evidence == "Not equal to tolerance"


def test_a_crash_that_triage_caused_by_moving_a_package_is_not_the_bug(world):
    for version, day in (("1.0.0", "2023-01-01"), ("2.0.0", "2024-07-01")):
        world.index.publish("plugin", version, day)

    def work(version):
        if world.installed["plugin"] == "2.0.0" and "1.3.0" <= version <= "1.4.0":
            raise RuntimeError("this plugin is too new")

    world.work = work
    result = world.triage(report(f"{CALL}\nif 0:\n    import plugin", "It gives an error."))
    assert (result.outcome, result.culprits) == ("incomplete", ())


SAVED_AND_LOADED = """Old pickles do not load

Opened 2022-12-09. Python 3.11. Saved with packaging 21.3:

```python
import pickle
from packaging.version import parse

pickle.dump(parse("spring"), open("version.pickle", "wb"))
```

With packaging 22.0 this then fails:

```python
import pickle
import packaging

pickle.load(open("version.pickle", "rb"))
```

```
AttributeError: Can't get attribute 'LegacyVersion' on <module 'packaging.version' from '.../v.py'>
```
"""


@pytest.mark.engine  # for the package index
def test_a_file_that_an_older_release_saved_is_loaded_and_explained(harness_cli, tmp_path):
    local = "--runtime", "local", "--json"
    done = harness_cli("triage", "-", "--explain", *local, cwd=tmp_path, input=SAVED_AND_LOADED)
    result = Triage.model_validate_json(done.stdout)
    assert blamed(result)[:3] == ("packaging", "21.3", "22.0")
    assert "LegacyVersion" in result.explanation.places[0].function

    rerun = harness_cli("build-and-run", *local, cwd=tmp_path / "results/triage")
    cells = {cell["environment"]: cell["status"] for cell in json.loads(rerun.stdout)["cells"]}
    assert cells == {"saver": "pass", "good": "pass", "bad": "fail"}


def test_a_message_that_is_quoted_without_its_class_confirms_the_bug(world):
    message = "a value that the gradient needs has been changed in place"
    world.work = raises_from("1.3.0", error=RuntimeError(message))
    result = world.triage(report(rest=f"I get this error:\n{message}"))
    assert (blamed(result)[:3], result.is_confirmed) == (("calc", "1.2.1", "1.3.0"), True)


def test_a_release_older_than_any_on_the_index_is_said_to_be_gone(world):
    world.index.publish("numpy", "1.0", "2020-01-01")

    def work(version):
        if "numpy" not in world.installed:
            raise ImportError("numpy.core.multiarray failed to import")

    world.work = work
    result = world.triage(report(rest="The order has changed.", versions="calc version: 0.9.1"))
    assert (result.outcome, result.repaired_by) == ("incomplete", ("add_missing_package",))
    assert result.sentence == (
        "calc 0.9.1 is not on the package index. No release of calc before 1.0.0 can be tried."
    )


def test_a_message_on_the_next_line_is_not_found_in_a_healthy_runs_output(world):
    world.work = raises_from("1.3.0", error=AssertionError("\nmismatch"))
    code = f"{CALL}  # calls assert_equal\nprint('no mismatch')"
    assert blamed(world.triage(report(code, "It gives an error.")))[:3] == (
        "calc",
        "1.2.1",
        "1.3.0",
    )
