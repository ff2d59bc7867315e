"""Telling a report's code from its logs and its text, with or without fences."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from harness.intake.logs import log_lines
from harness.intake.markup import Line
from harness.intake.statements import (
    ACTION,
    PROMPT,
    SHELL,
    is_statement,
    is_substantial,
    runs_of_code,
    typed_at_prompts,
)
from harness.intake.syntax import syntax_problem

_ONE_LINER = re.compile(r"python[\d.]* -c ([\"'])(.*import .*)\1`?$")
_PYTHON = {"python", "python3", "python2", "py", "py3", "pycon", "ipython", "ipython3"}
_OTHER_LANGUAGES = {"c", "c++", "cpp", "js", "javascript", "java", "rust", "r", "diff", "toml"}


@dataclass(frozen=True)
class Block:
    lines: tuple[Line, ...]
    introduction: str
    """The last words before it."""


@dataclass(frozen=True)
class Layout:
    lines: Sequence[Line]
    blocks: Sequence[Block]
    """The code."""
    text: Sequence[Line]
    """What is neither code nor log, blank lines included."""
    outside_code: Sequence[Line]


def lay_out(lines: Sequence[Line]) -> Layout:
    logs = {id(line) for line in log_lines(lines)}
    runs = [
        run
        for (_, fence, is_log), group in groupby(lines, lambda x: (x.post, x.fence, id(x) in logs))
        if not is_log
        for run in (_fenced_code if fence else _bare_code)(list(group))
    ]
    code = {id(line) for run in runs for line in run}
    blocks = list(_introduced(runs, lines)) or list(_one_liners(lines))
    outside_code = [line for line in lines if id(line) not in code]
    text = [line for line in outside_code if id(line) not in logs]
    return Layout(lines, blocks, text, outside_code)


def _one_liners(lines: Sequence[Line]) -> Iterator[Block]:
    for line in lines:
        command = _ONE_LINER.search(line.text)
        if command and not re.search(r"(?i:version)|collect_env", command[2]):
            yield Block((replace(line, raw=command[2], text=command[2]),), "")


def _fenced_code(lines: list[Line]) -> Iterator[list[Line]]:
    language = lines[0].fence.language if lines[0].fence else ""
    if language in _OTHER_LANGUAGES:
        return
    if any(PROMPT.match(line.text) for line in lines):
        yield from typed_at_prompts(lines)
        return
    runs = list(runs_of_code(lines))
    if not runs:
        return
    source = "\n".join(line.raw for line in lines if not SHELL.match(line.text))
    if syntax_problem(source) is None:
        if language in _PYTHON or any(ACTION.match(line.text) for line in lines):
            yield lines
        return
    # What comes before and after the code is a command and its output; a fault within is kept.
    span = [line for line in lines if runs[0][0].number <= line.number <= runs[-1][-1].number]
    is_mostly_code = 2 * sum(map(len, runs)) > sum(bool(line.text) for line in span)
    if language in _PYTHON or (is_mostly_code and is_substantial(span)):
        yield span
    else:
        yield from filter(is_substantial, runs)


def _bare_code(lines: list[Line]) -> Iterator[list[Line]]:
    prompts = list(typed_at_prompts(lines))
    prompted = {id(line) for session in prompts for line in session}
    runs = filter(
        is_substantial, runs_of_code([line for line in lines if id(line) not in prompted])
    )
    yield from sorted([*prompts, *runs], key=lambda run: run[0].number)


def _introduced(runs: list[list[Line]], lines: Sequence[Line]) -> Iterator[Block]:
    starts = {id(run[0]): run for run in runs}
    introduction = ""
    for line in lines:
        if run := starts.get(id(line)):
            yield Block(tuple(run), introduction)
            introduction = ""
        elif line.text and not line.fence and not is_statement(line.text):
            introduction = line.text
