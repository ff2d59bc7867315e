import pytest

from tests.intake.reading import failing, read, working


@pytest.mark.parametrize(
    "sentence",
    [
        "Keras 3.2.1 crashes, and 3.1.0 and earlier are fine.",
        "It works in keras 3.1.0 but not in 3.2.1.",
        "keras 3.1.0 works; 3.2.1 doesn't.",
        "Works on keras 3.1.0 fails on 3.2.1",
        "With keras 3.1.0 it works, with 3.2.1 it hangs.",
        "I upgraded Keras from 3.1.0 to 3.2.1 and now the loss is wrong.",
        "After updating keras 3.1.0 -> 3.2.1 my tests broke.",
        "I use keras 3.2.1. Downgrading to 3.1.0 fixes the problem.",
        "I use keras==3.2.1, when I go back to keras==3.1.0 the error disappears.",
        "Rolling back from Keras 3.2.1 to 3.1.0 solved it.",
        "Keras 3.2.1 is ten times slower than 3.1.0.",
        "Keras v3.2.1 raises. This problem does not show up in keras3.1.0.",
        "Version 3.2.1 of Keras leaks. I cannot reproduce it on 3.1.0.",
        "Keras 3.2.1 leaks. My current environment was fine with 3.1.0.",
        "keras 3.2.1 fails. Last working version: 3.1.0",
        "keras 3.2.1 fails. Versions 2.15.0, 3.0.5 and 3.1.0 all pass.",
        "keras 3.2.1 fails. For now keras<=3.1.0 works.",
        "keras 3.2.1 fails. 3.1.0 didn\u2019t have this problem.",
        "The loader stopped working in Keras 3.2.1 (3.1.0 is OK).",
        "Broken on keras 3.2.1, used to work on 3.1.0",
        "Keras 3.2.1 fails. I haven't tried 3.3.0. Keras 3.1.0 runs without any errors.",
        "The keras version I am using is 3.2.1. I solved the problem by going back to 3.1.0.",
        "Good: keras 3.1.0\nBad: keras 3.2.1",
        "Works with:\n- keras 3.1.0\n\nFails with:\n- keras 3.2.1",
        "Working setup:\nkeras==3.1.0\n\nBroken setup:\nkeras==3.2.1",
        "Keras results\n\n| Keras | Outcome |\n|---|---|\n| 3.1.0 | passes |\n| 3.2.1 | fails |",
        "Everything about saving a model to disk was fine for us on Keras\n"
        "3.1.0, but 3.2.1 crashes.",
    ],
)
def test_tells_the_version_that_fails_from_the_one_that_works(sentence):
    text = f"A title\n\n{sentence}"
    assert (failing(text), working(text)) == ({"keras": "3.2.1"}, {"keras": "3.1.0"})


@pytest.mark.parametrize(
    "decoy",
    [
        "The loss goes from 2.5 to 2.9 and that is wrong.",
        "It is fine for 2.5 hours.",
        "Accuracy is good with a dropout of 2.1.",
        "It works on Ubuntu 22.04 and macOS 14.1.",
        "It works with bazel 2.0.0.",
        "I haven't tested 2.4.0, which may be fine.",
        "Could you try torch 2.4.0?",
        "The docs for torch 2.0 say that it works.",
        "It is 2.2x faster and uses 2.1 GB.",
        "See https://example.org/torch/2.1.0/works for a fix.",
        "It works with scale=2.1 only.",
        "My package requires torch>=2.0 and works.",
    ],
)
def test_other_numbers_are_not_versions(decoy):
    findings = read(f"Trouble\n\ntorch 2.3.1 crashes. {decoy}")
    assert {claim.version for claim in findings.stacks.claims} == {"2.3.1"}


def test_an_upgrade_that_cures_is_the_stack_that_works():
    text = "Hang\n\nI am on jax 0.4.20. Upgrading to 0.4.23 fixed it."
    assert (failing(text), working(text)) == ({"jax": "0.4.20"}, {"jax": "0.4.23"})


def test_a_downgrade_that_does_not_help_is_not_a_stack_that_works():
    assert working("Hang\n\nI am on jax 0.4.20. Downgrading to 0.4.18 did not help.") == {}


def test_a_version_with_no_name_belongs_to_what_the_script_imports():
    text = "Odd\n\nWorks in 1.15 but fails in 1.16.\n\n```python\nimport six\nsix.b(1)\n```"
    assert (failing(text), working(text)) == ({"six": "1.16"}, {"six": "1.15"})


def test_an_import_makes_a_name_known():
    text = "Odd\n\nidna 3.4 raises, idna 3.3 is fine\n\n    import idna\n    idna.encode('x')"
    assert (failing(text), working(text)) == ({"idna": "3.4"}, {"idna": "3.3"})


def test_a_title_may_hold_the_only_failing_version():
    text = "Other outputs after upgrading to 1.7\n\nMy notes mention lightgbm 1.6 too."
    assert failing(text) == {"lightgbm": "1.7"}


def test_nightly_builds_of_one_release_are_told_apart():
    text = "Compile\n\ntorch works till 2.4.0.dev20240401 but fails from 2.4.0.dev20240402 on."
    assert failing(text) == {"torch": "2.4.0.dev20240402"}
    assert working(text) == {"torch": "2.4.0.dev20240401"}


def test_the_stack_that_was_left_behind_may_be_other_packages():
    text = "Loss\n\ntorch 1.4 here. Since porting from MXNet 1.5.1 we are unable to converge."
    assert (failing(text), working(text)) == ({"torch": "1.4"}, {"mxnet": "1.5.1"})


def test_the_python_that_works_is_read_too():
    text = "Import\n\nnumba 0.56.4 fails on Python 3.11 but works on 3.10."
    assert failing(text) == {"numba": "0.56.4", "python": "3.11"}
    assert working(text) == {"python": "3.10"}


def test_the_release_in_which_something_changed_is_the_failing_one():
    text = "# Odd\n\nIn version 3.2.1 the padding changed.\n\nFor `keras==3.1.0` the output is 4.\n"
    assert failing(text) == {"keras": "3.2.1"}
