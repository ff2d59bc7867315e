"""Sorting a report's lines into code, logs and text, with or without fences.

Pasted code often does not parse as a whole, so Python is recognised line by line, with patterns.
Lines are told apart by `id`, since a fence can split one line into two that are equal.
"""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby

from harness.intake.markdown import ReportLine
from harness.run.failure import EXCEPTION, LOG_LINE, TRACEBACK_HEADER, starts_frame
from harness.text import parse_python

_MOST_COMPILED_CHARACTERS = 30_000
_PYTHON = {"python", "python3", "python2", "py", "py3", "pycon", "ipython", "ipython3"}
_OTHER_LANGUAGES = {"c", "c++", "cpp", "js", "javascript", "java", "rust", "r", "diff", "toml"}
_ONE_LINER = re.compile(r"python[\d.]* -c ([\"'])(.*)\1`?$")
_INSTALLER_OR_TRAINING = re.compile(
    r"Requirement already satisfied: |Successfully (?:un)?installed |Found existing installation"
    r"|(?:Collecting|Downloading|Using cached|Uninstalling) [\w.-]+(?:[=<>]|-\d)"
    r"|\S+ \d\S* requires |Epoch \d+/\d|\d+/\d+ [\[\u2501]"
)
_WARNING_WITH_SOURCE = re.compile(r"\.py:\d+: \w*Warning: ")
PROMPT = re.compile(r"\s*(?:>>>|In \[[\d ]*\]:)(?: |$|(?=\w))")
CONTINUATION = re.compile(r"\s*\.\.\.+:?(?: |$)")
# A shell prompt, a notebook's `!command` or `%magic`, or a well-known command with no prompt.
SHELL = re.compile(
    r"(?:\([\w.-]+\) ?)?(?:[\w.-]+@[\w.-]+:\S*[#$]|[$%]) [a-zA-Z./]|![a-z ]|%%?[a-z]\w+(?: |$)"
    r"|(?:[A-Z_]+=\S+ )*(?:pip3?|conda|mamba|uv|python[\d.]*|sudo|apt(?:-get)?|export|cd|git|wget"
    r"|curl|docker|pytest|cat) +[\w./\"'<>-]|EOF$"
)
_TARGET = r"\(?[A-Za-z_][\w.]*+(?:\[[^=]{1,80}\])?\)?"
# The start of an import, a definition, a compound or simple statement, an assignment or a call.
_STATEMENT = re.compile(
    r"import [\w.]+(?: as \w+)?(?:, ?[\w.]+(?: as \w+)?)* *(?:[;#].*)?$|from [\w.]+ import [\w(*]"
    r"|(?:async )?def \w+ ?\(|class \w+ ?[(:]|@\w+[.(]\w*|@\w*(?:_|jit|class|method|property)\w*$"
    r"|(?:if|elif|while|with|except|for [\w, ()]{1,80} in)\b"
    r"(?:[^(=\[<>]*+[(=\[<>].*| [\w.]+):(?: *#.*)?$"
    r"|(?:try|else|finally|except):$|assert [\w(]|raise [A-Z]\w+|del \w+$|print [\"']"
    rf"|{_TARGET}(?:, ?{_TARGET}){{0,9}}(?:: [\w.\[\]]+)? *[-+*/|]?=(?!=) *\S"
    r"|[A-Za-z_][\w.]*+(?:\[[^=]{1,80}\][\w.]*)?\("
)
# Lines that can continue code, but are too weak a sign to begin it.
_FOLLOWER = re.compile(
    r"#(?!#)|(?:return|yield|global)\b|(?:pass|break|continue)$|[)\]}]|\"\"\"|'''"
)
# An import, a definition or a call, but not a printed `array(...)` or `tensor(...)`.
_ACTION = re.compile(
    r"import |from |def |(?!(?:\w*[Aa]rray|tensor|(?:tf\.)?Tensor)\()[^(]*[\w\]]\("
)
# A plain word after a call or an assignment, as in "model.fit() is slow".
_SENTENCE = re.compile(
    r"(?:\)|= ?\S{1,60}+) (?:is )?(?:(?!(?:if|else|for|in|is|not|and|or|as)\b)[a-z']+ )"
)
# `numpy=1.2.3` and `cuda = 11` only look like assignments.
_PIN = re.compile(
    r"[\w-]+ ?= ?\d+\.\d+\.\w|(?i:python|cuda|cudnn|tensorflow|keras|(?:py)?torch) ?= ?\d"
)
_STRING_OR_COMMENT = re.compile(r"\"[^\"]*\"|'[^']*'|#.*")
_PROSE = re.compile(r"#{2,} |\*\*[A-Z]|[A-Z][a-z']*,?(?: [\w.',]+){2}|[A-Z][\w /]+:$")


