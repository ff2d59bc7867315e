"""Upgrades through the real pipeline: on a made-up index, and once on the real engine."""

import json
from datetime import date

import pytest

from harness.errors import HarnessError, HostError, UsageError
from harness.upgrade.report import render_markdown, render_requirements
from harness.upgrade.upgrade import upgrade
from tests.support.fake_index import FakeIndex, IndexLocker
from tests.support.fake_runtime import FakeRuntime, Outcome, fake_matrix, fake_pipeline, raised
from tests.support.projects import write

PINNED = "as_of: 2020-06-01, packages: {lib: 1.0.0, other: 1.0.0}"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "check.py").write_text("import lib")
    index = FakeIndex()
    for minor in range(6):
        for name in ("lib", "other"):
            index.publish(name, f"1.{minor}.0", f"202{minor}-01-01")

    def run(behaviour, environment=PINNED, scenario="", only=(), unbuildable=None):
        text = f"environments: {{e: {{{environment}}}}}\n"
        matrix = fake_matrix(tmp_path, text + f"scenarios: {{s: {{script: check.py, {scenario}}}}}")
        runtime = FakeRuntime(lambda job: behaviour(job.image.packages), unbuildable=unbuildable)
        with fake_pipeline(
            matrix, runtime, locker=IndexLocker(index, date(2026, 1, 1))
        ) as pipeline:
            return upgrade(pipeline, matrix, matrix.environments["e"], only)

    return run


def broken_from(version):
    return lambda packages: raised("TypeError: a|b") if packages["lib"] >= version else None


def test_the_date_and_pins_are_lifted_and_nothing_is_written(run, tmp_path):
    found = run(lambda packages: None)
    assert (found.packages, found.held_back) == ({"lib": "1.5.0", "other": "1.5.0"}, ())
    assert found.runs == 1
    assert not (tmp_path / "images").exists()


def test_what_breaks_is_held_back_with_its_first_bad_release_and_failure(run):
    found = run(broken_from("1.3.0"))
    (held,) = found.held_back
    assert (held.name, held.good, held.bad, held.scenario) == ("lib", "1.2.0", "1.3.0", "s")
    assert "TypeError: a|b" in held.reason
    assert render_requirements(found).endswith("\nlib==1.2.0\nother==1.5.0\n")
    assert "| `lib` | `1.2.0` | `1.3.0 breaks s` | `TypeError: a\\|b" in render_markdown(found)


def test_a_range_is_kept(run):
    found = run(lambda packages: None, "as_of: 2020-06-01, packages: {lib: '<1.3', other: '*'}")
    assert (found.packages, found.held_back) == ({"lib": "1.2.0", "other": "1.5.0"}, ())


def test_only_the_named_package_moves(run):
    assert run(lambda packages: None, only=["LIB"]).packages == {"lib": "1.5.0", "other": "1.0.0"}
    with pytest.raises(UsageError, match="lob names no package"):
        run(lambda packages: None, only=["lob"])


def test_an_environment_that_is_the_baseline_is_measured_against_todays_stack(run):
    def behaviour(packages):
        return Outcome(metrics={"loss": 1 if packages["other"] < "1.4.0" else 2})

    found = run(behaviour, scenario="baseline: e, metrics: {loss: {tolerance: {abs: 0.1}}}")
    assert [(held.name, held.bad) for held in found.held_back] == [("other", "1.4.0")]


def test_a_release_that_does_not_build_is_not_said_to_fail(run):
    found = run(lambda packages: None, unbuildable=lambda packages: packages["lib"] == "1.5.0")
    (held,) = found.held_back
    assert (held.good, held.bad, held.tested) == ("1.4.0", "1.5.0", False)
    assert held.reason.startswith("could not be tested")


def test_no_release_is_blamed_if_todays_stack_fails_too(run):
    with pytest.raises(HarnessError, match="does not pass as it is today") as caught:
        run(broken_from("1.0.0"))
    assert caught.value.exit_code == 1


def test_no_release_is_blamed_for_a_failure_that_does_not_repeat(run):
    seen = []

    def behaviour(packages):
        seen.append(dict(packages))
        is_first_run = seen.count(packages) == 1
        return raised() if packages["lib"] == "1.5.0" and is_first_run else None

    with pytest.raises(HarnessError, match="and then passed"):
        run(behaviour)


def test_a_run_that_the_host_spoilt_holds_nothing_back(run):
    with pytest.raises(HostError):
        run(lambda packages: Outcome(status=None) if packages["lib"] == "1.5.0" else None)


@pytest.mark.engine
def test_the_command_upgrades_a_requirements_file(harness_cli, tmp_path):
    files = {
        "requirements.txt": "six==1.14.0\nidna>=3.4,<3.7\n",
        # This became available in six 1.16.0.
        "check.py": "import six\nassert not hasattr(six._importer, 'find_spec')\n",
        "matrix.yaml": "environments:\n"
        "  e: {python: '3.11', as_of: 2023-01-01, requirements: requirements.txt}\n"
        "scenarios: {s: {script: check.py}}\n",
    }
    done = harness_cli("upgrade", "e", "--json", cwd=write(tmp_path, files))
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["packages"] == {"idna": "3.6", "six": "1.15.0"}
    assert [(held["name"], held["bad"]) for held in found["held_back"]] == [("six", "1.16.0")]
    assert (tmp_path / "requirements.txt").read_text() == files["requirements.txt"]
    assert "\nsix==1.15.0\n" in (tmp_path / "results/upgrade/requirements.txt").read_text()
