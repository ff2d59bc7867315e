import subprocess

import pytest
import typer
from typer.testing import CliRunner

from harness.cli import options
from harness.cli.selection import MatrixSource
from harness.errors import UsageError
from harness.matrix.select import with_arguments

AWKWARD = ("-k", "a and not b", "it's", "$HOME; *", "")


def extended(folder, command, arguments=AWKWARD):
    text = command.replace("\n", "\n      ")
    matrix = folder.load(f"environments:\n  e:\nscenarios:\n  s:\n    command: |\n      {text}\n")
    return with_arguments(matrix, None, arguments).scenarios["s"].command


@pytest.mark.parametrize(
    "command",
    [
        r"printf '%s\n'",
        r"cd . && printf '%s\n' 2>&1",
        "A='a|b # c'\nprintf \\\n'%s\\n'",
        r"""printf '%s\n' "$@" | cat # a comment""",
        r"""A='$@'; printf '%s\n'""",
    ],
)
def test_arguments_reach_the_program_as_typed(folder, command):
    printed = subprocess.check_output(extended(folder, command), text=True)
    assert printed.splitlines() == list(AWKWARD)


@pytest.mark.parametrize(
    "command",
    [
        *("pytest | tee log", "pytest # slow", "pytest\necho done", "pytest || true", "pytest;"),
        *("(pytest)", "for n in 1 2; do pytest; done", "python - <<END\nprint(1)\nEND"),
    ],
)
def test_arguments_that_would_go_astray_are_refused(folder, command):
    with pytest.raises(UsageError, match=r"\$@"):
        extended(folder, command)


def test_only_the_named_scenario_gets_them_and_not_its_input(folder):
    folder.load("""
        environments: {e: }
        scenarios:
          save: {script: repro.py}
          load: {script: repro.py, input: {scenario: save, environment: e}}
          other: {command: pytest | cat}
    """)
    source = MatrixSource(arguments=("-v",))
    commands = [scenario.command[-1] for scenario in source.load(["load"]).scenarios.values()]
    assert commands == ["repro.py", "-v", "pytest | cat"]
    assert source.selector == ("--", "-v")


def test_the_command_line_is_split_at_the_first_double_dash():
    app, seen = typer.Typer(), []

    @app.command(cls=options.CommandWithArguments)
    def command(context: typer.Context, names: list[str]):
        seen.extend([names, options.trailing_arguments(context)])

    CliRunner().invoke(app, ["suite", "--", "-k", "x", "--", "--help"])
    assert seen == [["suite"], ("-k", "x", "--", "--help")]
