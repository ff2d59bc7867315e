"""What a report needs besides its packages: models, files, lost releases and a platform."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from harness import load_matrix, triage_report
from harness.errors import UsageError
from harness.intake.links import follow_links, with_files
from harness.intake.rules import Check, Rules, with_models_in_folders
from harness.intake.source import Report
from harness.lock import hub as hub_module
from harness.model import Attachment
from harness.triage.comment import TRIAGE_LAYOUT, render_comment
from tests.pipeline.test_models import hub  # noqa: F401, a fixture
from tests.support.fake_runtime import Outcome
from tests.triage.reports import CALL, blamed, raises_from, report

REFUSED = 'Traceback (most recent call last):\n  File "repro.py", line 1\nOSError: no such model\n'


def asks_the_hub(world, name, is_needed=lambda job: True, file=None):
    """Make runs fail as they do in a cell whose hub lacks the model, or one of its files."""
    run = world.runtime.behaviour

    def behaviour(job):
        asked = {"was_asked": True}
        if is_needed(job) and name not in [str(each.model) for each in job.models]:
            asked["unlisted_models"] = [name]
        elif file and job.models[0].lacks(file):
            asked["missing_file"] = [name, file]
        else:
            return run(job)
        return Outcome(REFUSED, status=1, report={"records": {"hub": json.dumps(asked)}})

    world.runtime.behaviour, world.work = behaviour, raises_from("1.4.0", "1.4.1")


def written_matrix(result, folder):
    TRIAGE_LAYOUT.write(result, TRIAGE_LAYOUT.open(folder))
    return load_matrix(folder / "matrix.yaml")


@pytest.mark.parametrize("since", ["0", "1.4.1"])
def test_a_model_that_any_run_asks_for_is_locked_and_gets_no_token(world, hub, tmp_path, since):  # noqa: F811
    asks_the_hub(world, "org/public", lambda job: job.image.packages["calc"] >= since)
    result = world.triage(report())
    commit = hub.commits["org/public", "main"][0]
    assert blamed(result) == ("calc", "1.3.0", "1.4.0", "1.4.1")
    assert (result.models, result.repaired_by) == ({"org/public": commit}, ("add_models",))
    assert f"Gave the script the model `org/public@{commit}`." in render_comment(result)
    [model] = written_matrix(result, tmp_path / "out").scenarios["repro"].models
    assert (model.name, model.revision) == ("org/public", commit)
    assert (hub.downloads, set(hub.tokens)) == (["config.json"], {None})


@pytest.mark.parametrize(
    ("name", "sentence"),
    [
        ("org/private", "The Hub has no model org/private"),
        ("org/gated", "The model org/gated is gated."),
        ("org/public", "The script needs 0 MB of the model org/public."),
    ],
)
def test_a_model_that_cannot_be_had_gets_one_message(world, hub, monkeypatch, name, sentence):  # noqa: F811
    monkeypatch.setattr(hub_module, "MAX_STRANGERS_BYTES", 20)
    asks_the_hub(world, name, file="tf_model.h5")
    result = world.triage(report(rest="```\nOSError: no such model\n```"))
    assert (result.outcome, len(result.missing), len(world.runtime.linked)) == ("incomplete", 1, 1)
    assert result.sentence.startswith(sentence)
    assert set(hub.tokens) == {None}


def test_data_reaches_every_run_and_the_written_matrix(world, tmp_path):
    (tmp_path / "x.csv").write_text("1")
    files = (Attachment(tmp_path / "x.csv", "x.csv"),)
    world.work = raises_from("1.4.0")
    result = world.triage(with_files(Report("report.txt", report()), files))
    assert {job.scenario.data for job in world.runtime.jobs} == {files}
    assert written_matrix(result, tmp_path / "out").scenarios["repro"].data == files
    assert "data: [x.csv]" in render_comment(result)
    assert str(tmp_path) not in render_comment(result)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"data": ["absent"]}, "absent: there is no"), ({"platform": "z"}, "arm64")],
)
def test_a_wrong_option_is_refused_before_anything_else(options, words):
    with pytest.raises(UsageError, match=words):
        triage_report("no-report.txt", **options)


def test_code_behind_another_link_stops_it_at_once(world):
    url = "https://colab.research.google.com/drive/1abc"
    result = world.triage(follow_links(Report("report.txt", f"# calc 1.4.0 fails\n\n{url}"), {}))
    assert (result.outcome, world.runtime.jobs) == ("incomplete", [])
    assert all(words in result.missing[0] for words in (url, "--script", "--data"))


def test_a_clean_run_does_not_clear_code_that_was_not_fetched(world):
    world.work = lambda version: None
    text = report() + "\nAll of it: https://colab.research.google.com/drive/1abc"
    assert world.triage(follow_links(Report("report.txt", text), {})).outcome == "incomplete"


def test_a_download_is_named_after_one_run_and_is_never_the_bug(world):
    world.work = raises_from("0", error=ConnectionError("Temporary failure in name resolution"))
    code = f"url = 'https://files.example/x.csv'\n{CALL}"
    result = world.triage(report(code, "It raises a ConnectionError."))
    assert (result.outcome, len(world.runtime.jobs)) == ("incomplete", 1)
    assert all(words in result.missing[0] for words in ("files.example/x.csv", "--data"))


@pytest.fixture
def jax(world):
    """The index has jaxlib from 0.4.0 on, and jax runs only with one that is not far behind."""
    versions = ["0.3.0", "0.3.1", "0.3.2", "0.3.3", "0.4.0", "0.4.1"]
    for month, version in enumerate(versions, 3):
        world.index.publish("jax", version, f"2024-{month:02}-01")
        if version >= "0.4":
            world.index.publish("jaxlib", version, f"2024-{month:02}-01")

    def triage(bad_from, reported, on_conda_forge):
        def work(_):
            jaxlib = world.installed.get("jaxlib") or world.job.image.inventory.conda.get("jaxlib")
            if not 0 <= versions.index(world.installed["jax"]) - versions.index(jaxlib) <= 1:
                raise RuntimeError("jax is incompatible with jaxlib version " + jaxlib)
            raises_from(bad_from)(world.installed["jax"])

        world.work, world.index.on_conda_forge = work, {"jaxlib": on_conda_forge}
        text = report(f"if 0:\n    import jax\n{CALL}", versions=reported)
        return world.triage(text.replace("A title", "jax fails"))

    return triage


@pytest.mark.parametrize(
    ("bad_from", "reported", "held"),
    [
        ("0.3.3", "jax version: 0.3.3\njaxlib version: 0.3.2", "0.3.2"),
        ("0.3.2", "jax version: 0.3.3", "0.3.1"),
        ("0.4.0", "jax version: 0.4.1\njaxlib version: 0.4.1", "0.3.3"),
    ],
)
def test_conda_forges_build_of_a_lost_release_is_the_same_at_both_ends(
    jax, tmp_path, bad_from, reported, held
):
    result = jax(bad_from, reported, ["0.3.0", "0.3.1", "0.3.2", "0.3.3"])
    assert blamed(result)[::2] == ("jax", bad_from)
    assert f"jaxlib {held} is gone from the package index, so conda-forge's" in render_comment(
        result
    )
    environments = written_matrix(result, tmp_path / "out").environments
    assert environments["good"].conda == environments["bad"].conda == (f"jaxlib={held}",)


def test_a_release_that_is_nowhere_is_named(jax):
    result = jax("0.3.3", "jax version: 0.3.3\njaxlib version: 0.3.2", [])
    assert result.outcome == "incomplete"
    assert "jaxlib 0.3.2 is neither on the package index nor on conda-forge." in render_comment(
        result
    )


def test_the_release_of_the_reports_day_is_tried_though_it_is_yanked(world):
    world.index.publish("dep", "1.0.0", "2023-01-01")
    world.index.publish("dep", "1.1.0", "2024-06-09", yanked=True)
    world.index.publish("dep", "1.1.1", "2024-06-12")
    for release in world.index.releases("calc"):
        world.index.needs["calc", str(release.version)] = [Requirement("dep")]
    world.work = lambda _: raises_from("1.1.0", "1.1.1")(world.installed["dep"])
    result = world.triage(report())
    assert blamed(result) == ("dep", "1.0.0", "1.1.0", "1.1.1")
    assert result.repaired_by == ("yanked_release",)


@pytest.mark.parametrize(
    ("platform", "name"), [("amd64", "tensorflow-cpu"), ("arm64", "tensorflow")]
)
def test_every_stack_is_for_the_platform_with_packages_that_it_has(world, tmp_path, platform, name):
    for month, version in enumerate(["2.15.0", "2.16.1"], 1):
        for each in ("tensorflow", "tensorflow-cpu"):
            world.index.publish(each, version, f"2024-{month:02}-01")
    world.runtime.facts = replace(world.runtime.facts, architecture=platform)
    world.work = lambda _: raises_from("2.16")(world.installed[name])
    text = report(f"if 0:\n    import tensorflow\n{CALL}", versions="tensorflow version: 2.16.1")
    result = world.triage(text, platform=f"linux/{platform}")
    assert blamed(result)[:3] == (name, "2.15.0", "2.16.1")
    recipes = [recipe for call, recipe in world.runtime.calls if call == "prepare"]
    assert {recipe.platform for recipe in recipes} == {f"linux/{platform}"}
    assert ("platform: linux/arm64" in result.matrix) == (platform == "arm64")


def test_a_keras_report_is_about_keras_though_that_is_an_override(world):
    world.index.publish("tensorflow-cpu", "2.16.1", "2024-01-01")
    for month, version in enumerate(["3.2.0", "3.3.0", "3.4.0"], 1):
        world.index.publish("keras", version, f"2024-{month:02}-01")
    world.work = lambda version: None
    text = report(f"if 0:\n    import keras\n{CALL}", versions="Keras version: 3.4.0")
    assert "without the bug on keras 3.4.0" in world.triage(text).sentence


@pytest.mark.parametrize("has_bug", [True, False])
def test_a_stock_network_gets_random_weights_which_never_clear_the_report(world, has_bug):
    world.work = raises_from("1.4.0" if has_bug else "9")
    code = f"""def network(weights):
    if weights:
        raise Exception("URL fetch failure on https://files.example/net.h5")
network(weights='imagenet')
{CALL}"""
    result = world.triage(report(code))
    assert result.outcome == ("blamed" if has_bug else "incomplete")
    assert ("network(weights=None)" in result.script) == has_bug


def test_an_old_transformers_gets_its_model_in_a_folder(hub, tmp_path, monkeypatch):  # noqa: F811
    code = "folder = Tokenizer.from_pretrained('org/public')"
    about = {"siblings": [{"rfilename": "config.json"}, {"rfilename": "tf_model.h5"}]}
    monkeypatch.setattr(json, "load", lambda _: about)  # The local hub lists no files there.
    monkeypatch.chdir(tmp_path)
    names = {"Tokenizer": SimpleNamespace(from_pretrained=Path)}
    exec(with_models_in_folders(Check(code, Rules())).code, names)
    assert [path.name for path in names["folder"].iterdir()] == ["config.json"]


def test_a_missing_model_is_named_though_the_library_never_asks_the_hub(world, hub):  # noqa: F811
    world.work = raises_from("0", error=OSError("no such model"))
    code = "import calc\ncalc.work().from_pretrained('org/private')"
    result = world.triage(report(code))
    assert result.outcome == "incomplete"
    assert result.sentence.startswith("The Hub has no model org/private")
