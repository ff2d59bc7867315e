import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.intake.symptom import generalise
from tests.intake.reading import read

TRACE = (
    'Traceback (most recent call last):\n  File "/home/a/run.py", line 4, in <module>\n    go()\n'
)


@pytest.mark.parametrize(
    ("reported", "elsewhere", "other_bug"),
    [
        (
            TRACE + "OSError: cannot open /home/a/m.h5 for layer dense_3. Try again.",
            "OSError: cannot open /work/m.h5 for layer dense_11",
            "OSError: cannot lock /work/m.h5",
        ),
        (
            TRACE + "LoadError: bad model in graph.cc ... Unsupported IR version: 9",
            "LoadError: bad model in graph.cc Model::Model(Proto&&) Unsupported IR version: 9",
            "LoadError: bad model in graph.cc Model::Model(Proto&&) No graph was found",
        ),
        (
            TRACE + "lib.errors.ShapeError: <Box object at 0x7f12ab> has no rank",
            "other.path.ShapeError: <Box object at 0x0001> has no rank",
            "ShapeError: <Box object at 0x1> is empty",
        ),
        (
            TRACE + "ValueError: cannot convert: <tf.Tensor: shape=(), dtype=int32, numpy=4>",
            "ValueError: cannot convert: <tf.Tensor 'Const:0' shape=() dtype=int32>",
            "ValueError: cannot add: <tf.Tensor: shape=(), dtype=int32, numpy=4>",
        ),
        (
            TRACE + "ImportError: cannot import name 'a' from 'b' (C:\\Users\\me\\b.py)",
            "ImportError: cannot import name 'a' from 'b' (/opt/env/b.py)",
            "ImportError: cannot import name 'c' from 'b' (/opt/env/b.py)",
        ),
        (
            f"{TRACE}KeyError: 'w'\n\nDuring handling of the above exception, another exception "
            f"occurred:\n\n{TRACE}ValueError: no weights",
            "ValueError: no weights",
            "KeyError: 'w'",
        ),
        (
            TRACE + "InternalError: Graph execution error:\n\nDetected at node 'm/Op' defined at\n"
            "Node: 'm/Op'\nkernel launch refused\n\t [[{{node m/Op}}]]",
            "kernel launch refused",
            "InternalError: Graph execution error:",
        ),
        (
            TRACE + "TypingError: Failed in nopython mode pipeline (step: nopython frontend)\n"
            "Cannot unify two arrays",
            "Cannot unify two arrays",
            "TypingError: Failed in nopython mode pipeline (step: nopython frontend)",
        ),
        (
            TRACE + "ValueError: Exception encountered when calling Dense.call().\n\n"
            "\x1b[1mRank must be known\x1b[0m",
            "\x1b[1mRank must be known\x1b[0m",
            "ValueError: Exception encountered when calling Dense.call().",
        ),
        (
            'Traceback (most recent call last): File "a.py", line 1, in f g() '
            "TypeError: bad operand Inputs types: [f32]",
            "TypeError: bad operand",
            "TypeError: no operand",
        ),
        ("I get `KeyError: no such axis` when `fit` ends.", "KeyError: no such axis", "KeyError"),
        (TRACE + "AssertionError", "AssertionError", "TypeError"),
        ("E       ValueError: axis 3 is out", "ValueError: axis 2 is out", "ValueError: axis"),
        (
            'It says "TypeError: too many axes" every time.',
            "TypeError: too many axes",
            "TypeError: too few axes",
        ),
        (
            "I get this warning:\n\n/home/a/x.py:12: UserWarning: Input 3 was cast to float",
            "run.py:1: UserWarning: Input 1 was cast to float",
            "run.py:1: UserWarning: Input 1 was dropped",
        ),
        (
            "2023-01-02 03:04:05.6: F ./core/shape.cc:45] Check failed: size >= 0 (0 vs. -1)",
            "F0000 shape.cc:51] Check failed: size >= 0 (0 vs. -7)",
            "Check failed: rank == 2",
        ),
    ],
)
def test_the_pattern_matches_the_same_fault_elsewhere_and_no_other(reported, elsewhere, other_bug):
    pattern = read(f"A title\n\n{reported}").symptom.pattern
    assert re.search(pattern, elsewhere)
    assert not re.search(pattern, other_bug)


@pytest.mark.parametrize(
    "text",
    [
        "The loss grows.\n\nWARNING:absl:Compiled metrics have yet to be built for this model",
        "A warning shows.\n\n2024-01-02 03:04:05.6: W py_utils.cc:38] TF-TRT Warning: no TensorRT",
        "```python\ntry:\n    f()\nexcept ValueError:\n    raise TypeError('x')\n```",
        "[reporter]\nIt hangs.\n[maintainer]\nValueError: I get something else",
    ],
)
def test_noise_is_no_symptom(text):
    assert read(f"A title\n\n{text}").symptom is None


def test_a_warning_may_begin_on_the_line_after_its_class():
    log = "a.py:1: DeprecationWarning:\nArrow will soon be required"
    findings = read(f"A title\n\nThis goes to stderr:\n\n```\n{log}\n```")
    assert findings.symptom.pattern == "Arrow will soon be required"


def test_an_exception_in_the_title_is_better_than_nothing():
    assert read("OverflowError from cumsum\n\nSee above.").symptom.pattern == r"\bOverflowError\b"


@given(st.text("ab /\\.:<>{}()[]'\"*+?0x19_", max_size=150))
def test_a_pattern_matches_the_message_that_it_came_from(message):
    assert re.search(generalise(message), message)
