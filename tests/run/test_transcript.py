import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.run import transcript
from harness.run.transcript import Transcript


def read(*chunks, symptom=None, **patterns):
    reader = Transcript(symptom, patterns)
    for chunk in chunks:
        reader.feed(chunk)
    reader.close()
    return reader


def test_the_last_value_counts_and_a_bad_one_voids_the_earlier():
    metrics = read(
        b"metric a=1\r\nmetric a=2e3\nmetric b=1\nmetric b=oops\n50%\rmetric c=nan"
    ).metrics
    assert metrics.keys() == {"a", "c"}
    assert metrics["a"] == 2000
    assert math.isnan(metrics["c"])


@given(st.integers(-40, 40), st.integers(1, 30))
def test_nothing_is_missed_where_blocks_or_chunks_meet(offset, cut):
    filler = b"." * (transcript._BLOCK + offset) + b"\n"
    text = "première\nsymptôme\ntook 12.5 ms\nmetric loss=3\n".encode()
    seen = read(
        filler + text[:cut], text[cut:], symptom="^première\nsymptôme$", ms=r"took ([\d.]+)"
    )
    assert (seen.symptom_line, seen.metrics) == ("première", {"ms": 12.5, "loss": 3})


def test_a_long_log_keeps_both_ends_and_says_what_it_dropped():
    text = read(b"first\n", *[b"x" * 999 + b"\n"] * 5000, b"last").text
    assert text.startswith("first")
    assert text.endswith("last")
    assert "2,902,858 characters left out" in text


def test_a_pattern_that_would_never_finish_is_stopped(monkeypatch):
    monkeypatch.setattr(transcript, "_SEARCH_SECONDS", 0.05)
    with pytest.raises(TimeoutError):
        read(b"a" * 100 + b"!", symptom="(a|aa)+$")


@pytest.mark.parametrize(
    ("printed", "value"),
    [
        ("100%|##| 2/2metric x=99", 99),
        ("2ms/stepmetric x=99", 99),
        ("INFO:root:metric x = -1e-3", -0.001),
        ("metric y=1 metric x=2, step=3", 2),
        ("metric x=tensor(inf, grad_fn=<MseLossBackward0>)", math.inf),
        ("metric x=tf.Tensor(2.0, shape=(), dtype=float32)", 2),
        ("metric x=np.float32(2.)", 2),
        ("metric x=[2.]", 2),
        ("train.py:1: INFO: results\n  metric x=7", 7),
        ("asymmetric x=7", 0.5),
        ("a.py:1: UserWarning: old\n  print('metric x=7')", 0.5),
        ("metric x=tensor([1., 2.])", None),
        ("metric x=1,234", None),
        ("metric x=1.5 GB", None),
        ("metric x=", None),
    ],
)
def test_a_printed_metric_is_its_last_value_or_unreadable(printed, value):
    seen = read(f"metric x=0.5\n{printed}\n".encode())
    assert seen.metrics.get("x") == value
    assert ("x" in seen.unreadable) == (value is None)


@pytest.mark.parametrize(
    ("pattern", "printed", "value"),
    [
        (r"loss=([0-9.]+)", "loss=1e+10", 1e10),
        (r"loss=([0-9.]+)", "loss=-3", -3),
        (r"loss=([0-9.]+)", "loss=Inf", math.inf),
        (r"loss=([0-9.]+)", "loss=2.5.", 2.5),
        (r"loss=([0-9.]+)", "loss=tensor(7., device='cuda:0')", 7),
        (r"loss=([0-9.]+)", "loss=info", 0.5),
        (r"loss=([0-9.]+)", "loss=None", None),
        (r"loss=([0-9.]+)", "loss=1,234.5", None),
        (r"loss=(?P<value>\d)", "loss=12.5ms", 12.5),
        (r"(?:loss)[(=](\S+)", "loss=12abc", None),
        (r"loss.*(\d+)", "loss=-12.5e-07", -12.5e-7),
        (r"([0-9.]+) ms", "3e-05 ms", 3e-5),
        (r"([0-9.]+) ms", "1,234 ms", None),
        (r"^\d+,([0-9.]+),", "1,2.5,3", 2.5),
        (r"step-(\d+)", "step-5", 5),
    ],
)
def test_a_pattern_gives_the_whole_last_number_or_none(pattern, printed, value):
    assert read(f"loss=0.5\n{printed}\n".encode(), x=pattern).metrics.get("x") == value


@given(st.floats(allow_nan=False), st.sampled_from([r"=([0-9.]+)", r"(\d+) ms", r"x.*(\d)"]))
def test_no_pattern_truncates_a_number(value, pattern):
    assert read(f"x=1 ms\nx={value} ms\n".encode(), x=pattern).metrics == {"x": value}


@pytest.mark.parametrize("text", ["call f(x) failed", "shape (1, 2", "a[0] * b", "a || b"])
def test_a_pasted_symptom_matches_its_own_text_and_no_other(text):
    assert read(f"Error: {text}\n".encode(), symptom=text).symptom_line == f"Error: {text}"
    assert read(b"fine\n", symptom=text).symptom_line is None


@pytest.mark.parametrize(
    ("symptom", "shows"),
    [("SIGSEGV|SIGBUS", True), ("Segmentation fault", True), ("SIGABRT", False), ("fault", False)],
)
def test_a_symptom_may_name_a_signal(symptom, shows):
    assert bool(read(symptom=symptom).symptom_in("SIGSEGV", [])) == shows


@pytest.mark.parametrize(("command", "line"), [("set -ex; a", None), ("pytest -x", "+ echo boom")])
def test_a_command_that_the_shell_echoes_is_no_symptom(command, line):
    reader = Transcript("boom", {}, ("sh", "-c", command))
    reader.feed(b"+ echo boom\n")
    reader.close()
    assert reader.symptom_line == line
