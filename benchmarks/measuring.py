"""Timing commands, and a figure beside its baseline."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

HARNESS = (sys.executable, "-m", "harness")


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float


@dataclass(frozen=True)
class Figure:
    name: str
    ours: float
    baseline_name: str
    baseline: float
    unit: str
    target_ratio: float

    def __str__(self) -> str:
        ratio = self.ours / self.baseline
        verdict = "met" if ratio <= self.target_ratio else "**missed**"
        ours, baseline = (f"{_number(value)} {self.unit}" for value in (self.ours, self.baseline))
        cells = (self.name, ours, self.baseline_name, baseline, f"{ratio:.2f}x")
        return f"| {' | '.join(cells)} | {self.target_ratio:g}x, {verdict} |"


def cost(command: Sequence[str], folder: Path, env: Mapping[str, str] | None = None) -> Cost:
    """A command that fails ends the benchmark: its time would mean nothing."""
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **(env or {})}
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, status
        if status:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()[-4000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024)


def median_costs(commands: Sequence[Sequence[str]], folder: Path, rounds: int) -> list[Cost]:
    """The commands take turns, so that drifting load falls on all alike."""
    turns = [[cost(command, folder) for command in commands] for _ in range(rounds)]
    return [
        Cost(*map(statistics.median, zip(*((c.seconds, c.peak_mb) for c in costs), strict=True)))
        for costs in zip(*turns, strict=True)
    ]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
