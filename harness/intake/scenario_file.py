"""The text of the scenario's script: the report's code under a header that names its gaps."""

import re
import textwrap

from harness.intake.findings import Findings
from harness.intake.notes import Notes
from harness.matrix.model import GAP
from harness.text import printable

_CHECKS_ITSELF = re.compile(r"\bassert|\braise\b|\bexit\(")
_DOWNLOADS = re.compile(
    r"from_pretrained|load_data(?:set)?\b|get_file|hub\.load|tfds\.load|(?:download|pretrained)=True"
    r"|applications\.(?!.*weights=None)\w+|urlopen|requests\.get"
)
_READS_A_FILE = re.compile(
    r"(?:load\w{0,20}|read\w{0,20}|Session)\(r?[\"']([^\"'\n]{1,80}\.\w{2,8})[\"']"
)


def scenario_source(findings: Findings, notes: Notes) -> str:
    script = findings.script
    if script is None:
        notes.miss("The script: the report holds no code.")
        header = _comment(f"From {findings.origin}.") + _gap("the report holds no code")
        return f'{header}raise SystemExit("This scenario has no code yet.")\n'
    for gap in script.gaps:
        notes.miss(f"A script that runs: {gap}.")
    if script.added_imports:
        notes.guess(f"The script lacked its imports. Added: {'; '.join(script.added_imports)}.")
    if script.left_out:
        lines = ", ".join(map(str, script.left_out))
        notes.guess(f"The code that begins at line {lines} seems no part of the script.")
    if script.is_from_a_reply:
        notes.guess("The first post holds no code, so the script is from a reply.")
    if not findings.symptom and not _CHECKS_ITSELF.search(script.code):
        notes.miss(
            "A symptom: as it stands, any crash is a `fail` and anything else a `pass`. "
            "If the bug is not a crash, add an `assert`, a `symptom` or `metrics`."
        )
    if download := _DOWNLOADS.search(script.code):
        notes.miss(
            f"Perhaps `network: true`: `{download[0]}` may download, and the network is off."
        )
    if (file := _READS_A_FILE.search(script.code)) and script.code.count(file[1]) == 1:
        notes.miss(f"Perhaps `files`: the script reads {file[1]}, which a report does not bring.")
    first, last = script.span
    encoding = "" if f"{script.code}{findings.origin}".isascii() else "# -*- coding: utf-8 -*-\n"
    header = _comment(f"From lines {first} to {last} of {findings.origin}.")
    return encoding + header + "".join(map(_gap, script.gaps)) + "\n" + script.code


def _gap(reason: str) -> str:
    return _comment(f"{GAP}: {reason}. Mend that, then delete this comment.")


def _comment(text: str) -> str:
    # Python would take `coding:` in a file's name for the script's encoding.
    text = re.sub(r"(?<=coding)(?=[:=])", " ", printable(text))
    lines = textwrap.wrap(text, 98, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines)
