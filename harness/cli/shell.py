import shlex
from dataclasses import replace
from typing import Annotated

from typer import Argument, Exit, Option

from harness.cli import options
from harness.cli.console import complain
from harness.errors import UsageError


def command(
    environment: Annotated[str, Argument(metavar="ENV")],
    scenario: Annotated[
        str | None,
        Option("--scenario", metavar="NAME", help="Bring its files, variables and limits."),
    ] = None,
    matrix_file: options.MatrixFile = options.DEFAULT_MATRIX,
    device: options.DeviceChoice = "auto",
    gpus: options.Gpus = None,
    script: options.Script = None,
    packages: options.Packages = None,
    python: options.Python = None,
    as_of: options.AsOf = None,
    variables: options.Variables = None,
    symptom: options.Symptom = None,
) -> None:
    """Open a shell in an environment, in a container like a cell's."""
    from harness.cli.progress import plain_lines
    from harness.cli.selection import MatrixSource, cards_from
    from harness.matrix.model import Cell, Scenario
    from harness.matrix.select import select_environments
    from harness.pipeline import Options, Pipeline

    matrix = MatrixSource(matrix_file, script, packages, python, as_of, variables, symptom).load()
    chosen, *others = select_environments(matrix, [environment])
    if others:
        raise UsageError(f"{environment} matches several environments.", "Name one of them.")
    if scenario is not None and scenario not in matrix.scenarios:
        raise UsageError(
            f"No scenario is {scenario}.", f"Choose from {', '.join(matrix.scenarios)}."
        )
    setting = matrix.scenarios[scenario] if scenario else Scenario("shell", ("bash",))
    how = Options(device, cards_from(gpus))
    with Pipeline.of(matrix, how, plain_lines()) as pipeline:
        if device == "auto" and chosen.cuda and not pipeline.devices.host.cards:
            complain("warning: this host has no GPU, so the shell has none.")
            device = "cpu"
        matrix = replace(matrix, scenarios={**matrix.scenarios, setting.name: setting})
        cell = Cell(setting.name, chosen.name)
        experiment = pipeline.experiments(matrix, [cell], device=device, resume=True)[cell]
        if experiment.device == "gpu":
            pipeline.devices.check(experiment)
        if scenario:
            complain(f"To run the scenario: {shlex.join(setting.command)}")
        raise Exit(pipeline.open_shell(experiment))
