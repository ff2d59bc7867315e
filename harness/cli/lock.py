from typing import Annotated

from typer import Exit, Option

from harness.cli import options
from harness.cli.console import complain, say, say_json
from harness.errors import UsageError


def command(
    matrix_file: options.MatrixFile = options.DEFAULT_MATRIX,
    environments: options.EnvironmentGlobs = None,
    upgrade: options.Upgrade = False,
    check: Annotated[
        bool, Option("--check", help="Only exit 1 if images/ is out of date. Needs no engine.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Write each environment's lock and Dockerfile to images/."""
    from harness.cli.preparing import report_preparation
    from harness.cli.progress import progress
    from harness.matrix.load import load_matrix
    from harness.matrix.select import select_environments
    from harness.pipeline import Options, Pipeline
    from harness.pipeline.matrix_run import lock_all, outdated

    if check and upgrade:
        raise UsageError("--check changes nothing, so it cannot --upgrade.", "Give one of them.")
    matrix = load_matrix(matrix_file)
    chosen = select_environments(matrix, environments)
    if not check:
        with (
            progress() as listener,
            Pipeline.of(matrix, Options(upgrade=upgrade), listener) as pipeline,
        ):
            prepared = lock_all(pipeline, chosen)
        raise Exit(report_preparation(prepared, as_json))
    stale = outdated(matrix, chosen)
    for name, reason in stale.items():
        complain(f"{name}: {reason}. Run `harness lock`.")
    if as_json:
        say_json({"outdated": stale})
    elif not stale:
        say(f"All {len(chosen)} locks and Dockerfiles are up to date.")
    raise Exit(1 if stale else 0)
