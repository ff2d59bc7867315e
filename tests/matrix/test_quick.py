from datetime import date
from pathlib import Path

import pytest

from harness.errors import BadFile
from harness.matrix.load import quick_matrix


def test_options_make_one_group_and_one_scenario(folder):
    script = folder.write("../My Repro.py", "")
    matrix = quick_matrix(
        script, ["six", "Keras=2.15,3.0.2"], as_of="2024-03-20", variables=["A=1,2"], symptom="boom"
    )
    assert (matrix.root, matrix.path) == (folder.path, None)
    scenario, environment = matrix.scenarios["my-repro"], matrix.environments["keras-2.15"]
    assert scenario.environments == ("keras-2.15", "keras-3.0.2")
    assert (scenario.command, scenario.symptom) == (("python", "My Repro.py"), "boom")
    assert list(map(str, environment.packages)) == ["keras==2.15.*", "six"]
    assert (environment.as_of, environment.env) == (date(2024, 3, 20), {"A": "1,2"})


@pytest.mark.parametrize(
    ("packages", "options", "meant"),
    [
        (["a==1.0, 2.0,"], {}, {"a-1.0": "a==1.0", "a-2.0": "a==2.0"}),
        (["a=1", "a=latest"], {}, {"a-1": "a==1.*", "a-latest": "a (latest)"}),
        (["a[x]>=1,<2"], {}, {"a": "a[x]<2,>=1"}),
        (["a=<2"], {}, {"a": "a<2"}),
        (["a"], {"python": "3.9,3.10"}, {"python-3.9": "a", "python-3.10": "a"}),
        (["a"], {"variables": ["B=jax", "B=torch"]}, {"a-jax": "a", "a-torch": "a"}),
    ],
)
def test_axes(folder, packages, options, meant):
    environments = quick_matrix(Path("repro.py"), packages, **options).environments
    assert {name: str(each.packages[0]) for name, each in environments.items()} == meant


def test_problems_name_their_option(folder):
    with pytest.raises(BadFile) as raised:
        quick_matrix(Path("no.py"), ["a=x"], python="3.1", as_of="soon", symptom="a|")
    places = [str(problem.where) for problem in raised.value.problems]
    assert places == ["--as-of", "--package", "--python", "--script", "--symptom"]
