"""Variables, wanted errors, slips and results in comments, in many wordings."""

import pytest

from tests.intake.reading import failing, read, working

CODE = "```python\nimport calc\ncalc.work()\n```"
SHOWN = "```\nValueError: the axis is lost\n```"


@pytest.mark.parametrize(
    "words",
    [
        "```\n$ CALC_MODE=fast python3.11 bug.py\n```",
        "```\nexport CALC_MODE='fast'\npython bug.py\n```",
        "```\nenv CALC_MODE=fast PATH=/opt/bin CALC_CACHE=~/c .venv/bin/python bug.py\n```",
        "```\nset CALC_MODE=fast\n```",
        '```\n$env:CALC_MODE="fast"\n```',
        "```python\n%env CALC_MODE fast\n```",
        "Run `CALC_MODE=fast pytest` to see it.",
        "It only happens with CALC_MODE=fast.",
        "I have `CALC_MODE` set to `fast`.",
        "    CALC_MODE=slow python a.py  # works\n    CALC_MODE=fast python a.py  # fails",
    ],
)
def test_a_variable_is_read(words):
    assert read(f"Title\n\n{words}\n\n{CODE}").variables.choices[0] == {"CALC_MODE": "fast"}


@pytest.mark.parametrize(
    "words",
    [
        "Setting CALC_MODE=slow fixes it.",
        "As a workaround:\n```\nexport CALC_MODE=slow\n```",
        "```\nCALC_BUILD=1 pip install calc\n```",
        "```python\nBATCH_SIZE=3\nprint(dict(A_B=1, python=2))\n```",
        "```\nexport HARNESS_OUTPUT=x PYTHONPATH=src HF_TOKEN=abc CALC_N=$N\n```",
    ],
)
def test_other_assignments_are_not_set(words):
    assert read(f"Title\n\n{words}\n\n{CODE}").variables.choices[0] == {}


def test_only_magics_that_do_something_are_missed():
    magics = "%matplotlib inline\n!pip install calc\n!nvidia-smi\n%%time\n%run setup.py\n%sql x"
    findings = read(f"Title\n\n```python\n{magics}\nimport calc\ncalc.work()\n```")
    assert findings.variables.left_out == ("%run setup.py", "%sql x")


@pytest.mark.parametrize(
    "words",
    [
        "After upgrading calc the loss went from 1.5 to 1.9.",
        "Since I updated, perplexity rose from 1.5 to 1.9, which is wrong.",
        "It returns 1.5 or 1.9 and that is wrong.",
        "The error was 1.5 and that was fine. It is now 1.9.",
    ],
)
def test_values_are_no_versions(words):
    text = f"Title\n\n{words}\n\n{CODE}\n\n- calc 1.4.0"
    assert (failing(text), working(text)) == ({"calc": "1.4.0"}, {})


@pytest.mark.parametrize("words", ["- gone 1.4.0", "I use gone 1.4.0 here."])
def test_a_packages_name_tells_no_outcome(words):
    assert failing(f"Title\n\n{words}\n\n{CODE.replace('calc', 'gone')}") == {"gone": "1.4.0"}


@pytest.mark.parametrize(
    "words",
    [
        "calc 1.4.0 no longer raises ValueError, as 1.2.0 did. calc 1.2.0 raises.",
        "A ValueError should be raised. calc 1.4.0 silently accepts it, but 1.2.0 rejects it.",
        f"calc 1.4.0 doesn't throw any more. calc 1.2.0 throws:\n{SHOWN}",
        "I expected a `ValueError`. There is no error with calc 1.4.0, while 1.2.0 raises.",
    ],
)
def test_an_error_is_wanted(words):
    text = f"Title\n\n{CODE}\n\n{words}"
    assert (read(text).wanted_error.name, read(text).symptom) == ("ValueError", None)
    assert (failing(text), working(text)) == ({"calc": "1.4.0"}, {"calc": "1.2.0"})


