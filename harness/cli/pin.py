"""`harness pin`: promote the image that passed."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from harness.cli import options
from harness.cli.console import complain, say, say_json
from harness.errors import UsageError

if TYPE_CHECKING:
    from harness.matrix.model import Environment, Matrix
    from harness.pin.model import Pin


def command(
    name: Annotated[str, Argument(metavar="ENV", help="An environment, or a glob with --newest.")],
    newest: Annotated[
        bool, Option("--newest", help="Take the match with the highest version that qualifies.")
    ] = False,
    push: Annotated[
        str | None, Option("--push", metavar="REF", help="Push it there, with your Docker login.")
    ] = None,
    export: Annotated[
        Path | None,
        Option("--export", metavar="FILE", dir_okay=False, help="Write it as `docker save` does."),
    ] = None,
    waive: Annotated[
        list[str] | None,
        Option("--waive", metavar="SCENARIO", help="This one need not pass. Repeatable."),
    ] = None,
    waive_gpu: Annotated[
        bool, Option("--waive-gpu", help="Accept runs on the CPU for a CUDA image.")
    ] = False,
    matrix_file: options.MatrixFile = options.DEFAULT_MATRIX,
    device: options.DeviceChoice = "auto",
    gpus: options.Gpus = None,
    jobs: options.Jobs = None,
    output: options.OutputFolder = options.DEFAULT_OUTPUT / "pin",
    as_json: options.AsJson = False,
) -> None:
    """Pin an environment's image for production, if it passes every scenario."""
    from harness.cli.progress import progress
    from harness.cli.selection import cards_from
    from harness.matrix.load import load_matrix
    from harness.pin.model import Destination
    from harness.pin.publish import check_target, pin_file, promote
    from harness.pin.qualify import qualify, qualify_newest, read_waivers
    from harness.pipeline import Options, Workshop

    destination = None if push is None else Destination.parse(push)
    if export:
        check_target(export)
    matrix = load_matrix(matrix_file)
    candidates = _candidates(matrix, name, newest)
    waivers = read_waivers(matrix, candidates, waive or (), waive_gpu)
    how = Options(device, cards_from(gpus), jobs, output, selector=("--matrix", str(matrix_file)))
    with progress() as listener, Workshop.of(matrix, how, listener) as shop:
        if newest:
            qualified = qualify_newest(shop, matrix, candidates, waivers)
        else:
            qualified = qualify(shop, matrix, candidates[0], waivers)
        pin = promote(shop, matrix, qualified, destination, export)
    (complain if as_json else say)(_account(pin, pin_file(matrix, pin.environment), export))
    if as_json:
        say_json(pin)


def _candidates(matrix: "Matrix", glob: str, newest: bool) -> "tuple[Environment, ...]":
    from harness.matrix.select import select_environments
    from harness.matrix.yaml import listed

    found = select_environments(matrix, [glob])
    if len(found) > 1 and not newest:
        cause = f"{glob} matches {listed(each.name for each in found)}."
        raise UsageError(cause, "Name one of them, or add --newest.")
    return found


def _account(pin: "Pin", file: Path, export: Path | None) -> str:
    passed = (f"{each.scenario} ({each.device})" for each in pin.evidence)
    lines = [
        f"Pinned {pin.environment} in {os.path.relpath(file)}",
        f"  passed: {', '.join(passed)}",
    ]
    if pin.waived.names:
        lines.append(f"  waived: {', '.join(pin.waived.names)}")
    if pin.checkout:
        lines.append(f"  holds:  {pin.checkout}")
    lines += [f"  warning: {warning}" for warning in pin.lock.warnings]
    if export:
        lines.append(f"  load:   docker load --input {export}")
    elif not (pin.digest or pin.archive):
        lines.append("  It is on this engine only; --push or --export takes it elsewhere.")
    return "\n".join([*lines, "", f"FROM {pin.reference}"])
