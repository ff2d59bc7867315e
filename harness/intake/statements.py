"""Recognising Python line by line, since pasted code often does not parse as a whole."""

import re
from collections.abc import Iterator

from harness.intake.markup import Line
from harness.intake.syntax import syntax_problem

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