@pytest.mark.parametrize(
    "words",
    [
        "calc 1.2.0 does not raise an error.",
        "After downgrading it no longer raises.",
        "It should not raise.",
        "It should raise a clearer error.",
        "It used to raise a warning, and no error.",
        "It should raise TypeError, and does not raise that.",
    ],
)
def test_an_error_is_not_wanted(words):
    assert read(f"Title\n\n{CODE}\n\n{words}\n\n{SHOWN}").wanted_error is None


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("print(abs(1)))", "print(abs(1))"),
        ("print(max(1,\n    2)\nprint(3)", "print(max(1,\n    2))\nprint(3)"),
        ("n = 1\nif n\n    print(n)", "n = 1\nif n:\n    print(n)"),
        ("print(1)\n print(2)`", "print(1)\nprint(2)"),
    ],
)
def test_a_slip_of_syntax_is_mended(typed, meant):
    script = read(f"Title\n\n```python\n{typed}\n```").script
    assert (script.code, script.problems, bool(script.mended)) == (f"{meant}\n", (), True)


@pytest.mark.parametrize(
    "comment",
    [
        "\n# > Should be: [1, 2]\n# > Prints: [2, 1]",
        "  # expected [1, 2], but got [2, 1]",
        "  # -> [2, 1] (expected [1, 2])",
        "  # gives [2, 1] instead of [1, 2]",
        "\n# Actual output:\n# [2, 1]\n# Expected output:\n# [1, 2]",
    ],
)
def test_results_in_comments(comment):
    shown = read(f"Title\n\n```python\nimport calc\nprint(calc.work()){comment}\n```").output
    assert (shown.actual, shown.expected) == (("[2, 1]",), ("[1, 2]",))


@pytest.mark.parametrize(
    "words",
    [
        "On calc 1.4.0 it fails. On calc 1.3.0 my tests are passing.",
        "It has become slower:\n\n1. 1.3.0 -> 1.4.0: twice the time",
    ],
)
def test_both_ends_are_read(words):
    text = f"Title\n\n{words}\n\n{CODE}"
    assert (failing(text), working(text)) == ({"calc": "1.4.0"}, {"calc": "1.3.0"})


def test_a_missed_exception_may_be_shown_inside_a_frameworks_wrapper():
    words = "calc 1.4.0 does not raise an error. In calc 1.3.0 it correctly raises a ValueError:"
    shown = "ValueError: Exception encountered when calling Sum.call().\nThe mask is too long"
    text = f"Title\n\n{words}\n\n```\n{shown}\n```\n\n{CODE}"
    wanted = read(text).wanted_error
    assert (wanted.name, wanted.pattern) == ("ValueError", "The mask is too long")
    assert (failing(text), working(text)) == ({"calc": "1.4.0"}, {"calc": "1.3.0"})


def test_a_warning_that_is_called_by_its_class_is_the_symptom():
    shown = "```\ncalc/io.py:29: UserWarning: No source for this container\n```"
    findings = read(f"Title\n\nSaving throws a UserWarning now.\n\n{CODE}\n\n{shown}")
    assert (findings.complaint, findings.symptom.pattern) == (
        "warning",
        "UserWarning: No source for this container",
    )


def test_a_long_title_that_a_page_repeats_does_not_make_the_report_a_reply():
    title = "# " + "A very long title " * 5
    text = f"{title}\n\n{title}\n\nsomeone commented on Jun 1, 2024\n\n{CODE}\n\n{SHOWN}"
    assert read(text).symptom.pattern == "ValueError: the axis is lost"


def test_a_forms_heading_does_not_make_the_old_behaviour_the_bad_one():
    words = "### Problem\nuntil calc 1.3, the sum was\n\nBoth calc 1.3 and 1.4 are correct."
    assert failing(f"Sums behave differently in calc 1.4\n\n{words}\n\n{CODE}") == {"calc": "1.4"}
