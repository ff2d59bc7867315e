"""Sorting a report's lines into prose, code and logs."""

import ast
import builtins
import re
import symtable
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from harness.failure import EXCEPTION, LOG_LINE, TRACEBACK_HEADER, starts_frame
from harness.intake.markdown import Line

# What Python code says about itself. It is parsed and compiled, and never run.


_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_MODULE_NAMES = {*dir(builtins), "__file__", "__builtins__", "__class__", "WindowsError"} - {"_"}


@dataclass(frozen=True)
class SyntaxProblem:
    line: int
    message: str


def syntax_problem(source: str) -> SyntaxProblem | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(textwrap.dedent(source), "script", "exec", dont_inherit=True)
    except SyntaxError as error:
        return SyntaxProblem(error.lineno or 1, error.msg)
    except (ValueError, RecursionError, MemoryError, OverflowError):
        return SyntaxProblem(1, "too deeply nested or too odd to parse")
    return None


def undefined_names(source: str) -> list[str]:
    """Global names that valid code reads and never binds. A `*` import may bind anything."""
    with warnings.catch_warnings(action="ignore"):
        tree, table = ast.parse(source), symtable.symtable(source, "script", "exec")
    if any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree)):
        return []
    symbols = list(_global_symbols(table))
    bound = {
        symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()
    }
    read = [symbol.get_name() for symbol in symbols if symbol.is_referenced()]
    return [name for name in dict.fromkeys(read) if name not in bound and name not in _MODULE_NAMES]


def only_defines(source: str) -> bool:
    """Whether valid code has functions or classes, and nothing that could use one."""
    with warnings.catch_warnings(action="ignore"):
        body = ast.parse(source).body
    names = {x.name for x in body if isinstance(x, _DEFINITIONS)}
    rest = [node for x in body if not isinstance(x, _DEFINITIONS) for node in ast.walk(x)]
    used = {node.id for node in rest if isinstance(node, ast.Name)}
    return bool(names) and not used & {"__name__", *names} and not isinstance(body[-1], ast.Expr)


