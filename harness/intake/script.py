"""Putting a report's code blocks together into a script."""

import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from harness.intake.blocks import (
    CONTINUATION,
    PROMPT,
    SHELL,
    Block,
    only_defines,
    syntax_problem,
    undefined_names,
)
from harness.intake.markdown import PLAIN_PUNCTUATION
from harness.intake.packages import distribution_of, is_package_name

# What a script imports, and the imports that it lacks.


IMPORT = re.compile(
    r"(?:^|;)[ \t]*+(?:from +([A-Za-z_][\w.]*) +import\b|import +([A-Za-z_][\w., ]*))", re.MULTILINE
)
_CUSTOMARY_IMPORTS = {
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "tf": "import tensorflow as tf",
    "jnp": "import jax.numpy as jnp",
    "plt": "import matplotlib.pyplot as plt",
    "tfmot": "import tensorflow_model_optimization as tfmot",
    **{
        name: f"import {name}" for name in ("jax", "keras", "numpy", "scipy", "tensorflow", "torch")
    },
    **{
        name: f"import {name}" for name in ("gc", "json", "math", "os", "pickle", "sys", "tempfile")
    },
}
_TORCH_IMPORTS = {"nn": "from torch import nn", "F": "import torch.nn.functional as F"}
_STANDARD_MODULES = sys.stdlib_module_names | {
    *("cPickle", "cStringIO", "ConfigParser", "Queue", "StringIO", "distutils", "imp", "urllib2")
}
_OWN_MODULE = re.compile(
    r"(?:my|your)\w*|_\w*|\w+_(?:utils?|model|config)|utils?|helpers?|models?|configs?|settings"
    r"|common|data|dataset|src|lib|main|app|train|tests?|networks?|layers|loss(?:es)?|google|foo",
    re.IGNORECASE,
)


def third_party_modules(code: str) -> list[str]:
    """Third-party modules. A pattern finds them, since the code may not parse."""
    found = []
    for statement in IMPORT.finditer(code):
        names = [statement[1]] if statement[1] else statement[2].split(",")
        found += [
            name.split()[0]
            for name in names
            if re.fullmatch(r" *[A-Za-z][\w.]*(?: as \w+)? *", name, re.ASCII)
        ]
    return [x for x in dict.fromkeys(found) if x.partition(".")[0] not in _STANDARD_MODULES]


def is_reporters_own(module: str) -> bool:
    is_known = module.startswith("google.protobuf")
    return not is_known and bool(_OWN_MODULE.fullmatch(module.partition(".")[0]))


def customary_imports(code: str) -> dict[str, str]:
    """By name, the imports that snippets take for granted."""
    return _CUSTOMARY_IMPORTS | (_TORCH_IMPORTS if "torch" in code else {})


def with_imports(
    code: str, numbers: tuple[int, ...], imports: tuple[str, ...]
) -> tuple[str, tuple[int, ...]]:
    """Add imports after `__future__` and the variables that a framework reads as it loads."""
    lines = code.splitlines()
    early = re.compile(r"from __future__ import \w|os\.environ\[.*[\"']$")
    used = [statement.split()[-1] for statement in imports if statement != "import os"]
    first_use = next(
        (i for i, x in enumerate(lines) if any(f"{n}." in x for n in used)), len(lines)
    )
    at = max((i + 1 for i, line in enumerate(lines[:first_use]) if early.match(line)), default=0)
    pairs = list(zip(lines, numbers, strict=True))
    pairs[at:at] = [(statement, 0) for statement in imports if statement != "import os"]
    if "import os" in imports:
        pairs.insert(sum(x.startswith("from __future__") for x in lines), ("import os", 0))
    return "".join(f"{line}\n" for line, _ in pairs), tuple(number for _, number in pairs)


# From a report's blocks of code to one script, and what keeps it from running.


_MAX_BLOCKS = 20
_MAX_JOINED_LINES = 2000
_CURE = re.compile(
    r"work-? ?around|\b(?:fix(?:es|ed)?|solution|solved|instead|work(?:s|ed)|expected|output|result"
    r"|source code of|implementation)\b[^.]*\.?$",
    re.IGNORECASE,
)
_REPRODUCTION = re.compile(
    r"reproduc|\brepro\b|minimal|\bmwe\b|\bfail|\bcrash|\bnot\b|n't|\bbut\b|\berror", re.IGNORECASE
)
_ASKS_FOR_VERSIONS = re.compile(r"__version__|\.version\b|VERSION|show_versions|collect_env")


@dataclass(frozen=True)
class Script:
    code: str
    lines: tuple[int, ...]
    """For each line of `code`, its number in the report; 0 for one that was added."""
    added_imports: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    is_from_a_reply: bool = False
    left_out: tuple[int, ...] = ()
    """Where the post's other blocks of code begin."""

    @property
    def span(self) -> tuple[int, int]:
        numbers = [number for number in self.lines if number]
        return min(numbers), max(numbers)

    @property
    def packages(self) -> list[str]:
        modules = [
            module for module in third_party_modules(self.code) if not is_reporters_own(module)
        ]
        return list(dict.fromkeys(filter(is_package_name, map(distribution_of, modules))))


