from hypothesis import given
from hypothesis import strategies as st

from harness.report.excerpt import MAX_LINE_LENGTH, MAX_LINES, log_excerpt
from tests.report.samples import TRACEBACK


def test_a_traceback_gives_the_users_frame_the_innermost_and_the_exception():
    assert log_excerpt("loading\n" + TRACEBACK, None).splitlines() == [
        '  File "/work/load.py", line 9, in <module>',
        "    model = keras.models.load_model(path)",
        "  ...",
        '  File "/opt/env/lib/python3.11/site-packages/keras/legacy.py", line 40, in load',
        "    raise TypeError(message)",
        "TypeError: Could not locate function 'mse'.",
    ]


def test_the_last_of_chained_tracebacks_counts():
    second = 'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\nKeyError: 1\n'
    assert log_excerpt(TRACEBACK + second, None) == '  File "a.py", line 1\n    f()\nKeyError: 1'


def test_a_traceback_whose_start_was_cut_off_still_gives_its_exception():
    tail = TRACEBACK.partition("\n")[2] + "advice\n" * 30
    assert "TypeError: Could not locate" in log_excerpt(tail, None)


def test_pytest_gives_its_assertions():
    tail = "    assert f() == 2\nE   assert 1 == 2\n===\nFAILED test_a.py::test_f\n1 failed\n"
    assert log_excerpt(tail, None) == "E   assert 1 == 2\nFAILED test_a.py::test_f"


def test_the_symptom_comes_first_and_only_once():
    tail = "".join(f"step {n}\n" for n in range(50))
    lines = log_excerpt(tail, "retracing!").splitlines()
    assert (lines[0], lines[-1]) == ("retracing!", "step 49")
    assert log_excerpt("a\nretracing!\n", "retracing!\n") == "a\nretracing!"


def test_framework_chatter_gives_way():
    chatter = "2024-03-20 10:00:00.123: I tensorflow/core/util/port.cc:113] oneDNN is on\n"
    assert log_excerpt("Aborted\n" + chatter * 20, None) == "Aborted"


@given(st.lists(st.text() | st.sampled_from(TRACEBACK.splitlines())), st.none() | st.text())
def test_any_log_gives_a_few_printable_lines(lines, symptom):
    excerpt = log_excerpt("\n".join(lines), symptom).split("\n")
    assert len(excerpt) <= MAX_LINES
    assert all(len(line) <= MAX_LINE_LENGTH and "\x1b" not in line for line in excerpt)


def test_a_crash_gives_its_innermost_frames():
    frames = "".join(f'  File "m.py", line {n} in f\n' for n in range(30))
    lines = log_excerpt(f"Fatal Python error: Segmentation fault\n{frames}", None).splitlines()
    assert lines[:2] == ["Fatal Python error: Segmentation fault", '  File "m.py", line 0 in f']