def _global_symbols(module: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from module.get_symbols()
    scopes = module.get_children()
    for scope in scopes:
        scopes.extend(scope.get_children())
        yield from (x for x in scope.get_symbols() if x.is_global())


# Recognising Python line by line, since pasted code often does not parse as a whole.


PROMPT = re.compile(r"\s*(?:>>>|In \[[\d ]*\]:)(?: |$|(?=\w))")
CONTINUATION = re.compile(r"\s*\.\.\.+:?(?: |$)")
SHELL = re.compile(
    r"(?:\([\w.-]+\) ?)?(?:[\w.-]+@[\w.-]+:\S*[#$]|[$%]) [a-zA-Z./]|![a-z ]|%%?[a-z]\w+(?: |$)"
    r"|(?:[A-Z_]+=\S+ )*(?:pip3?|conda|mamba|uv|python[\d.]*|sudo|apt(?:-get)?|export|cd|git|wget"
    r"|curl|docker|pytest|cat) +[\w./\"'<>-]|EOF$"
)
_TARGET = r"\(?[A-Za-z_][\w.]*+(?:\[[^=]{1,80}\])?\)?"
_STATEMENT = re.compile(
    r"import [\w.]+(?: as \w+)?(?:, ?[\w.]+(?: as \w+)?)* *(?:[;#].*)?$|from [\w.]+ import [\w(*]"
    r"|(?:async )?def \w+ ?\(|class \w+ ?[(:]|@\w+[.(]\w*|@\w*(?:_|jit|class|method|property)\w*$"
    r"|(?:if|elif|while|with|except|for [\w, ()]{1,80} in)\b"
    r"(?:[^(=\[<>]*+[(=\[<>].*| [\w.]+):(?: *#.*)?$"
    r"|(?:try|else|finally|except):$|assert [\w(]|raise [A-Z]\w+|del \w+$|print [\"']"
    rf"|{_TARGET}(?:, ?{_TARGET}){{0,9}}(?:: [\w.\[\]]+)? *[-+*/|]?=(?!=) *\S"
    r"|[A-Za-z_][\w.]*+(?:\[[^=]{1,80}\][\w.]*)?\("
)
_FOLLOWER = re.compile(
    r"#(?!#)|(?:return|yield|global)\b|(?:pass|break|continue)$|[)\]}]|\"\"\"|'''"
)
ACTION = re.compile(r"import |from |def |(?!(?:\w*[Aa]rray|tensor|(?:tf\.)?Tensor)\()[^(]*[\w\]]\(")
_SENTENCE = re.compile(
    r"(?:\)|= ?\S{1,60}+) (?:is )?(?:(?!(?:if|else|for|in|is|not|and|or|as)\b)[a-z']+ )"
)
_PIN = re.compile(
    r"[\w-]+ ?= ?\d+\.\d+\.\w|(?i:python|cuda|cudnn|tensorflow|keras|(?:py)?torch) ?= ?\d"
)
_STRING_OR_COMMENT = re.compile(r"\"[^\"]*\"|'[^']*'|#.*")


def typed_at_prompts(lines: list[Line]) -> Iterator[list[Line]]:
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


def runs_of_code(lines: list[Line]) -> Iterator[list[Line]]:
    """Stretches that begin with a statement and go on as long as they read as code."""
    run: list[Line] = []
    depth, in_string = 0, False
    for line in lines:
        is_open = in_string or (depth > 0 and not _is_prose(line.text))
        if is_statement(line.text) or (run and (is_open or _may_follow(line, run))):
            run.append(line)
            in_string ^= (line.raw.count('"""') + line.raw.count("'''")) % 2 == 1
            depth = 0 if in_string else max(0, depth + _bracket_balance(line.raw))
        elif run:
            yield _trimmed(run)
            run, depth = [], 0
    if run:
        yield _trimmed(run)


def is_statement(text: str) -> bool:
    if not _STATEMENT.match(text) or _PIN.match(text) or SHELL.match(text):
        return False
    bare = _STRING_OR_COMMENT.sub("''", text)
    is_sentence = bool(_SENTENCE.search(bare)) and not bare.endswith(("(", ",", ")", "]", "''"))
    return not is_sentence and not re.match(r"[A-Z]\w*\([^()]*\) ?:", bare)


def _may_follow(line: Line, run: list[Line]) -> bool:
    if not line.text or _FOLLOWER.match(line.text) or run[-1].raw.endswith("\\"):
        return True
    is_indented = line.indentation > run[0].indentation or line.indentation >= 4
    is_expression = bool(run[-1].text) and line.text[0].islower() and not syntax_problem(line.text)
    return is_indented or is_expression or (line.text[0] in "!%" and bool(SHELL.match(line.text)))


def _is_prose(text: str) -> bool:
    return bool(re.match(r"#{2,} |\*\*[A-Z]|[A-Z][a-z']*,?(?: [\w.',]+){2}|[A-Z][\w /]+:$", text))


def _bracket_balance(raw: str) -> int:
    bare = _STRING_OR_COMMENT.sub("", raw)
    return sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))


def _trimmed(run: list[Line]) -> list[Line]:
    while not run[-1].text or run[-1].text.startswith("#"):
        run.pop()
    return run


def is_substantial(run: list[Line]) -> bool:
    """A lone `name = value` or `name(...)` is more often output or prose than a script."""
    statements = [line.text for line in run if is_statement(line.text)]
    acts = any(map(ACTION.match, statements))
    return acts and (sum(bool(line.text) for line in run) > 1 or run[0].text.startswith("import "))


# Which lines of a report are a pasted traceback or log, rather than prose or code.


_INSTALLER_OR_TRAINING = re.compile(
    r"Requirement already satisfied: |Successfully (?:un)?installed |Found existing installation"
    r"|(?:Collecting|Downloading|Using cached|Uninstalling) [\w.-]+(?:[=<>]|-\d)"
    r"|\S+ \d\S* requires |Epoch \d+/\d|\d+/\d+ [\[\u2501]"
)


def log_lines(lines: Sequence[Line]) -> Iterator[Line]:
    """A traceback goes on while its lines look like frames and their source, indented or not."""
    inside, fence, after_frame = False, None, False
    for line in lines:
        text = line.text.strip("*")
        is_frame = bool(TRACEBACK_HEADER.search(text) or starts_frame(text))
        is_detail = after_frame or not text or line.raw[:1].isspace() or text[0] in "0123456789^(<"
        inside = is_frame or (inside and line.fence == fence and is_detail)
        is_exception = bool(EXCEPTION.match(text))
        if inside or is_exception or LOG_LINE.match(text) or _INSTALLER_OR_TRAINING.match(text):
            yield line
        ends_here = is_exception or (is_frame and bool(EXCEPTION.search(text)))
        inside = inside and not (ends_here and not TRACEBACK_HEADER.search(text[-40:]))
        fence, after_frame = line.fence, text.startswith('File "')


# Telling a report's code from its logs and its text, with or without fences.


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
