"""Telling a report's code from its logs and its text, with or without fences."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from harness.intake.markup import Line
from harness.intake.syntax import syntax_problem

PROMPT = re.compile(r"\s*(?:>>>|In \[[\d ]*\]:)(?: |$|(?=\w))")
CONTINUATION = re.compile(r"\s*\.\.\.+:?(?: |$)")
SHELL = re.compile(
    r"(?:\([\w.-]+\) ?)?(?:[\w.-]+@[\w.-]+:\S*[#$]|[$%]) [a-zA-Z./]|![a-z ]|%%?[a-z]\w+(?: |$)"
    r"|(?:[A-Z_]+=\S+ )*(?:pip3?|conda|mamba|uv|python[\d.]*|sudo|apt(?:-get)?|export|cd|git|wget"
    r"|curl|docker|pytest|cat) +[\w./\"'<>-]|EOF$"
)
TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
EXCEPTION = re.compile(
    r"(?<![\w.])(?:\w{1,40}\.){0,8}"
    r"((?:[A-Z_]\w{0,60})?(?:Error|Exception)|StopIteration|Fail|InvalidArgument|Unsupported"
    r"|BackendCompilerFailed)(?::(?: +|$)|$)"
)
_FRAME = re.compile(
    r'File "[^"]{1,400}", line \d|File \S{1,400}:\d+, in |Cell In ?\[|Input In \[|<ipython-input-'
    r"|-+> ?\d+ |\[?[~/]\S{1,400} in [\w<]"
)
_LOG = re.compile(
    r"\[?\d{4}-\d\d-\d\d[ T]\d\d:\d\d|[IWEF]\d{4} \d\d:|\[?(?:WARNING|INFO|ERROR|DEBUG)\b[]: ]"
    r"|Requirement already satisfied: |Successfully (?:un)?installed |Found existing installation"
    r"|(?:Collecting|Downloading|Using cached|Uninstalling) [\w.-]+(?:[=<>]|-\d)"
    r"|\S+ \d\S* requires |Epoch \d+/\d|\d+/\d+ [\[\u2501]|(?:\S{1,400}:\d+: )?\w{0,40}Warning: "
)
_TARGET = r"\(?[A-Za-z_][\w.]*+(?:\[[^=]{1,80}\])?\)?"
_STATEMENT = re.compile(
    r"import [\w.]+(?: as \w+)?(?:, ?[\w.]+(?: as \w+)?)* *(?:[;#].*)?$|from [\w.]+ import [\w(*]"
    r"|(?:async )?def \w+ ?\(|class \w+ ?[(:]|@\w+[.(]\w*|@\w*(?:_|jit|class|method|property)\w*$"
    r"|(?:if|elif|while|with|except|for [\w, ()]{1,80} in)\b(?:.*[(=\[<>].*| [\w.]+):(?: *#.*)?$"
    r"|(?:try|else|finally|except):$|assert [\w(]|raise [A-Z]\w+|del \w+$|print [\"']"
    rf"|{_TARGET}(?:, ?{_TARGET}){{0,9}}(?:: [\w.\[\]]+)? *[-+*/|]?=(?!=) *\S"
    r"|[A-Za-z_][\w.]*+(?:\[[^=]{1,80}\][\w.]*)?\("
)
_FOLLOWER = re.compile(
    r"#(?!#)|(?:return|yield|global)\b|(?:pass|break|continue)$|[)\]}]|\"\"\"|'''"
)
_ACTION = re.compile(
    r"import |from |def |(?!(?:\w*[Aa]rray|tensor|(?:tf\.)?Tensor)\()[^(]*[\w\]]\("
)
_ONE_LINER = re.compile(r"python[\d.]* -c ([\"'])(.*import .*)\1`?$")
_SENTENCE = re.compile(
    r"(?:\)|= ?\S+) (?:is )?(?:(?!(?:if|else|for|in|is|not|and|or|as)\b)[a-z']+ )"
)
_PIN = re.compile(
    r"[\w-]+ ?= ?\d+\.\d+\.\w|(?i:python|cuda|cudnn|tensorflow|keras|(?:py)?torch) ?= ?\d"
)
_STRING_OR_COMMENT = re.compile(r"\"[^\"]*\"|'[^']*'|#.*")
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
    logs = {id(line) for line in _log_lines(lines)}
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


def _log_lines(lines: Sequence[Line]) -> Iterator[Line]:
    inside, fence, after_frame = False, None, False
    for line in lines:
        text = line.text.strip("*")
        is_frame = bool(TRACEBACK.search(text) or _FRAME.match(text))
        is_detail = after_frame or not text or line.raw[:1].isspace() or text[0] in "0123456789^(<"
        inside = is_frame or (inside and line.fence == fence and is_detail)
        is_exception = bool(EXCEPTION.match(text))
        if inside or is_exception or _LOG.match(text):
            yield line
        ends_here = is_exception or (is_frame and bool(EXCEPTION.search(text)))
        inside = inside and not (ends_here and not TRACEBACK.search(text[-40:]))
        fence, after_frame = line.fence, text.startswith('File "')


def _fenced_code(lines: list[Line]) -> Iterator[list[Line]]:
    language = lines[0].fence.language if lines[0].fence else ""
    if language in _OTHER_LANGUAGES:
        return
    if any(PROMPT.match(line.text) for line in lines):
        yield from _session(lines)
        return
    runs = list(_runs(lines))
    if not runs:
        return
    source = "\n".join(line.raw for line in lines if not SHELL.match(line.text))
    if syntax_problem(source) is None:
        if language in _PYTHON or any(_ACTION.match(line.text) for line in lines):
            yield lines
        return
    # What comes before and after the code is a command and its output; a fault within is kept.
    span = [line for line in lines if runs[0][0].number <= line.number <= runs[-1][-1].number]
    is_mostly_code = 2 * sum(map(len, runs)) > sum(bool(line.text) for line in span)
    if language in _PYTHON or (is_mostly_code and _is_substantial(span)):
        yield span
    else:
        yield from filter(_is_substantial, runs)


def _bare_code(lines: list[Line]) -> Iterator[list[Line]]:
    prompts = list(_session(lines))
    prompted = {id(line) for session in prompts for line in session}
    runs = filter(_is_substantial, _runs([line for line in lines if id(line) not in prompted]))
    yield from sorted([*prompts, *runs], key=lambda run: run[0].number)


def _session(lines: list[Line]) -> Iterator[list[Line]]:
    """What was typed at an interpreter's prompts, without what it answered."""
    typed: list[Line] = []
    is_typing = False
    for line in lines:
        is_continued = is_typing and (CONTINUATION.match(line.text) or _is_open(typed[-1:], line))
        is_typing = bool(PROMPT.match(line.text) or is_continued)
        if is_typing and " Out[" not in line.text:
            typed.append(line)
    if typed:
        yield typed


