"""The harness commands that lead back to one cell."""

import shlex
from itertools import takewhile

from harness.results import CellResult, Results


def shell_command(cell: CellResult, results: Results) -> str:
    words = ["shell", cell.environment, "--scenario", cell.scenario]
    # What follows `--` is for the scenario's command, which a shell does not run.
    options = takewhile(lambda word: word != "--", results.selector)
    return shlex.join(["harness", *words, *options])


def rerun_command(cell: CellResult, results: Results) -> str:
    words = ["build-and-run", cell.scenario, "--environment", cell.environment]
    environment = results.environments.get(cell.environment)
    if environment and environment.cuda:
        words += ["--device", cell.device]
    return shlex.join(["harness", *words, *results.selector])
