"""The rules that `new` writes, and the readings that they rest on."""

import json
import re
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.intake.output import essence, line_pattern
from harness.intake.rules import Check, Rules, propose_checks, with_random_weights
from harness.intake.source import Report, locate, read_stream
from harness.intake.write import NewRequest, new_from_report
from tests.intake.reading import TODAY, read

PRINTS = "# Totals\n\n```python\nimport pandas as pd\nprint(pd.Series([1]).sum())\n```\n\n"


def new(text, tmp_path):
    request = NewRequest(tmp_path / "matrix.yaml", TODAY, as_of=TODAY, dry_run=True)
    return new_from_report(Report("report.txt", text), request)


def check_of(text):
    findings = read(text)
    return propose_checks(findings.script, findings)[0]


def test_actual_output_is_the_symptom_and_the_working_stack_the_baseline(tmp_path):
    outputs = "### Actual\n```\nsum:\n-1\n```\n### Expected\n```\nsum:\n1\n```\n"
    summary = new(f"{PRINTS}{outputs}\nIt fails on pandas 2.1.0 and works on 2.0.3.", tmp_path)
    assert summary.proposal.rules.symptom == "^ *-1 *$"
    assert b"compare: {stdout:" in summary.addition.matrix_content


@pytest.mark.parametrize("words", ["The total is wrong.", "It is slow."])
def test_a_scenario_that_nothing_judges_does_not_run(words, tmp_path):
    assert "FILL-ME" in new(f"{PRINTS}{words}\n\npandas 2.1.0", tmp_path).proposal.source


def test_timeit_is_a_measurement(capsys):
    check = check_of("Title\n\n```python\nimport math\n%timeit -n 10 math.sqrt(2)\n```")
    exec(check.code, {})
    assert re.fullmatch(rf"metric {check.rules.ratios[0]}=[\d.e-]+\n", capsys.readouterr().out)


def test_a_transcript_prints_what_the_prompt_did(capsys):
    exec(check_of("Title\n\n```python\n>>> x = 'é'; x, 1\n>>> print(x)\n>>> None\n```").code, {})
    assert capsys.readouterr().out == "('é', 1)\né\n"


def test_a_transcript_goes_on_after_a_word_about_its_result():
    first, second = "```python\n>>> x = abs(-1)\n```", "```python\n>>> print(x)\n```"
    assert "print(x)" in read(f"Title\n\n{first}\n\nThe result is odd.\n\n{second}").script.code


def test_a_warning_in_a_version_dump_is_no_symptom():
    dump = "### Versions\n```\n/a/b.py:1: UserWarning: Install a formatter for this table\n```"
    assert read(f"{PRINTS}There is no warning.\n\n{dump}").symptom is None


def test_the_source_that_a_warning_quotes_is_no_script():
    warning = "/a/b.py:3: RuntimeWarning: overflow\n  def f(k): return g(k)\n" * 2
    text = f"Title\n\n```shell\n$ python -c 'import scipy; scipy.f()'\n{warning}```"
    assert read(text).script.code == "import scipy; scipy.f()\n"


def test_a_crash_is_named_by_its_signal():
    assert read("Title\n\nSegmentation fault (core dumped)").symptom.pattern == "SIGSEGV"


@pytest.mark.parametrize(
    ("words", "good", "bad"),
    [
        ("pandas 2.1.0 is wrong, and `pandas<2.0` works.", ["<2.0"], ["2.1.0"]),
        ("pandas >= 2.1.0 prints 0, pandas < 2.1.0 prints 1.", ["<2.1.0"], [">=2.1.0"]),
        ("We use pandas 2.1.0. A plugin requires pandas<2.0.", None, None),
    ],
)
def test_bounds_say_what_works_and_fails(words, good, bad, tmp_path):
    found = new(PRINTS + words, tmp_path).as_json()
    assert (found["good"].get("pandas"), found["bad"].get("pandas")) == (good, bad)


def test_a_nightly_build_needs_no_version(tmp_path):
    text = "Title\n\n```python\nimport keras\nkeras.Input((1,))\n```\n\nIt is `keras-nightly`."
    [keys] = new(text, tmp_path).as_json()["environments"].values()
    assert (keys["packages"]["keras-nightly"], keys["omit"]) == ("*", ["keras"])


