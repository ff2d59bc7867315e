from pathlib import Path
from urllib.parse import unquote

from hypothesis import given
from hypothesis import strategies as st

from harness.actions.annotations import Annotation, annotate
from harness.errors import Location
from harness.matrix.model import Matrix, Scenario
from harness.results import CellResult, Results

WORKSPACE = Path("/checkout")
WHERE = Location("/checkout/bugs/matrix.yaml", 12)
MATRIX = Matrix(WORKSPACE, {}, {"train": Scenario("train", ("true",), where=WHERE)})


def cell(status, environment="tf", **fields):
    return CellResult(
        scenario="train", environment=environment, device="cpu", status=status, **fields
    )


def commands(*cells, gaps=()):
    results = Results(cells=cells, gaps=gaps)
    return [each.as_command(WORKSPACE) for each in annotate(results, MATRIX)]


def test_an_unexpected_cell_points_at_its_scenario():
    failed = cell("fail", cause="metric", reason="50% slower", excerpt="one\ntwo")
    assert commands(failed) == [
        "::error title=train in tf%3A fail (metric)%2C expected pass,"
        "file=bugs/matrix.yaml,line=12::50%25 slower%0Aone%0Atwo"
    ]


def test_a_run_that_went_as_expected_has_none():
    assert commands(cell("pass"), cell("fail", "new", expected="fail")) == []


def test_skipped_cells_share_one_warning():
    assert commands(
        cell("skipped", "a", reason="No GPU"), cell("skipped", "b", reason="No GPU")
    ) == ["::warning title=2 cells skipped::train in a: No GPU%0Atrain in b: No GPU"]


def test_what_the_runner_would_drop_is_listed_in_the_last_one():
    errors = [cell("error", f"e{n}") for n in range(20)]
    lines = commands(*errors, cell("fail", "late"), gaps=("Shard 2/3 is missing.",))
    assert len(lines) == 9
    assert lines[0] == "::error title=Incomplete results::Shard 2/3 is missing."
    assert "train in late" in lines[1]
    assert lines[-1].startswith("::error title=14 more::train in e6")


def test_a_file_outside_the_checkout_is_not_named():
    line = Annotation("error", "t", "m", Location("/elsewhere/matrix.yaml")).as_command(WORKSPACE)
    assert line == "::error title=t::m"


fragments = st.sampled_from(
    ["\n", "\r", "::", "##[", "#", "[", "%0A", ",file=x", "\x1b[0m", "\x85", "\u2028", "add-mask"]
)
texts = st.lists(fragments | st.text(max_size=3)).map("".join)


@given(texts, texts)
def test_no_text_can_add_a_command_or_a_property(title, message):
    line = Annotation("error", title, message).as_command(WORKSPACE)
    assert line.splitlines() == [line]
    assert "##[" not in unquote(line)
    assert line.startswith("::error title=")
    assert "," not in line.split("::")[1]
