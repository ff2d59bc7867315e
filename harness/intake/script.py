"""Joining a report's code blocks into one script, and finding what keeps it from running.

The code is a stranger's: it is parsed and compiled, and never run.
"""

import ast
import re
import shlex
import sys
import textwrap
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from pyflakes.checker import Checker, ClassScope, Scope
from pyflakes.messages import UndefinedName

from harness.intake.blocks import (
    CONTINUATION,
    PROMPT,
    SHELL,
    CodeBlock,
    SyntaxProblem,
    syntax_problem,
    toggles_string,
)
from harness.intake.markdown import PLAIN_PUNCTUATION, ReportLine
from harness.intake.packages import distribution_of, is_package_name
from harness.text import UNDECODABLE, parse_python

NEVER_CALLED = "the code defines functions or classes, and never calls them"
MAX_ANALYSED_CHARACTERS = 100_000
"""Longer code is mostly data. Its syntax is checked, but its syntax tree is not walked."""
_MAX_BLOCKS = 20
_MAX_JOINED_LINES = 2000
_MAX_NAMES_SHOWN = 12
_MAX_ALTERNATIVES = 3
_MAX_SLIPS = 3
_MAX_OPEN_LINES = 8
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_RESULT_TYPE = re.compile(r"(?:array|tensor|tracer|Size|Shape)$", re.IGNORECASE)
_TIMING_MAGIC = re.compile(r"^(\s*+)%time(?:it)? +(?:-[nr] ?\d+ +|-[oq] +)*(?!-)")
# Words that introduce a block as a workaround or as output, and words that introduce it as the bug.
_WORKAROUND = re.compile(
    r"work-? ?around|\b(?:fix(?:es|ed)?|solution|solved|instead|work(?:s|ed)|expected|output|result"
    r"|source code of|implementation)\b[^.]*\.?$",
    re.IGNORECASE,
)
_REPRODUCTION = re.compile(
    r"reproduc|\brepro\b|minimal|\bmwe\b|\bfail|\bcrash|\bnot\b|n't|\bbut\b|\berror", re.IGNORECASE
)
ASKS_FOR_VERSIONS = re.compile(r"__version__|\.version\b|VERSION|show_versions|collect_env")
_IMPORT = re.compile(
    r"(?:^|;)[ \t]*+(?:from +([A-Za-z_][\w.]*) +import\b|import +([A-Za-z_][\w., ]*))", re.MULTILINE
)
_KNOWN_MODULES = (
    *("h5py", "jax", "keras", "numba", "numpy", "pandas", "polars", "pyarrow", "scipy", "sklearn"),
    *("sympy", "tensorflow", "torch", "xarray"),
)
# The imports that snippets take for granted, by the name that they bind.
_CUSTOMARY_IMPORTS = {
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "tf": "import tensorflow as tf",
    "jnp": "import jax.numpy as jnp",
    "xr": "import xarray as xr",
    "nx": "import networkx as nx",
    "pa": "import pyarrow as pa",
    "sns": "import seaborn as sns",
    "xgb": "import xgboost as xgb",
    "lgb": "import lightgbm as lgb",
    "njit": "from numba import njit",
    "StringIO": "from io import StringIO",
    "BytesIO": "from io import BytesIO",
    "plt": "import matplotlib.pyplot as plt",
    "tfmot": "import tensorflow_model_optimization as tfmot",
    **{name: f"import {name}" for name in _KNOWN_MODULES},
    **{
        name: f"import {name}" for name in ("gc", "json", "math", "os", "pickle", "sys", "tempfile")
    },
}
# Names that several packages use, by a pattern that tells from the code which one is meant.
_AMBIGUOUS_IMPORTS = {
    "torch": {"nn": "from torch import nn", "F": "import torch.nn.functional as F"},
    r"\bpl\.(?:DataFrame|LazyFrame|Series|col|lit|read_|scan_)": {"pl": "import polars as pl"},
    r"\bpl\.(?:Lightning|Trainer)": {"pl": "import pytorch_lightning as pl"},
    "nopython": {"jit": "from numba import jit"},
}
# A program and its arguments, with no pipe or other syntax that needs a shell.
_COMMAND = r"(?P<command>(?P<package>[a-z][\w-]{0,40}?)(?:-cli)? [a-z-][\w .,:/=@'\"-]{0,300})"
_FENCED_COMMAND = re.compile(rf"^(?:[$!] ?)?{_COMMAND}$")
_QUOTED_COMMAND = re.compile(rf"\b(?:[Rr]un(?:ning)?|[Ee]xecut(?:e|ing)|command) `{_COMMAND}`")
_RUN_COMMAND = """\
import os, runpy, sys, sysconfig

sys.argv = {words!r}
runpy.run_path(os.path.join(sysconfig.get_path("scripts"), sys.argv[0]), run_name="__main__")
"""
_BEFORE_IMPORTS = re.compile(r"from __future__ import \w|os\.environ\[.*[\"']$")
# With the modules that only older Pythons have.
_STANDARD_MODULES = sys.stdlib_module_names | {
    *("cPickle", "cStringIO", "ConfigParser", "Queue", "StringIO", "distutils", "imp", "urllib2")
}
# Names that are more likely a file of the reporter's than a package.
_OWN_MODULE = re.compile(
    r"(?:my|your)\w*|_\w*|\w+_(?:utils?|model|config)|utils?|helpers?|models?|configs?|settings"
    r"|common|data|dataset|src|lib|main|app|train|tests?|networks?|layers|loss(?:es)?|google|foo",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ReportScript:
    code: str
    lines: tuple[int, ...]
    """For each line of `code`, its number in the report; 0 for one that was added."""
    added_imports: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    """Why it cannot show the bug as it stands."""
    is_from_a_reply: bool = False
    left_out: tuple[int, ...] = ()
    """Where the post's other blocks of code begin."""
    is_transcript: bool = False
    """Whether it was typed at a prompt, which prints the value of each expression."""
    timed_lines: frozenset[int] = frozenset()
    """The report's lines that begin with `%timeit` or `%time`."""
    alternatives: tuple["ReportScript", ...] = ()
    """Other choices of blocks that may be the script, the likeliest first."""
    mended: tuple[str, ...] = ()
    """One sentence for each change that made the report's text run, such as a mended slip."""
    modules: Mapping[str, str] = field(default_factory=dict)
    """The code of the reporter's own modules that lie beside it, by name."""

    @property
    def span(self) -> tuple[int, int]:
        numbers = [number for number in self.lines if number]
        return min(numbers), max(numbers)

    @property
    def packages(self) -> list[str]:
        """The PyPI names of the third-party packages that the script imports."""
        modules = _third_party_modules("\n".join([self.code, *self.modules.values()]))
        modules = [each for each in modules if each.partition(".")[0] not in self.modules]
        names = [distribution_of(module) for module in modules if not is_reporters_own(module)]
        return [name for name in dict.fromkeys(names) if is_package_name(name)]


ScriptMaker = Callable[[Sequence[CodeBlock]], ReportScript]


def read_script(blocks: Sequence[CodeBlock]) -> ReportScript | None:
    """Assemble a reproduction script from the code blocks of a bug report's most trusted post."""
    usable = [block for block in blocks if _does_something(block)]
    if not usable:
        return None
    post = min(usable, key=lambda block: block.lines[0].post_kind).lines[0].post
    in_post, unread = _within_limits([block for block in usable if block.lines[0].post == post])
    script_of = _remembering(_script)
    chosen = [block for block in in_post if not _is_workaround(block)] or in_post
    programs = _programs(chosen, script_of)
    # Prefer a program with no problems, and then one that is introduced as the bug.
    programs.sort(key=lambda program: not _REPRODUCTION.search(program[0].introduction))
    script = min(map(script_of, programs), key=lambda script: bool(script.problems))
    used = set(script.lines)
    unused = [x for x in in_post if used.isdisjoint(line.number for line in x.lines)]
    left_out = tuple(block.lines[0].number for block in unused)
    others = {each.code: each for each in map(script_of, [in_post, *programs])}
    alternatives = [each for each in others.values() if each.code != script.code]
    alternatives.sort(key=lambda each: bool(each.problems))
    return replace(
        script,
        left_out=left_out,
        problems=script.problems + _lost_text(script) + unread,
        alternatives=tuple(alternatives[:_MAX_ALTERNATIVES]),
    )


def _within_limits(blocks: list[CodeBlock]) -> tuple[list[CodeBlock], tuple[str, ...]]:
    """Return the code blocks that fit the size limits, and a message if any were dropped."""
    lines = 0
    for index, block in enumerate(blocks):
        if index == _MAX_BLOCKS or lines > _MAX_JOINED_LINES:
            start = block.lines[0].number
            return blocks[:index], (f"the code from line {start} of the report on was not read",)
        lines += len(block.lines)
    return blocks, ()


def given_script(code: str) -> ReportScript:
    """Wrap code that the user supplied in a file as a `ReportScript`, unchanged."""
    lines = code.splitlines()
    return ReportScript("".join(f"{line}\n" for line in lines), tuple(range(1, len(lines) + 1)))


def read_command(lines: Sequence[ReportLine], packages: Collection[str]) -> ReportScript | None:
    """Return a script that runs the report's command, if that is one of its packages' own."""
    for line in (line for line in lines if not line.post):
        found = (_FENCED_COMMAND if line.fence else _QUOTED_COMMAND).search(line.text)
        if found and found["package"] in packages:
            with suppress(ValueError):  # an unclosed quotation
                code = _RUN_COMMAND.format(words=shlex.split(found["command"]))
                made = f"The script runs the command at line {line.number} of the report."
                return ReportScript(code, (line.number,) * code.count("\n"), mended=(made,))
    return None


def _lost_text(script: ReportScript) -> tuple[str, ...]:
    """Return a warning message if the script has characters that could not be decoded."""
    for line, number in zip(script.code.splitlines(), script.lines, strict=False):
        if UNDECODABLE in line and not line.lstrip().startswith("#"):
            return (f"line {number} of the report has lost a character; save the report as UTF-8",)
    return ()


def _does_something(block: CodeBlock) -> bool:
    """Return whether a block does more than print versions."""
    code, _ = _source([block])
    lines = [line for line in code.splitlines() if line.strip() and not line.startswith("#")]
    rest = [line for line in lines if not _IMPORT.match(line) or ";" in line]
    return any(not ASKS_FOR_VERSIONS.search(line) for line in rest or lines)


def _is_workaround(block: CodeBlock) -> bool:
    lead = block.introduction[-200:].rpartition(". ")[2]
    if PROMPT.match(block.lines[0].raw):  # A transcript is code and its output in one.
        lead = re.sub(r"\b(?:output|result)\b", "", lead)
    return bool(_WORKAROUND.search(lead)) and not _REPRODUCTION.search(lead)


def _remembering(make: ScriptMaker) -> ScriptMaker:
    """Wrap `make` in a cache, to avoid analysing the same list of code blocks twice."""
    made: dict[tuple[int, ...], ReportScript] = {}

    def script_of(blocks: Sequence[CodeBlock]) -> ReportScript:
        key = tuple(map(id, blocks))
        if key not in made:
            made[key] = make(blocks)
        return made[key]

    return script_of


def _programs(blocks: Sequence[CodeBlock], script_of: ScriptMaker) -> list[list[CodeBlock]]:
    """Group consecutive code blocks into separate, self-contained programs."""
    programs = [[blocks[0]]]
    for block in blocks[1:]:
        so_far, alone = script_of(programs[-1]), script_of([block])
        has_begun = any(x and not _IMPORT.match(x) for x in so_far.code.splitlines())
        starts_afresh = (
            has_begun and not alone.problems and bool(_IMPORT.search(_source([block])[0]))
        )
        is_complete_without = has_begun and not so_far.problems
        if starts_afresh or (is_complete_without and script_of([*programs[-1], block]).problems):
            programs.append([block])
        else:
            programs[-1].append(block)
    return programs


def _script(blocks: Sequence[CodeBlock]) -> ReportScript:
    """Join code blocks into a script, adding missing imports such as `import numpy as np`."""
    code, numbers = _source(blocks)
    is_from_a_reply = blocks[0].lines[0].post > 0
    code, mended = _mended(code, numbers)
    if error := syntax_problem(code):
        number = numbers[min(error.line, len(numbers)) - 1] or blocks[0].lines[0].number
        message = re.sub(r" \(detected at line \d+\)| on line \d+", "", error.message)
        problem = f"the code has a syntax error at line {number} of the report: {message}"
        return ReportScript(code, numbers, (), (problem,), is_from_a_reply)
    try:
        undefined, only_defines = _analyse(code)
        if results := _pasted_results(code, undefined):
            mended += (f"Left out the result at line {numbers[min(results)]} of the report.",)
            texts, kept = code.split("\n"), [x for x in range(len(numbers)) if x not in results]
            code, numbers = "".join(f"{texts[x]}\n" for x in kept), tuple(numbers[x] for x in kept)
            undefined, only_defines = _analyse(code)
    except RecursionError:
        problem = "the code is too deeply nested to check for undefined names"
        return ReportScript(code, numbers, (), (problem,), is_from_a_reply)
    customary = dict(_CUSTOMARY_IMPORTS)
    for sign, imports in _AMBIGUOUS_IMPORTS.items():
        if re.search(sign, code):
            customary |= imports
    added = tuple(sorted(customary[name] for name in undefined if name in customary))
    unknown = [name for name in undefined if name not in customary]
    problems = tuple(_problems(code, unknown, only_defines))
    lines = [line for block in blocks for line in block.lines]
    return ReportScript(
        *_with_imports(code, numbers, added),
        added,
        problems,
        is_from_a_reply,
        is_transcript=any(PROMPT.match(line.raw) for line in lines),
        timed_lines=frozenset(line.number for line in lines if "%time" in line.text),
        mended=mended,
    )


def _mended(code: str, numbers: Sequence[int]) -> tuple[str, tuple[str, ...]]:
    """Fix small syntax errors in the code. Return the new code and a description of each fix."""
    if syntax_problem(code) and not syntax_problem(code.translate(PLAIN_PUNCTUATION)):
        return code.translate(PLAIN_PUNCTUATION), ("Straightened typographic punctuation.",)
    lines, repairs = code.split("\n"), list[str]()
    while error := syntax_problem("\n".join(lines)):
        is_in_reach = error.line <= len(numbers) and len(code) <= MAX_ANALYSED_CHARACTERS
        repair = is_in_reach and len(repairs) < _MAX_SLIPS and _mend(lines, error)
        if not repair:
            return code, ()
        repairs.append(f"{repair} at line {numbers[error.line - 1]} of the report.")
    return "\n".join(lines), tuple(repairs)


def _mend(lines: list[str], error: SyntaxProblem) -> str | None:
    """Fix one obvious syntax error by editing `lines`. Return a description of the fix, if any."""
    index, line = error.line - 1, lines[error.line - 1]
    before, slip, after = line[: error.column], line[error.column :][:1], line[error.column + 1 :]
    if error.message.startswith("unmatched") or (slip in ("`", ".", ",") and not after):
        lines[index] = before + after
        return f"Dropped a stray `{slip}`"
    if error.message == "expected ':'" and not line[error.column :].split("#")[0].strip():
        lines[index] = f"{before.rstrip()}:"
        return "Added a missing `:`"
    if error.message == "unexpected indent" and len(line) - len(line.lstrip()) == 1:
        lines[index] = line.lstrip()
        return "Dropped a stray space"
    if error.message.endswith("was never closed") and slip in _CLOSING:
        for last in range(index, min(index + _MAX_OPEN_LINES, len(lines))):
            closed = lines[last].split("  #")[0] + _CLOSING[slip]
            if not syntax_problem("\n".join([*lines[:last], closed, *lines[last + 1 :]])):
                lines[last] = closed
                return f"Closed the `{slip}`"
    return None


def _source(blocks: Sequence[CodeBlock]) -> tuple[str, tuple[int, ...]]:
    """Join the code blocks. Return the code, and the bug report's line number for each line."""
    pairs: list[tuple[str, int]] = []
    for block in blocks:
        kept = list(_typed_lines(block))
        while kept and not kept[-1][0].strip():
            kept.pop()
        texts = textwrap.dedent("\n".join(text for text, _ in kept)).split("\n")
        pairs += [("", 0), *zip(texts, (number for _, number in kept), strict=False)]
    while pairs and not pairs[0][0]:
        del pairs[0]
    return "".join(f"{text}\n" for text, _ in pairs), tuple(number for _, number in pairs)


def _typed_lines(block: CodeBlock) -> Iterator[tuple[str, int]]:
    """Yield a block's lines and their numbers, without prompts, shell commands and magics."""
    has_prompts = any(PROMPT.match(line.raw) for line in block.lines)
    in_string = False
    for line in block.lines:
        prompt = has_prompts and (PROMPT.match(line.raw) or CONTINUATION.match(line.raw))
        text = line.raw[prompt.end() :] if prompt else line.raw
        text = _TIMING_MAGIC.sub(r"\1", text)
        if in_string or not _is_command(text):
            in_string ^= toggles_string(text)
            yield text, line.number
        elif text[0].isspace() and not block.lines[0].raw[:1].isspace():
            # The command may be all that is under an `if` or a `for`.
            yield text[: len(text) - len(text.lstrip())] + "pass", line.number


def _is_command(text: str) -> bool:
    is_modulo = text[:1].isspace() and text.lstrip().startswith("% ")
    if is_modulo or not SHELL.match(text.strip()[:200]):
        return False
    return text == "EOF" or syntax_problem(text) is not None


class _UndefinedNames(Checker):
    """A pyflakes checker that collects only the names that the code never defines.

    It ignores two false alarms of pyflakes: a name that is assigned later in a loop, and words in
    quoted annotations such as `Float[Array, "batch"]`.
    """

    def __init__(self, tree: ast.Module) -> None:
        self._written = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        self._uses: list[tuple[str, list[Scope]]] = []
        super().__init__(tree, withDoctest=False)

    def report(self, message: Any, /, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        if message is UndefinedName and args[1] in self._written:
            enclosing = [scope for scope in self.scopeStack if not isinstance(scope, ClassScope)]
            self._uses.append((args[1], [*enclosing, self.scope]))

    def names(self) -> list[str]:
        unbound = [name for name, scopes in self._uses if not any(name in x for x in scopes)]
        return list(dict.fromkeys(unbound))


def _analyse(code: str) -> tuple[list[str], bool]:
    """Return the code's undefined names, and whether it defines functions but never calls any."""
    if len(code) > MAX_ANALYSED_CHARACTERS:
        used = set(re.findall(r"(?<![\w.])(\w++)\.\w", code))
        imports = " ".join(line for line in code.splitlines() if "import " in line)
        unbound = used - set(re.findall(r"\w+", imports))
        return [name for name in _CUSTOMARY_IMPORTS if name in unbound], False
    tree = parse_python(code)
    with warnings.catch_warnings(action="ignore"):  # pyflakes parses quoted annotations
        return _UndefinedNames(tree).names(), _only_defines(tree)


def _pasted_results(code: str, undefined: Collection[str]) -> set[int]:
    """Return the indexes of the lines like `Array([1, 2])` that show what the line above gave."""
    lines: set[int] = set()
    is_analysed = undefined and len(code) <= MAX_ANALYSED_CHARACTERS
    for above, statement in pairwise(parse_python(code).body if is_analysed else ()):
        match above, statement:
            case ast.Expr(), ast.Expr(ast.Call(ast.Name(name))) if name in undefined:
                if _RESULT_TYPE.search(name) and statement.lineno > (above.end_lineno or 0):
                    lines.update(range(statement.lineno - 1, statement.end_lineno or 0))
    return lines


def _problems(code: str, undefined: list[str], only_defines: bool) -> Iterator[str]:
    if undefined:
        names = ", ".join(undefined[:_MAX_NAMES_SHOWN])
        yield f"the code uses names that it never defines: {names}"
    if only_defines:
        yield NEVER_CALLED
    own = [module for module in _third_party_modules(code) if is_reporters_own(module)]
    if own:
        names = ", ".join(own[:_MAX_NAMES_SHOWN])
        yield f"the code imports what seems to be the reporter's own: {names}"


def _only_defines(tree: ast.Module) -> bool:
    """Return whether the code defines functions or classes, but never uses any of them."""
    defined, used = set(), set()
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            defined.add(statement.name)
        else:
            used |= {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
    if not defined or used & {"__name__", *defined}:
        return False
    return not isinstance(tree.body[-1], ast.Expr)  # such as `unittest.main()`


def _third_party_modules(code: str) -> list[str]:
    """Return the imported modules outside the standard library, even if the code is invalid."""
    found = []
    for statement in _IMPORT.finditer(code):
        names = [statement[1]] if statement[1] else statement[2].split(",")
        found += [
            name.split()[0]
            for name in names
            if re.fullmatch(r" *[A-Za-z][\w.]*(?: as \w+)? *", name, re.ASCII)
        ]
    return [x for x in dict.fromkeys(found) if x.partition(".")[0] not in _STANDARD_MODULES]


def is_reporters_own(module: str) -> bool:
    """Return whether a module's name is more likely that of a local file than of a package."""
    is_known = module.startswith("google.protobuf")
    return not is_known and bool(_OWN_MODULE.fullmatch(module.partition(".")[0]))


def _with_imports(
    code: str, numbers: tuple[int, ...], imports: tuple[str, ...]
) -> tuple[str, tuple[int, ...]]:
    """Insert imports at the top, below any `__future__` imports and `os.environ` settings."""
    lines = code.splitlines()
    others = [statement for statement in imports if statement != "import os"]
    position = 0
    for index, line in enumerate(lines):
        if any(f"{statement.split()[-1]}." in line for statement in others):
            break
        if _BEFORE_IMPORTS.match(line):
            position = index + 1
    pairs = list(zip(lines, numbers, strict=True))
    pairs[position:position] = [(statement, 0) for statement in others]
    if "import os" in imports:  # Setting those variables needs it.
        futures = [line for line in lines if line.startswith("from __future__")]
        pairs.insert(len(futures), ("import os", 0))
    return "".join(f"{line}\n" for line, _ in pairs), tuple(number for _, number in pairs)
