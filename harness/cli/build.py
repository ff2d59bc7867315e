from typer import Exit

from harness.cli import options


def command(
    matrix_file: options.MatrixFile = options.DEFAULT_MATRIX,
    environments: options.EnvironmentGlobs = None,
    jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Lock and build the images, CUDA ones included, and run nothing."""
    from harness.cli.preparing import report_preparation
    from harness.cli.progress import progress
    from harness.matrix.load import load_matrix
    from harness.matrix.select import select_environments
    from harness.pipeline import Options
    from harness.pipeline.early_steps import build_all

    matrix = load_matrix(matrix_file)
    chosen = select_environments(matrix, environments)
    with progress() as listener:
        preparation = build_all(matrix, chosen, Options(jobs=jobs), listener)
    raise Exit(report_preparation(chosen, preparation, as_json))
