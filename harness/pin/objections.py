"""The reasons for which a pin is refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import HarnessError
from harness.image.builder import Build
from harness.matrix.model import Matrix
from harness.pin.history import contrary_trial
from harness.pipeline import Workshop
from harness.results import CellResult


@dataclass(frozen=True)
class Objection:
    text: str
    is_failure: bool = False
    """As opposed to something that could not be tested."""
    is_undecided: bool = False
    """Whether it says nothing against the image, which another run or host might qualify."""


class Refusal(HarnessError):
    def __init__(self, subject: str, objections: Sequence[Objection], remedy: str) -> None:
        listed = "".join(f"\n  {objection.text}" for objection in objections)
        super().__init__(f"{subject}:{listed}", remedy)
        self.objections = tuple(objections)
        self.exit_code = 1 if any(objection.is_failure for objection in objections) else 3


def against_result(matrix: Matrix, cell: CellResult, output: Path) -> Objection | None:
    if cell.status == "pass":
        if cell.device == "gpu" and cell.gpu is None:
            return Objection(f"{cell.scenario}: no probe saw it use the GPU", is_undecided=True)
        return None
    is_expected = cell.status == matrix.scenarios[cell.scenario].expected(cell.environment)
    status = f"{cell.status}, as the matrix expects" if is_expected else cell.status
    return _objection(cell, status, output / cell.log if cell.log else None)


def against_pass(
    shop: Workshop, matrix: Matrix, build: Build, cell: CellResult
) -> Objection | None:
    if cell.image != build.image.id:
        text = f"{cell.scenario}: the image changed while it was tested; run it again"
        return Objection(text, is_undecided=True)
    trial = contrary_trial(shop, matrix, matrix.scenarios[cell.scenario], build)
    if trial is None or trial.telling is None:
        return None
    status = f"passed, but a stored result on the {trial.result.device.upper()} is "
    return _objection(trial.result, status + trial.result.status, shop.store.log(trial.telling))


def _objection(result: CellResult, status: str, log: Path | None) -> Objection:
    text = f"{result.scenario}: {status}: {result.explanation}" + (f" (log: {log})" if log else "")
    return Objection(
        text,
        is_failure=result.status in ("fail", "flaky"),
        is_undecided=result.host_fault or result.status == "inconclusive",
    )
