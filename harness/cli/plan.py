from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from harness.cli.console import complain, say, say_json
from harness.cli.options import DEFAULT_MATRIX, AsJson, EnvironmentGlobs, MatrixFile

if TYPE_CHECKING:
    from harness.matrix.select import Plan


def command(
    scenarios: Annotated[list[str] | None, Argument(metavar="[SCENARIO]...")] = None,
    matrix_file: MatrixFile = DEFAULT_MATRIX,
    environments: EnvironmentGlobs = None,
    shard: Annotated[
        str | None, Option("--shard", metavar="I/N", help="Only this share of the cells.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the matrix and list its cells. Needs no engine and no network."""
    from dataclasses import asdict

    from harness.matrix.load import load_matrix
    from harness.matrix.select import (
        make_plan,
        parse_shard,
        select_cells,
        select_environments,
        shard_cells,
    )

    matrix = load_matrix(matrix_file)
    cells = select_cells(matrix, scenarios, environments)
    if shard is not None:
        cells = shard_cells(matrix, cells, *parse_shard(shard))
    also = () if scenarios or shard else select_environments(matrix, environments)
    plan = make_plan(matrix, cells, also)
    if as_json:
        say_json(asdict(plan))
    else:
        say("\n".join(_lines(plan)))
    for gap in plan.gaps:
        complain(f"warning: {gap} Its cells end as `error` until that is filled in.")


def _lines(plan: "Plan") -> Iterator[str]:
    environments = [
        (each.name, each.python or "auto", each.cuda or "-", " ".join(each.packages))
        for each in plan.environments
    ]
    cells = [(cell.scenario, cell.environment, cell.expected) for cell in plan.cells]
    yield from _table(("ENVIRONMENT", "PYTHON", "CUDA", "PACKAGES"), environments)
    yield from _table(("SCENARIO", "ENVIRONMENT", "EXPECT"), cells)
    yield f"{_count(len(cells), 'cell')}, {_count(len(environments), 'environment')}"


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Plain columns: importing Rich would take as long as all the rest."""
    if rows:
        widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
        for row in (heading, *rows):
            yield "  ".join(map(str.ljust, row, widths)).rstrip()
        yield ""


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
