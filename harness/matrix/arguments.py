"""`-- ARGS`: extra arguments from the command line, added to the scenarios' commands."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from harness.errors import UsageError
from harness.matrix.model import SHELL, Matrix, Scenario
from harness.matrix.select import select_cells

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\$\([^()]*\)""", re.DOTALL)
_SINGLE_QUOTED = re.compile(r"""(\\.|"(?:\\.|[^"\\])*")|'[^']*'""", re.DOTALL)
_PLACEHOLDER = re.compile(r"\$\{?@")
_SEPARATOR = re.compile(r"(&&|\|\||[|;\n]|(?<![<>])&(?!>))")
# An empty last command, a comment, or the end of a block.
_TAKES_NO_ARGUMENTS = re.compile(r"^\s*$|(^|\s)#|\)|^\s*(done|fi|esac|\})(\s|$)")
_TEST_RUNNER = re.compile(r"\b(pytest|py\.test|unittest)\b")


def with_arguments(matrix: Matrix, names: Sequence[str] | None, arguments: Sequence[str]) -> Matrix:
    """Add the arguments to the named scenarios, or all. Those that make an input get none."""
    selected = {cell.scenario for cell in select_cells(matrix, names, None)}
    inputs = (matrix.scenarios[name].input for name in selected)
    selected -= {cell.scenario for cell in inputs if cell}
    scenarios = {
        name: replace(each, command=_extended(each, arguments)) if name in selected else each
        for name, each in matrix.scenarios.items()
    }
    return replace(matrix, scenarios=scenarios)


def _extended(scenario: Scenario, arguments: Sequence[str]) -> tuple[str, ...]:
    command = scenario.command
    if len(command) != len(SHELL) + 1 or command[:-1] not in (SHELL, ("bash", "-c")):
        return (*command, *arguments)
    text = command[-1]
    if _PLACEHOLDER.search(_SINGLE_QUOTED.sub(r"\1", text)):
        return (*command, command[0], *arguments)  # the first word after the text is $0
    if not _ends_in_its_main_program(text):
        cause = (
            f"It is unclear which part of the command of `{scenario.name}` the arguments are for."
        )
        raise UsageError(cause, 'Write "$@" where they belong, as in `pytest "$@" | tee log`.')
    return (*command[:-1], f"{text} {shlex.join(arguments)}")


def _ends_in_its_main_program(text: str) -> bool:
    """Whether words added to a shell line would reach the program that they are meant for."""
    bare = _QUOTED.sub("_", text)
    *before, last = _SEPARATOR.split(bare)
    if "<<" in bare or _TAKES_NO_ARGUMENTS.search(last) or (before and before[-1] in ("|", "||")):
        return False
    return bool(_TEST_RUNNER.search(last)) or not _TEST_RUNNER.search("".join(before))
