"""Whole explanations, of made-up packages whose code really runs."""

import json

import pytest

from harness.explain.comment import render_comment
from tests.explain.planted import mistakes

GOOD = "def half(x):\n    return x / 2\n"
BAD = "def half(x):\n    return x // 2\n"
CHECK = "import lib\nunused = 1\nprint('start')\nresult = lib.half(3.0)\nassert result == 1.5\n"


def places(explanation):
    return [(place.proof, place.function) for place in explanation.places]


@pytest.mark.parametrize("seed", range(3))
def test_a_planted_function_is_found_and_the_shrunk_script_tells_the_releases_apart(seed, tmp_path):
    assert mistakes(seed, tmp_path) == []


def test_ends_that_are_alike_explain_nothing(world):
    world.publish(GOOD, GOOD)
    found = world.explain(CHECK)
    assert (found.exit_code, found.script, found.places) == (1, None, ())
    assert "does not show the bug" in render_comment(found)


def test_a_removed_function_and_a_removed_module_come_back(world):
    old = {
        "lib/__init__.py": "from lib.parts import twice\ndef old(x):\n    return twice(x)\n",
        "lib/parts.py": "def twice(x):\n    return 2 * x\n",
    }
    world.publish(old, "def new(x):\n    return 2 * x\n")
    found = world.explain("import lib\nlib.old(1)\n")
    assert sorted(places(found)) == [("undone", "old"), ("undone", "twice")]
    assert not (world.site("2") / "lib/parts.py").exists()


def test_a_function_is_not_named_for_the_helper_that_comes_back_with_it(world):
    old = "def helper():\n    return 1\ndef user():\n    return helper()\n"
    world.publish(old, "def user():\n    return 1\n")
    script = "import lib\nlib.user()\nassert hasattr(lib, 'helper')\n"
    assert places(world.explain(script)) == [("undone", "helper")]


def test_a_change_outside_python_code_is_said_to_be_so(world):
    code = "def size():\n    return int(open(__path__[0] + '/size').read())\nVERSION = %d\n"
    world.publish(
        {"lib/__init__.py": code % 1, "lib/size": "1"},
        {"lib/__init__.py": code % 2, "lib/size": ""},
    )
    found = world.explain("import lib\nlib.size()\n")
    assert places(found) == [("raised", "size")]
    assert "Its source did not change" in found.places[0].evidence
    assert "compiled code, data" in found.notes[0]
    assert found.notes[0].endswith("The last Python call on the way in is size.")


def test_a_script_does_not_slip_to_another_bug_nor_lean_on_an_earlier_runs_file(world):
    code = """
        def save(name):
            open(name, "w").close()
        def load(name, strict=False):
            open(name).close()
            if %s:
                raise ValueError("refused" if strict else "another bug")
    """
    world.publish(code % False, code % True)
    found = world.explain("import lib\nx = 1\nlib.save('f')\nlib.load('f', strict=True)\n")
    assert found.script == 'import lib\n\nlib.save("f")\nlib.load("f", strict=True)\n'


def test_a_bug_in_an_import_and_a_variable_before_it_survive_the_fork(world):
    warns = (
        "import os, warnings\ndef f(): pass\nif os.environ.get('MODE'):\n    warnings.warn('old')\n"
    )
    world.publish("def f(): pass\n", warns)
    script = "import os\nos.environ['MODE'] = 'a'\nimport lib\nimport json\nlib.f()\nprint(1)\n"
    found = world.explain(script, "symptom: 'Warning: old'")
    assert found.script == 'import os\n\nos.environ["MODE"] = "a"\nimport lib\n'
    assert places(found) == [("undone", "<module>")]


