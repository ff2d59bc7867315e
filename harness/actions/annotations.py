"""The only workflow commands that the harness issues: annotations on a run's page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.errors import Location
from harness.matrix.model import Matrix
from harness.report.format import headline, needs_attention, some_of, warnings
from harness.report.tables import failed_tests
from harness.results import CellResult, Results
from harness.text import counted, printable, without_logins

# The runner keeps ten of a level from each step, and adds one itself for a failed step.
_MOST_ERRORS = 9
_LONGEST_MESSAGE = 4000


@dataclass(frozen=True)
class Annotation:
    level: Literal["error", "warning"]
    title: str
    message: str
    where: Location | None = None

    def as_command(self, workspace: Path) -> str:
        """One line, whatever a container put into the message."""
        properties = {"title": self.title, **_position(self.where, workspace)}
        listed = ",".join(f"{key}={_property(value)}" for key, value in properties.items())
        return f"::{self.level} {listed}::{_escaped(self.message)}"


def annotate(results: Results, matrix: Matrix) -> list[Annotation]:
    cells = sorted(filter(needs_attention, results.cells), key=lambda cell: not cell.contradicts)
    errors = [Annotation("error", "Incomplete results", gap) for gap in results.gaps]
    errors += [_for_cell(cell, matrix) for cell in cells]
    skipped = [cell for cell in results.cells if cell.status == "skipped"]
    cautions = [_for_skipped(skipped)] if skipped else []
    if lines := [f"{some_of(names)}: {warning}" for warning, names in warnings(results)]:
        cautions.append(Annotation("warning", counted(len(lines), "warning"), "\n".join(lines)))
    return _capped(errors) + cautions


def _for_cell(cell: CellResult, matrix: Matrix) -> Annotation:
    scenario = matrix.scenarios.get(cell.scenario)
    message = "\n".join(filter(None, (cell.explanation, *failed_tests(cell, 5), cell.excerpt)))
    title = f"{cell.cell}: {headline(cell)}"
    return Annotation("error", title, message or cell.status, scenario.where if scenario else None)


def _for_skipped(cells: Sequence[CellResult]) -> Annotation:
    message = "\n".join(f"{cell.cell}: {cell.reason}" for cell in cells)
    return Annotation("warning", f"{counted(len(cells), 'cell')} skipped", message)


def _capped(errors: list[Annotation]) -> list[Annotation]:
    if len(errors) <= _MOST_ERRORS:
        return errors
    shown, rest = errors[: _MOST_ERRORS - 1], errors[_MOST_ERRORS - 1 :]
    return [*shown, Annotation("error", f"{len(rest)} more", "\n".join(e.title for e in rest))]


def _position(where: Location | None, workspace: Path) -> dict[str, str]:
    if where is None or not Path(where.file).resolve().is_relative_to(workspace.resolve()):
        return {}
    file = Path(where.file).resolve().relative_to(workspace.resolve())
    return {"file": file.as_posix(), "line": str(where.line or 1)}


def _escaped(text: str) -> str:
    text = without_logins(printable(text))[:_LONGEST_MESSAGE]
    return text.replace("##[", "## [").replace("%", "%25").replace("\n", "%0A")


def _property(text: str) -> str:
    return _escaped(text).replace(":", "%3A").replace(",", "%2C")