@dataclass(frozen=True)
class CodeBlock:
    lines: tuple[ReportLine, ...]
    introduction: str
    """The last line of text before it."""


@dataclass(frozen=True)
class Layout:
    lines: Sequence[ReportLine]
    blocks: Sequence[CodeBlock]
    text: Sequence[ReportLine]
    """What is neither code nor log, blank lines included."""
    outside_code: Sequence[ReportLine]
    """The text and the logs."""


@dataclass(frozen=True)
class SyntaxProblem:
    line: int
    message: str
    column: int = 0


def lay_out(lines: Sequence[ReportLine]) -> Layout:
    """Classify a bug report's lines as code, logs or prose."""
    logs = {id(line) for line in _log_lines(lines)}
    runs: list[list[ReportLine]] = []
    for (_, fence, is_log), group in groupby(lines, lambda x: (x.post, x.fence, id(x) in logs)):
        if not is_log:
            part = list(group)
            runs += _fenced_code(part) if fence else _bare_code(part)
    code = {id(line) for run in runs for line in run}
    blocks = list(_with_introductions(runs, lines)) or list(_one_liners(lines))
    outside_code = [line for line in lines if id(line) not in code]
    text = [line for line in outside_code if id(line) not in logs]
    return Layout(lines, blocks, text, outside_code)


def syntax_problem(source: str) -> SyntaxProblem | None:
    """Compile the source without running it, and return its syntax error or None."""
    return _syntax_problem(textwrap.dedent(source).rstrip("\n") + "\n")


@lru_cache(maxsize=4)  # a block is checked again as a script
def _syntax_problem(source: str) -> SyntaxProblem | None:
    # The compiler finds a little more than the parser, but its time can grow with the square.
    flags = ast.PyCF_ONLY_AST if len(source) > _MOST_COMPILED_CHARACTERS else 0
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "script", "exec", flags, dont_inherit=True)
    except SyntaxError as error:
        return SyntaxProblem(error.lineno or 1, error.msg, (error.offset or 1) - 1)
    except (ValueError, RecursionError, MemoryError, OverflowError):
        return SyntaxProblem(1, "too deeply nested or too odd to parse")
    return None


def toggles_string(code: str) -> bool:
    """Return whether a line opens or closes a triple-quoted string."""
    return (code.count('"""') + code.count("'''")) % 2 == 1


def _log_lines(lines: Sequence[ReportLine]) -> Iterator[ReportLine]:
    """Yield the report's log and traceback lines, even if pasting removed their indentation."""
    in_traceback, fence, after_frame, after_warning = False, None, False, False
    for line in lines:
        text = line.text.strip("*")
        is_frame = bool(TRACEBACK_HEADER.search(text) or starts_frame(text))
        # A frame's source, IPython's numbered listing, or carets.
        is_detail = after_frame or not text or line.raw[:1].isspace() or text[0] in "0123456789^(<"
        in_traceback = is_frame or (in_traceback and line.fence == fence and is_detail)
        is_error = bool(EXCEPTION.match(text))
        is_log = LOG_LINE.match(text) or _INSTALLER_OR_TRAINING.match(text)
        is_quoted_source = after_warning and line.indentation == 2
        if in_traceback or is_error or is_log or is_quoted_source:
            yield line
        after_warning = bool(_WARNING_WITH_SOURCE.search(text))
        ends_here = is_error or (is_frame and EXCEPTION.search(text))
        # IPython's header names the exception first, and the frames follow.
        if ends_here and not TRACEBACK_HEADER.search(text[-40:]):
            in_traceback = False
        fence, after_frame = line.fence, text.startswith('File "')


def _fenced_code(lines: list[ReportLine]) -> list[list[ReportLine]]:
    """Extract the Python code from a Markdown code block, dropping shell commands and output."""
    language = lines[0].fence.language if lines[0].fence else ""
    if language in _OTHER_LANGUAGES:
        return []
    if typed := _typed_at_prompts(lines):
        return [typed]
    runs = list(_runs_of_code(lines))
    if not runs or any(PROMPT.match(line.text) for line in lines):
        return []
    source = "\n".join(line.raw for line in lines if not SHELL.match(line.text))
    if syntax_problem(source) is None:
        is_code = language in _PYTHON or any(_ACTION.match(line.text) for line in lines)
        return [lines] if is_code else []
    # Drop what comes before and after the code, but keep a broken line within it.
    span = [line for line in lines if runs[0][0].number <= line.number <= runs[-1][-1].number]
    is_mostly_code = sum(map(len, runs)) > len([line for line in span if line.text]) / 2
    if language in _PYTHON or (is_mostly_code and _is_substantial(span)):
        return [span]
    return [run for run in runs if _is_substantial(run)]


