"""`harness report`: merge results, and render them again."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from harness.cli.console import say, say_json, show
from harness.cli.options import DEFAULT_OUTPUT, AsJson
from harness.errors import BadFile, UsageError


def command(
    paths: Annotated[
        list[Path],
        Argument(metavar="RESULTS...", help="results.json files, or folders that hold them."),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            metavar="DIR",
            help="Where to write. By default, one run's own folder, or else results/.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Merge the results of runs or shards, and write the reports again."""
    from harness.report.terminal import summary
    from harness.report.write import write_reports
    from harness.results import RESULTS_FILE, collect

    output = output or _default_output(paths)
    _refuse_a_live_run(output)
    collected = collect(paths, output)
    results = collected.results
    results.write(output / RESULTS_FILE)
    write_reports(results, output)
    show(summary(results, output), on_stderr=as_json)
    if as_json:
        say_json(results)
    else:
        say(f"Report: {output / 'report.html'}")
    if collected.problems:
        raise BadFile(collected.problems)
    raise Exit(results.exit_code)


def _default_output(paths: list[Path]) -> Path:
    """Return the folder of the run that `paths` names, or `results/` if it names several."""
    from harness.results import RESULTS_FILE

    file = paths[0] / RESULTS_FILE if paths[0].is_dir() else paths[0]
    if len(paths) == 1 and file.name == RESULTS_FILE and file.exists():
        return file.parent
    return DEFAULT_OUTPUT


def _refuse_a_live_run(folder: Path) -> None:
    """Raise if a run is writing to the folder: its results would be replaced with older ones."""
    from harness.pipeline.results_writer import is_in_use

    if folder.is_dir() and is_in_use(folder):
        raise UsageError(f"A run is writing to {folder}.", "Choose another folder with --output.")
