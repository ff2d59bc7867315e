"""Whatever the text, reading ends well, and what is proposed is a valid matrix."""

from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from harness.intake.parse import read_report
from harness.intake.propose import ReleaseLookup, propose
from harness.intake.source import Report
from harness.intake.write import Summary, name_for, prepare
from tests.intake.reading import TODAY
from tests.intake.releases import history

FRAGMENTS = [
    *("tensorflow", "Keras", "torch", "python", "CUDA", "cuDNN", "tf-nightly", "six", "a_", "null"),
    *("2.9.1", "3", "2,8,0", "3.0.x", "11.2", "0.0", "1.2.3.4.5", "2.1.0rc", "1.0-dev1", "+cu118"),
    *(
        " works ",
        " fails ",
        " but ",
        " not ",
        "upgraded from ",
        " to ",
        " version: ",
        "==",
        "/",
        "|",
    ),
    *(
        "\n",
        "\n",
        "\n\n",
        " ",
        " ",
        "    ",
        "\t",
        "```",
        "```python\n",
        "`",
        ">>> ",
        "... ",
        "<!--",
    ),
    *("import ", "from ", "def f():", "f(", ")", "x = 1", '"""', "'", "!pip install ", "\\", "# "),
    *("Traceback (most recent call last):", "ValueError: ", "WARNING: ", "warning", "{", "0x1f"),
    *("[reporter]\n", "[maintainer]\n", "2024-02-30 10:00:00 I", "RTX 3090", "KERAS_BACKEND=jax"),
    *(
        "\x00",
        "\x1b[1m",
        "\r",
        "\u0663",
        "\u0130",
        "\u212a",
        "\ud800",
        "\ufffd",
        "\uffff",
        "FILL-ME",
    ),
]


def propose_and_check(text, index):
    findings = read_report(Report("report", text), TODAY)
    proposal = propose(findings, index, TODAY, None)
    name = name_for(findings.title)
    addition = prepare(proposal, Path("absent/matrix.yaml"), name, must_be_so_named=False)
    account = Summary(findings, proposal, addition, is_written=False)
    assert "fail" in addition.expectations.values()
    assert account.as_text().endswith("Nothing was written.")
    assert all(found["line"] >= 1 for found in account.as_json()["found"])


@settings(max_examples=80)
@given(st.lists(st.sampled_from(FRAGMENTS), min_size=10, max_size=80), st.booleans())
def test_any_text_gives_a_valid_matrix(fragments, is_online):
    propose_and_check("".join(fragments), history() if is_online else ReleaseLookup())