def test_compared_outputs_keep_their_values_and_the_ends_are_traced_too(world):
    code = "def scale(x):\n    return x * %s\ndef shift(x):\n    return abs(x) + %s\n"
    world.publish(code % (2, 1), code % (2, 3), code % (-2, 3))
    script = """
        import os
        import lib
        print("hello")
        with open(os.environ["HARNESS_OUTPUT"] + "/y.txt", "w") as file:
            file.write(str(lib.shift(lib.scale(1.5))))
    """
    found = world.explain(script, "baseline: e, compare: {y.txt: {abs: 1e-6}}")
    assert places(found) == [("undone", "shift"), ("diverges", "shift"), ("diverges", "scale")]
    assert found.places[1].values == ("lib 1: result = 4", "lib 2: result = 6")
    assert "lib.scale(1.5)" in found.script
    assert "hello" not in found.script


def test_a_slowdown_keeps_its_ratio_and_shows_in_times_and_counts(world):
    code = """
        import time
        waits = []
        def wait():
            waits.append(time.sleep(0.005))
        def work():
            for _ in range(%d):
                wait()
    """
    world.publish(code % 1, code % 16)
    # The metric is a count, so that no verdict here depends on the machine's load.
    script = (
        "import lib\nx = 1\nprint(x)\nlib.work()\nprint('metric seconds=%d' % len(lib.waits))\n"
    )
    found = world.explain(script, "baseline: e, max_pairs: 3, metrics: {seconds: {max_ratio: 2}}")
    assert found.lines.after == 4
    assert places(found)[0] == ("undone", "work")
    if found.flames:  # A busy machine may hide even this from a profile.
        assert ("slower", "wait") in places(found)
        assert [(each.function, each.good, each.bad) for each in found.calls] == [("wait", 1, 16)]


def test_a_slowdown_between_environments_is_explained_before_it_is_narrowed(world):
    world.publish("def cost():\n    return 1\n", "def cost():\n    return 16\n")
    script = "import lib\nprint('metric seconds=%d' % lib.cost())\n"
    keys = "baseline: e-1, max_pairs: 3, metrics: {seconds: {max_ratio: 2}}"
    subjects = []
    found = world.explain(
        script, keys, ends=("e-1", "e-2"), listener=lambda event: subjects.append(event.subject)
    )
    assert (places(found)[0], found.culprits[0].bad) == (("undone", "cost"), "2")
    assert subjects[: subjects.index("explain")].count("search") == 2  # only the ends


def test_a_stopped_explanation_gives_what_is_proven_and_then_resumes(world):
    world.publish(GOOD, BAD)

    def interrupt(event):
        if event.message.startswith("undoing"):
            raise KeyboardInterrupt

    stopped = world.explain(CHECK, listener=interrupt)
    assert (stopped.exit_code, stopped.lines.after) == (130, 4)
    assert places(stopped) == [("diverges", "half")]
    assert "stopped early" in render_comment(stopped)

    world.runtime.jobs.clear()
    resumed = world.explain(CHECK)
    assert (resumed.exit_code, resumed.script) == (0, stopped.script)
    assert places(resumed)[0] == ("undone", "half")
    assert {job.scenario.command[1] for job in world.runtime.jobs} == {"bug.py"}  # no batch again
    assert (world.root / "bug.py").read_text() == CHECK


@pytest.mark.engine
def test_a_notebook_becomes_a_script_in_a_real_environment(harness_cli, tmp_path):
    cells = [
        "%matplotlib inline\nimport six",
        "text = b'text'\ntext",
        "display(six.ensure_str(text))",
    ]
    notebook = {"cells": [{"cell_type": "code", "source": each} for each in cells], "nbformat": 4}
    (tmp_path / "bug.ipynb").write_text(json.dumps(notebook))
    options = "--script", "bug.ipynb", "--python", "3.6", "--runtime", "local", "--json"
    done = harness_cli(
        "explain", "--good", "six==1.12.0", "--bad", "six==1.11.0", *options, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["script"] == 'import six\n\nprint(six.ensure_str(b"text"))\n'
    assert [(x["proof"], x["function"]) for x in found["places"]] == [("undone", "ensure_str")]
    assert "-def ensure_str" in (tmp_path / "results/explain/comment.md").read_text()
