import pytest

from harness.bisect.signature import last_exception, signatures
from harness.run.observation import Observation
from harness.verdict.model import Verdict


def traceback(exception, source="main()"):
    frame = f'  File "/work/a.py", line 3, in <module>\n    {source}\n    ^^^^^^\n'
    return f"Traceback (most recent call last):\n{frame}{exception}\n"


def of(tail, code=1):
    observation = Observation(ending="exit", exit_code=code, tail=tail)
    return signatures(Verdict(status="fail", cause="exit"), observation)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("AssertionError: loss is 28, not 14", "AssertionError: loss is -3.5e-07, not nan"),
        ("OSError: no '/tmp/tmpab_c/m.h5' here", "OSError: no '/opt/env/lib/x.h5' here"),
        ("AttributeError: no attribute 'bool'", "AttributeError: no attribute 'bool'.\nIt was..."),
        ("AttributeError: no 'tril'", "AttributeError: no 'tril'. Did you mean: 'tri'?"),
        ("TypeError: <A at 0x7f3a10>", "TypeError: <A at 0x55beef>"),
        ("ValueError: shape (8, 4, 13)", "ValueError: shape (2, 6)"),
        ("pkg.errors.Invalid: in 1.2.0rc1", "pkg.src.errors_impl.Invalid: in 1.3"),
        ("ValueError: mismatch\n  bottom: a", "ValueError: mismatch\nHINT: other advice"),
    ],
)
def test_numbers_paths_and_later_lines_do_not_count(one, other):
    assert of(traceback(one)) == of("a warning\n" + traceback(other))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (traceback("ValueError: bad"), traceback("TypeError: bad")),
        (traceback("ImportError: No module 'a'"), traceback("ImportError: No module 'b'")),
        (traceback("AssertionError", "assert a"), traceback("AssertionError", "assert b")),
        (traceback("AssertionError: \nNot equal"), traceback("AssertionError: \nNot less")),
        (traceback("KeyError: in user code:\n  a"), traceback("KeyError: in user code:\n  b")),
        ("E       assert 1 == 2\n1 failed in 2s", "E   ImportError: no\n1 failed in 2s"),
        ("wrong answer\n", "usage: train\n"),
    ],
)
def test_other_failures_differ(one, other):
    assert of(one) != of(other)


def test_without_an_exception_the_exit_code_counts():
    assert of("", 1) != of("", 2)
    assert of("took 3 s") == of("took 12 s") == ("exit 1 took # s",)


def test_the_last_exception_of_a_chain_counts_but_not_one_ignored_at_exit():
    chain = traceback("KeyError: 'a'") + "\nDuring handling, another:\n\n" + traceback("B: real")
    at_exit = "Exception ignored in: <function __del__>\n" + traceback("TypeError: noise")
    assert last_exception(chain + at_exit) == "B: real"


def test_a_tail_that_starts_inside_the_traceback_is_read():
    assert last_exception(traceback("ValueError: late").split("\n", 1)[1]) == "ValueError: late"


def test_signals_time_outs_and_rules_have_their_own_signatures():
    killed = Observation(ending="signal", signal="SIGABRT")
    assert signatures(Verdict(status="fail", cause="signal"), killed) == ("SIGABRT",)
    assert signatures(Verdict(status="fail", cause="timeout"), killed) == ("timeout",)
    rules = Verdict(status="fail", cause="metric", broken_rules=("a", "b"))
    assert signatures(rules, killed) == ("the rule on a", "the rule on b")
