import json
import re

from hypothesis import given
from hypothesis import strategies as st

from harness.cli.console import inert, say, say_json
from harness.text import printable

PIECES = st.sampled_from([":", "::", "#", "##[", "[", "error", " ", "\n", "\r", "\x1b[0m", "\x85"])


@given(st.lists(PIECES).map("".join))
def test_no_text_can_issue_a_workflow_command_or_drive_a_terminal(text):
    shown = inert(printable(text))
    assert not re.search(r"^\s*::|##\[|[\x1b\r\x85]", shown, re.MULTILINE)


def test_json_stays_whole_and_a_login_is_masked(capsys):
    say_json({"log": "##[error]"})
    printed = capsys.readouterr().out
    assert "##[" not in printed
    assert json.loads(printed) == {"log": "##[error]"}
    say("from https://me:p@ss@example.org/simple")
    assert capsys.readouterr().out == "from https://***@example.org/simple\n"