def _is_open(previous: list[Line], line: Line) -> bool:
    """Whether `line` goes on from the one before it, in a paste that lost its `...` prompts."""
    return line.raw[:1].isspace() and any(x.text.endswith((":", ",", "(")) for x in previous)


def _runs(lines: list[Line]) -> Iterator[list[Line]]:
    """Stretches that begin with a statement and go on as long as they read as code."""
    run: list[Line] = []
    depth, in_string = 0, False
    for line in lines:
        is_open = in_string or (depth > 0 and not _is_prose(line.text))
        if _is_statement(line.text) or (run and (is_open or _may_follow(line, run))):
            run.append(line)
            in_string ^= (line.raw.count('"""') + line.raw.count("'''")) % 2 == 1
            depth = 0 if in_string else max(0, depth + _bracket_balance(line.raw))
        elif run:
            yield _trimmed(run)
            run, depth = [], 0
    if run:
        yield _trimmed(run)


def _is_statement(text: str) -> bool:
    if not _STATEMENT.match(text) or _PIN.match(text) or SHELL.match(text):
        return False
    bare = _STRING_OR_COMMENT.sub("''", text)
    return not _SENTENCE.search(bare) and not re.match(r"[A-Z]\w*\([^()]*\) ?:", bare)


def _may_follow(line: Line, run: list[Line]) -> bool:
    if not line.text or _FOLLOWER.match(line.text) or run[-1].raw.endswith("\\"):
        return True
    is_deeper = line.indentation > run[0].indentation
    return is_deeper or (line.text[0] in "!%" and bool(SHELL.match(line.text)))


def _is_prose(text: str) -> bool:
    return bool(re.match(r"#{2,} |\*\*[A-Z]|[A-Z][a-z']*,?(?: [\w.',]+){2}|[A-Z][\w /]+:$", text))


def _bracket_balance(raw: str) -> int:
    bare = _STRING_OR_COMMENT.sub("", raw)
    return sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))


def _trimmed(run: list[Line]) -> list[Line]:
    while not run[-1].text or run[-1].text.startswith("#"):
        run.pop()
    return run


def _is_substantial(run: list[Line]) -> bool:
    """A lone `name = value` or `name(...)` is more often output or prose than a script."""
    statements = [line.text for line in run if _is_statement(line.text)]
    acts = any(map(_ACTION.match, statements))
    return acts and (sum(bool(line.text) for line in run) > 1 or run[0].text.startswith("import "))


def _introduced(runs: list[list[Line]], lines: Sequence[Line]) -> Iterator[Block]:
    starts = {id(run[0]): run for run in runs}
    introduction = ""
    for line in lines:
        if run := starts.get(id(line)):
            yield Block(tuple(run), introduction)
            introduction = ""
        elif line.text and not line.fence and not _is_statement(line.text):
            introduction = line.text
