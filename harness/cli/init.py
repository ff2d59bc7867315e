from harness.cli.console import say
from harness.cli.options import DEFAULT_MATRIX, MatrixFile


def command(matrix_file: MatrixFile = DEFAULT_MATRIX) -> None:
    """Write a small starter project. Nothing that exists is overwritten."""
    import shlex

    from harness.matrix.starter import write_starter

    for change in write_starter(matrix_file):
        say(f"{change.action:<8}  {change.path}")
    option = "" if matrix_file == DEFAULT_MATRIX else f" --matrix {shlex.quote(str(matrix_file))}"
    say(f"\nNext: harness build-and-run{option}")
