"""`harness merge-shards`: the last job of a sharded run."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from harness.cli.console import say_json, show
from harness.cli.options import (
    DEFAULT_MATRIX,
    DEFAULT_OUTPUT,
    AsJson,
    EnvironmentGlobs,
    MatrixFile,
    OutputFolder,
)


def command(
    count: Annotated[int, Option("--count", metavar="N", min=1, help="The N of --shard I/N.")],
    folder: Annotated[
        Path, Option("--from", metavar="DIR", help="The folder of the shards' output folders.")
    ],
    scenarios: Annotated[list[str] | None, Argument(metavar="[SCENARIO]...")] = None,
    matrix_file: MatrixFile = DEFAULT_MATRIX,
    environments: EnvironmentGlobs = None,
    output: OutputFolder = DEFAULT_OUTPUT,
    as_json: AsJson = False,
) -> None:
    """Merge shards against the matrix; on GitHub Actions, add a summary and annotations."""
    from harness.actions import add_summary, gather, print_annotations
    from harness.matrix.load import load_matrix
    from harness.matrix.select import select_cells
    from harness.report.terminal import summary
    from harness.report.write import write_reports
    from harness.results import RESULTS_FILE

    matrix = load_matrix(matrix_file)
    results = gather(matrix, select_cells(matrix, scenarios, environments), count, folder, output)
    results.write(output / RESULTS_FILE)
    write_reports(results, output)
    add_summary(results)
    show(summary(results, output), on_stderr=as_json)
    print_annotations(results, matrix)
    if as_json:
        say_json(results)
    raise Exit(results.exit_code)
