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
