import shlex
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
    from harness.matrix.model import Scenario
    from harness.matrix.select import select_environments
    from harness.pipeline import Options, Workshop
    from harness.pipeline.shell import input_for, open_shell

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
    with Workshop.of(matrix, how, plain_lines()) as shop:
        if device == "auto" and chosen.cuda and not shop.devices.host.cards:
            complain("warning: this host has no GPU, so the shell has none.")
            shop.devices.choice = "cpu"
        if shop.devices.device_of(chosen) == "gpu":
            shop.devices.check(setting, chosen)
        build = shop.build(chosen, shop.saved_lock(chosen))
        given = input_for(shop, matrix, setting)
        if scenario:
            complain(f"To run the scenario: {shlex.join(setting.command)}")
        raise Exit(open_shell(shop, setting, build, given))
