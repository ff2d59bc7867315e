from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from harness.cli import options
from harness.cli.console import say_json, show

Command = options.CommandWithArguments


def command(
    context: Context,
    scenarios: Annotated[list[str] | None, Argument(metavar="[SCENARIO]...")] = None,
    matrix_file: options.MatrixFile = options.DEFAULT_MATRIX,
    environments: options.EnvironmentGlobs = None,
    device: options.DeviceChoice = "auto",
    gpus: options.Gpus = None,
    jobs: options.Jobs = None,
    output: Annotated[
        Path | None,
        Option("--output", metavar="DIR", help="For results, logs and reports. [default: results]"),
    ] = None,
    shard: Annotated[
        str | None, Option("--shard", metavar="I/N", help="Only this share of the cells.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Run only what is missing or changed.")
    ] = False,
    upgrade: options.Upgrade = False,
    script: options.Script = None,
    packages: options.Packages = None,
    python: options.Python = None,
    as_of: options.AsOf = None,
    variables: options.Variables = None,
    symptom: options.Symptom = None,
    as_json: options.AsJson = False,
) -> None:
    """Lock, build and run the matrix, and say where the bug shows.

    ARGS after `--` are appended to each scenario's command, as in `-- -k test_name`.
    """
    from harness.cli.progress import progress
    from harness.cli.selection import MatrixSource, cards_from
    from harness.matrix.select import parse_shard, select_cells, shard_cells
    from harness.pipeline import Options, build_and_run
    from harness.report.terminal import summary
    from harness.results import Shard

    arguments = options.trailing_arguments(context)
    source = MatrixSource(
        matrix_file, script, packages, python, as_of, variables, symptom, arguments
    )
    matrix = source.load(scenarios)
    cells = select_cells(matrix, scenarios, environments)
    share = None
    if shard is not None:
        index, total = parse_shard(shard)
        cells, share = shard_cells(matrix, cells, index, total), Shard.of(cells, index, total)
    folder = output or _free_default_folder()
    how = Options(device, cards_from(gpus), jobs, folder, resume, upgrade, share, source.selector)
    with progress() as listener:
        results = build_and_run(matrix, cells, how, listener)
    show(summary(results, folder), on_stderr=as_json)
    if as_json:
        say_json(results)
    raise Exit(results.exit_code)


def _free_default_folder() -> Path:
    """`results`, or `results-2` while another run writes to that."""
    from harness.pipeline.results_writer import is_in_use

    default = options.DEFAULT_OUTPUT
    folders = (Path(f"{default}-{number}") if number > 1 else default for number in count(1))
    return next(folder for folder in folders if not (folder.exists() and is_in_use(folder)))