def test_a_notebook_is_a_report():
    error = {"output_type": "error", "ename": "KeyError", "evalue": "'axis'", "traceback": []}
    error["traceback"] = ["KeyError: 'axis'"]
    cells = [
        {"cell_type": "markdown", "source": "# It fails"},
        {"cell_type": "code", "source": "!pip install scipy==1.9.3", "outputs": []},
        {"cell_type": "code", "source": "import scipy\nscipy.f()", "outputs": [error]},
    ]
    notebook = {"cells": cells, "metadata": {"language_info": {"version": "3.10.2"}}, "nbformat": 4}
    findings = read(read_stream(BytesIO(json.dumps(notebook).encode()), "bug.ipynb").text)
    assert (findings.version("scipy"), findings.version("python")) == ("1.9.3", "3.10")
    assert findings.script.code.strip() == "import scipy\nscipy.f()"
    assert re.search(findings.symptom.pattern, "KeyError: 'axis'")


@pytest.mark.parametrize("api", ["https://git.example.com/api/v3", "https://api.example.ghe.com"])
def test_a_public_issue_is_not_asked_of_an_enterprise_server(api):
    variables = {"GITHUB_API_URL": api, "GITHUB_TOKEN": "secret"}
    address = locate("https://github.com/a/b/issues/1", variables)
    assert (address.api, address.token) == ("https://api.github.com/repos/a/b/issues/1", None)


def test_lines_that_differ_only_by_machine_are_the_same():
    assert essence("Out[3]: np.float64(0.30000000000000004)  at 0x7f") == essence("0.3 at 0x1a")


@given(st.text("ab 01.x[]()*\\", min_size=1, max_size=300).filter(str.strip))
def test_a_pattern_matches_the_line_that_it_came_from(line):
    assert re.search(line_pattern([line], []), line)


@pytest.mark.parametrize(
    ("wished", "caught"), [("KeyError", True), ("LookupError", False), ("ShapeError", False)]
)
def test_the_right_error_is_caught_only_if_that_cannot_hide_the_wrong_one(wished, caught):
    check = check_of(f"{PRINTS}It should raise {wished}.\n\n```\nIndexError: out of range\n```\n")
    assert check.rules.symptom == "IndexError: out of range"
    assert (f"except {wished}" in check.code) == caught


def test_a_result_that_is_pasted_under_its_call_is_not_run():
    text = (
        "# Odd\n\n```python\nimport jax\njax.numpy.ones(2)\nArray([1.,\n 1.], dtype=float32)\n```\n"
    )
    script = read(text).script
    assert (script.code.strip(), script.problems) == ("import jax\njax.numpy.ones(2)", ())


@pytest.mark.parametrize(
    ("words", "command"),
    [
        ("simply run `transformers env` to get:", ["transformers", "env"]),
        ("```\n$ transformers-cli download 'a b'\n```", ["transformers-cli", "download", "a b"]),
        ("transformers is broken", None),
        ("I run `make all`, and get:", None),
        ("I run `transformers env | head`, and get:", None),
    ],
)
def test_a_packages_own_command_stands_in_for_a_script(words, command):
    error = "```\nNameError: name 'x' is not defined\n```"
    script = read(f"# Broken\n\ntransformers 5.0.0\n\n{words}\n\n{error}\n").script
    assert f"sys.argv = {command}" in script.code if command else script is None


@pytest.mark.parametrize("words", ["It slowed down.", "It took **10 times longer**."])
def test_a_slowdown_in_the_past_tense_is_timed(words):
    assert check_of(f"{PRINTS}{words}").rules.ratios == ("script_seconds",)


@pytest.mark.parametrize(
    ("given", "edited"),
    [
        ("()", "(weights=None)"),
        ("(classes=3)", "(classes=3, weights=None)"),
        ("(input_shape=(8, 8, 3), weights='imagenet')", "(input_shape=(8, 8, 3), weights=None)"),
        ("(\n    input_shape=(8, 8, 3),\n    weights=None,\n)",) * 2,
        ("(True, path)", "(True, path)"),
    ],
)
def test_a_stock_network_that_downloads_by_default_gets_random_weights(given, edited):
    check = Check(f"keras.applications.VGG16{given}\n", Rules())
    assert with_random_weights(check).code == f"keras.applications.VGG16{edited}\n"
