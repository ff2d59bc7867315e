from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from harness.cli import options
from harness.cli.console import say, say_json

if TYPE_CHECKING:
    from harness.doctor.findings import Check


def command(
    name: Annotated[
        str | None, Argument(metavar="[ENV]", help="Also build this environment, and examine it.")
    ] = None,
    matrix_file: options.MatrixFile = options.DEFAULT_MATRIX,
    gpus: options.Gpus = None,
    as_json: options.AsJson = False,
) -> None:
    """Check the host, and an image's CUDA. It needs no GPU."""
    from pathlib import Path

    from harness.cli.progress import progress
    from harness.cli.selection import cards_from
    from harness.doctor.diagnose import diagnose
    from harness.errors import UsageError
    from harness.matrix.load import load_matrix
    from harness.matrix.select import select_environments
    from harness.pipeline import Options, Workshop

    root, environment = Path(), None
    if name is not None:
        matrix = load_matrix(matrix_file)
        environment, *others = select_environments(matrix, [name])
        if others:
            names = ", ".join(each.name for each in (environment, *others))
            raise UsageError(f"{name} stands for several environments.", f"Name one: {names}.")
        root = matrix.root
    with progress() as listener, Workshop(root, Options(gpus=cards_from(gpus)), listener) as shop:
        diagnosis = diagnose(shop, environment)
    if as_json:
        say_json(diagnosis)
    else:
        _list("This host", diagnosis.host)
        if diagnosis.environment:
            _list(diagnosis.environment, diagnosis.findings)
        subject = diagnosis.environment or "This host"
        say(f"{subject} is sound." if diagnosis.sound else f"{subject} has problems.")
    raise Exit(diagnosis.exit_code)


def _list(title: str, findings: Iterable["Check"]) -> None:
    say(title)
    for finding in findings:
        say(f"  {finding.status:<8} {finding.check:<11} {finding.detail}")
        if finding.remedy:
            say(f"{'':<23}{finding.remedy}")
    say("")