def read_script(blocks: Sequence[Block]) -> Script | None:
    """The reproduction: the blocks of one post that make up one program."""
    usable = [block for block in blocks if _does_something(_source([block])[0])][:_MAX_BLOCKS]
    if not usable:
        return None
    nearest = min(usable, key=lambda block: block.lines[0].distance).lines[0]
    own = [block for block in usable if block.lines[0].post == nearest.post]
    programs = _programs([block for block in own if not _is_cure(block)] or own)
    scripts = (_script(program) for program in sorted(programs, key=_is_unannounced))
    script = min(scripts, key=lambda script: bool(script.gaps))
    unused = [x for x in own if {line.number for line in x.lines}.isdisjoint(script.lines)]
    return replace(script, left_out=tuple(block.lines[0].number for block in unused))


def _does_something(code: str) -> bool:
    lines = [line for line in code.splitlines() if line.strip() and not line.startswith("#")]
    rest = [line for line in lines if not IMPORT.match(line) or ";" in line]
    return any(not _ASKS_FOR_VERSIONS.search(line) for line in rest or lines)


def _is_cure(block: Block) -> bool:
    lead = block.introduction[-200:].rpartition(". ")[2]
    return bool(_CURE.search(lead)) and not _REPRODUCTION.search(lead)


def _is_unannounced(program: list[Block]) -> bool:
    return not _REPRODUCTION.search(program[0].introduction)


def _programs(blocks: Sequence[Block]) -> list[list[Block]]:
    """A block goes on from those before it, unless it stands alone or would spoil them."""
    programs = [[blocks[0]]]
    for block in blocks[1:]:
        if sum(len(each.lines) for each in programs[-1]) > _MAX_JOINED_LINES:
            break
        so_far, alone = _script(programs[-1]), _script([block])
        has_begun = any(x and not IMPORT.match(x) for x in so_far.code.splitlines())
        starts_afresh = has_begun and not alone.gaps and bool(IMPORT.search(_source([block])[0]))
        is_complete_without = has_begun and not so_far.gaps
        if starts_afresh or (is_complete_without and _script([*programs[-1], block]).gaps):
            programs.append([block])
        else:
            programs[-1].append(block)
    return programs


def _script(blocks: Sequence[Block]) -> Script:
    code, numbers = _source(blocks)
    is_from_a_reply = blocks[0].lines[0].post > 0
    if syntax_problem(code) and not syntax_problem(code.translate(PLAIN_PUNCTUATION)):
        code = code.translate(PLAIN_PUNCTUATION)
    if problem := syntax_problem(code):
        number = numbers[min(problem.line, len(numbers)) - 1] or blocks[0].lines[0].number
        message = re.sub(r" \(detected at line \d+\)| on line \d+", "", problem.message)
        gap = f"the code has a syntax error at line {number} of the report: {message}"
        return Script(code, numbers, gaps=(gap,), is_from_a_reply=is_from_a_reply)
    customary = customary_imports(code)
    undefined = undefined_names(code)
    added = tuple(sorted(customary[name] for name in undefined if name in customary))
    gaps = tuple(_gaps(code, [name for name in undefined if name not in customary]))
    return Script(*with_imports(code, numbers, added), added, gaps, is_from_a_reply)


def _gaps(code: str, undefined: list[str]) -> Iterator[str]:
    if undefined:
        yield f"the code uses names that it never defines: {', '.join(undefined[:12])}"
    if only_defines(code):
        yield "the code defines functions or classes, and never calls them"
    if own := [module for module in third_party_modules(code) if is_reporters_own(module)]:
        yield f"the code imports what seems to be the reporter's own: {', '.join(own[:12])}"


def _source(blocks: Sequence[Block]) -> tuple[str, tuple[int, ...]]:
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


def _typed_lines(block: Block) -> Iterator[tuple[str, int]]:
    """The block without prompts, shell commands and notebook magics."""
    has_prompts = any(PROMPT.match(line.raw) for line in block.lines)
    in_string = False
    for line in block.lines:
        prompt = has_prompts and (PROMPT.match(line.raw) or CONTINUATION.match(line.raw))
        text = line.raw[prompt.end() :] if prompt else line.raw
        text = re.sub(r"^(\s*+)%time(?:it)? (?!-)", r"\1", text)
        if in_string or not _is_command(text):
            in_string ^= (text.count('"""') + text.count("'''")) % 2 == 1
            yield text, line.number
        elif text[0].isspace() and not block.lines[0].raw[:1].isspace():
            yield text[: len(text) - len(text.lstrip())] + "pass", line.number


def _is_command(text: str) -> bool:
    is_modulo = text[:1].isspace() and text.lstrip().startswith("% ")
    if is_modulo or not SHELL.match(text.strip()[:200]):
        return False
    return text == "EOF" or syntax_problem(text) is not None
