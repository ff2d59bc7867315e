"""What the harness itself costs: starting up, and planning and reporting a large matrix."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import HARNESS, Figure, median_seconds, peak_megabytes
from harness.results import CellResult, EnvironmentRecord, Results, ScenarioRecord
from harness.verdict.model import MetricResult

SHIPPED_MATRIX = Path(__file__).parents[1] / "matrix.yaml"
SIZES = (200, 2000)
SCENARIOS = 10


def start_up(folder: Path, image: str) -> Iterator[Figure]:
    plan = (*HARNESS, "plan", "--matrix", str(SHIPPED_MATRIX))
    commands = [("docker", "run", "--rm", image, "true"), (*HARNESS, "--help"), plan]
    empty, *ours = median_seconds(commands, folder, rounds=9)
    for name, each in zip(("`--help`", "`plan`, shipped matrix"), ours, strict=True):
        yield Figure(name, each, "an empty `docker run`", empty, "s", 1.5)


def scaling(folder: Path) -> Iterator[Figure]:
    plans = [(*HARNESS, "plan", "--matrix", _matrix(folder, size)) for size in SIZES]
    reports = [(*HARNESS, "report", _results(folder, size)) for size in SIZES]
    for name, commands in (("plan", plans), ("report", reports)):
        small, large = median_seconds(commands, folder, rounds=3)
        yield Figure(f"`{name}`, 2,000 cells", large, "200 cells", small, "s", 12)
        small, large = (peak_megabytes(command, folder) for command in commands)
        yield Figure("its memory", large, "200 cells", small, "MB", 12)


def _matrix(folder: Path, cells: int) -> str:
    lines = ["environments:"]
    lines += [f"  e{n}: {{packages: {{keras: 3.{n}.0}}}}" for n in range(cells // SCENARIOS)]
    lines += ["scenarios:", *(f"  s{n}: {{command: python -V}}" for n in range(SCENARIOS))]
    path = folder / f"matrix-{cells}.yaml"
    path.write_text("\n".join(lines))
    return str(path)


def _results(folder: Path, cells: int) -> str:
    """Made-up results, shaped like a real run's: 40 packages, a log and a metric in each cell."""
    run = folder / f"results-{cells}"
    run.mkdir()
    (run / "cell.log").write_text("a line of a training log\n" * 100)
    environments = [f"e{n}" for n in range(cells // SCENARIOS)]
    scenarios = [f"s{n}" for n in range(SCENARIOS)]
    Results(
        cells=tuple(
            CellResult(
                scenario=scenario,
                environment=environment,
                device="cpu",
                status="pass" if n % 5 else "fail",
                expected="any",
                packages={f"package{p}": f"1.{n * (p < 3)}" for p in range(40)},
                metrics={"seconds": MetricResult(value=n + 1, samples=(n + 1,))},
                log="cell.log",
            )
            for scenario in scenarios
            for n, environment in enumerate(environments)
        ),
        environments=dict.fromkeys(environments, EnvironmentRecord(python="3.11.9")),
        scenarios=dict.fromkeys(scenarios, ScenarioRecord(baseline=environments[0])),
    ).write(run / "results.json")
    return str(run / "results.json")
