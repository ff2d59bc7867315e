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
    from harness.pipeline import Options, Pipeline
    from harness.pipeline.matrix_run import build_all

    matrix = load_matrix(matrix_file)
    chosen = select_environments(matrix, environments)
    with progress() as listener, Pipeline.of(matrix, Options(jobs=jobs), listener) as pipeline:
        prepared = build_all(pipeline, chosen)
    raise Exit(report_preparation(prepared, as_json))
