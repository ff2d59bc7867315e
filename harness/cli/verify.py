"""`harness verify`: check a pin again."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from harness.cli import options
from harness.cli.console import complain, say, say_json, show

if TYPE_CHECKING:
    from harness.pin.model import Pin
    from harness.pin.verify import Verification


def command(
    name: Annotated[Path, Argument(metavar="PIN", help="A pin's file, or its environment.")],
    archive: Annotated[
        Path | None,
        Option("--archive", metavar="FILE", help="Take the image from this copy of its archive."),
    ] = None,
    matrix_file: Annotated[
        Path | None,
        Option("--matrix", metavar="FILE", help="The matrix file. By default, the pin's own."),
    ] = None,
    device: options.DeviceChoice = "auto",
    gpus: options.Gpus = None,
    jobs: options.Jobs = None,
    output: options.OutputFolder = options.DEFAULT_OUTPUT / "verify",
    as_json: options.AsJson = False,
) -> None:
    """Get a pinned image, check that it is the one, and run its scenarios again."""
    from harness.cli.progress import progress
    from harness.cli.selection import cards_from
    from harness.matrix.load import load_matrix
    from harness.pin.model import PINS_FOLDER, Pin
    from harness.pin.verify import verify
    from harness.pipeline import Options, Workshop
    from harness.report.terminal import summary

    by_environment = (matrix_file or options.DEFAULT_MATRIX).parent / PINS_FOLDER / f"{name}.json"
    file = by_environment if by_environment.is_file() and not name.is_file() else name
    pin = Pin.read(file)
    matrix_file = matrix_file or _matrix_of(pin, file.parent)
    matrix = load_matrix(matrix_file) if matrix_file else None
    how = Options(device, cards_from(gpus), jobs, output, selector=("--matrix", str(matrix_file)))
    root = matrix.root if matrix else file.parent
    with progress() as listener, Workshop(root, how, listener) as shop:
        found = verify(shop, pin, file.parent, matrix, archive)
    if found.results:
        show(summary(found.results, output), on_stderr=as_json)
    (complain if as_json else say)(_account(pin, found))
    if as_json:
        outcome = {"outcome": found.outcome, "failures": found.failures}
        verification = {**outcome, "unchecked": found.unchecked}
        say_json({**json.loads(pin.to_json()), "verification": verification})
    raise Exit(found.exit_code)


def _matrix_of(pin: "Pin", folder: Path) -> Path | None:
    recorded = [Path(os.path.normpath(folder / pin.matrix))] if pin.matrix else []
    return next(filter(Path.is_file, (*recorded, options.DEFAULT_MATRIX)), None)


def _account(pin: "Pin", found: "Verification") -> str:
    headline = {0: "Verified", 1: "Verification failed", 3: "Not fully verified"}[found.exit_code]
    waived = [f"waived by the pin: {', '.join(pin.waived.names)}"] if pin.waived.names else []
    details = (f"  {line}" for line in (*found.failures, *found.unchecked, *waived))
    return "\n".join([f"{headline}: {pin.environment}, {pin.reference}", *details])
