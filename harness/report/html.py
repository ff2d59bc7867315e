"""The HTML report."""

import base64
import hashlib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from harness.matrix.model import MetricRule
from harness.report import format as outcome
from harness.report import format as wording
from harness.report import reproduce as commands
from harness.report.compare import Comparison, compare_cells
from harness.report.merge import read_log
from harness.report.plot import inline_plot, metric_plot, template
from harness.report.tables import count_tests, failed_tests, grids, place_namer, suites
from harness.results import CellResult, Results
from harness.text import counted

MAX_LOG_BYTES = 64_000
ALL_LOG_BYTES = 4_000_000
_ALWAYS_MEASURED = ("wall_seconds", "cpu_seconds", "peak_memory_mb")
_MOST_OPENED = 5


def render_page(results: Results, folder: Path) -> str:
    """`folder` holds the logs."""
    script = template("page.js").render()
    place = place_namer(results.cells)
    surprises = outcome.surprises(results)
    limits = _log_limits(results.cells)
    anchors = {id(cell): f"cell-{position}" for position, cell in enumerate(results.cells)}
    scenarios = compare_cells(results)
    scenario_anchors = {name: f"scenario-{position}" for position, name in enumerate(scenarios)}
    return template("page.html.j2").render(
        results=results,
        grids=grids(results.cells),
        surprises=surprises,
        opened={anchors[id(cell)] for cell in surprises[:_MOST_OPENED]},
        sections=[
            _Section(name, findings, [(place(each.cell), each.cell) for each in findings])
            for name, findings in scenarios.items()
        ],
        place=place,
        anchor=lambda cell: anchors[id(cell)],
        scenario_anchor=scenario_anchors.get,
        log=lambda cell: read_log(folder, cell.log, limits[_is_quiet(cell)]),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        tests=suites(results.cells),
        counts=count_tests,
        shell_line=shlex.join,
        failed_tests=failed_tests,
        commands=commands,
        outcome=outcome,
        wording=wording,
        counted=counted,
    )


def _is_quiet(cell: CellResult) -> bool:
    return cell.status in ("pass", "skipped") and not cell.contradicts


def _log_limits(cells: Sequence[CellResult]) -> Mapping[bool, int]:
    """Bytes for each log, by whether its cell is quiet. Quiet cells share a quarter of the room."""
    quiet = sum(map(_is_quiet, cells))
    return {
        True: min(MAX_LOG_BYTES, ALL_LOG_BYTES // 4 // max(quiet, 1)),
        False: min(MAX_LOG_BYTES, ALL_LOG_BYTES * 3 // 4 // max(len(cells) - quiet, 1)),
    }


@dataclass(frozen=True)
class _Section:
    """One scenario."""

    name: str
    findings: Sequence[Comparison]
    labelled: Sequence[tuple[str, CellResult]]

    @property
    def rules(self) -> dict[str, MetricRule]:
        return {rule.name: rule for rule in self.findings[0].scenario.rules}

    def main_plots(self) -> list[Markup]:
        return [self._plot(name) for name in self._metrics() if not self._is_routine(name)]

    def routine_plots(self) -> list[Markup]:
        return [self._plot(name) for name in self._metrics() if self._is_routine(name)]

    def _is_routine(self, metric: str) -> bool:
        return metric in _ALWAYS_MEASURED and metric not in self.rules

    def _metrics(self) -> list[str]:
        names = dict.fromkeys(name for _, cell in self.labelled for name in cell.metrics)
        rules = self.rules
        return sorted(names, key=lambda name: name not in rules)

    def _plot(self, metric: str) -> Markup:
        pairs = zip(self.labelled, self.findings, strict=True)
        baseline = next((label for (label, _), each in pairs if each.is_baseline), None)
        return inline_plot(metric_plot(metric, self.labelled, self.rules.get(metric), baseline))