def _bare_code(lines: list[ReportLine]) -> list[list[ReportLine]]:
    """Extract the Python code from lines that are outside any Markdown code block."""
    typed = _typed_at_prompts(lines)
    prompted = {id(line) for line in typed}
    others = [line for line in lines if id(line) not in prompted]
    runs = [run for run in _runs_of_code(others) if _is_substantial(run)]
    return sorted([typed, *runs], key=lambda run: run[0].number) if typed else runs


def _with_introductions(
    runs: list[list[ReportLine]], lines: Sequence[ReportLine]
) -> Iterator[CodeBlock]:
    starts = {id(run[0]): run for run in runs}
    introduction = ""
    for line in lines:
        if run := starts.get(id(line)):
            yield CodeBlock(tuple(run), introduction)
            introduction = ""
        elif line.text and not line.fence and not _is_statement(line.text):
            introduction = line.text


def _one_liners(lines: Sequence[ReportLine]) -> Iterator[CodeBlock]:
    """Yield the code of each `python -c` command, skipping those that only print versions."""
    for line in lines:
        command = _ONE_LINER.search(line.text)
        code = command[2] if command else ""
        if "import " in code and not re.search(r"(?i:version)|collect_env", code):
            yield CodeBlock((replace(line, raw=code, text=code),), "")


def _typed_at_prompts(lines: list[ReportLine]) -> list[ReportLine]:
    """Return the input lines of a pasted Python or IPython session, without its output."""
    typed: list[ReportLine] = []
    is_typing = False
    for line in lines:
        # Some pastes lose their `...` prompts.
        is_open = bool(typed) and typed[-1].text.endswith((":", ",", "("))
        continues = CONTINUATION.match(line.text) or (is_open and line.raw[:1].isspace())
        is_typing = bool(PROMPT.match(line.text) or (is_typing and continues))
        if is_typing and " Out[" not in line.text:
            typed.append(line)
    return typed


def _runs_of_code(lines: list[ReportLine]) -> Iterator[list[ReportLine]]:
    """Yield each group of consecutive lines that looks like Python code."""
    run: list[ReportLine] = []
    depth, in_string = 0, False
    for line in lines:
        is_open = in_string or (depth > 0 and not _PROSE.match(line.text))
        if _is_statement(line.text) or (run and (is_open or _may_follow(line, run))):
            run.append(line)
            in_string ^= toggles_string(line.raw)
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
    is_sentence = bool(_SENTENCE.search(bare)) and not bare.endswith(("(", ",", ")", "]", "''"))
    return not is_sentence and not re.match(r"[A-Z]\w*\([^()]*\) ?:", bare)


def _may_follow(line: ReportLine, run: list[ReportLine]) -> bool:
    if not line.text or _FOLLOWER.match(line.text) or run[-1].raw.endswith("\\"):
        return True
    is_indented = line.indentation > run[0].indentation or line.indentation >= 4
    is_expression = bool(run[-1].text) and line.text[0].islower() and not syntax_problem(line.text)
    is_magic = line.text[0] in "!%" and bool(SHELL.match(line.text))
    return is_indented or is_expression or is_magic or _is_assignment(line.text)


def _is_assignment(text: str) -> bool:
    """Return whether a line assigns to anything, however odd, such as `a[a != 0].b`."""
    if "=" not in text or _PIN.match(text) or syntax_problem(text):
        return False
    return any(isinstance(each, ast.Assign | ast.AugAssign) for each in parse_python(text).body)


def _bracket_balance(raw: str) -> int:
    bare = _STRING_OR_COMMENT.sub("", raw)
    return sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))


def _trimmed(run: list[ReportLine]) -> list[ReportLine]:
    while not run[-1].text or run[-1].text.startswith("#"):
        run.pop()
    return run


def _is_substantial(run: list[ReportLine]) -> bool:
    """Return whether some lines look like a script, and not like stray output such as `x = 1`."""
    acts = any(_is_statement(line.text) and _ACTION.match(line.text) for line in run)
    filled = [line for line in run if line.text]
    is_import = run[0].text.startswith(("import ", "from ")) and not syntax_problem(run[0].text)
    return acts and (len(filled) > 1 or is_import)
