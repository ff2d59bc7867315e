"""Checks that each `input` is a cell that exists, and that none waits for itself."""

from collections.abc import Mapping

from harness.matrix.catalogue import Catalogue
from harness.matrix.model import Scenario
from harness.matrix.nodes import Scalar
from harness.matrix.problems import Problems, suggestion


def check_inputs(
    inputs: Mapping[str, Mapping[str, Scalar]],
    scenarios: Mapping[str, Scenario],
    catalogue: Catalogue,
    problems: Problems,
) -> None:
    for source in inputs.values():
        with problems.noting():
            _check_cell(source["scenario"], source["environment"], scenarios, catalogue)
    sources = {name: source["scenario"] for name, source in inputs.items()}
    visited: set[str] = set()
    for start in sources:
        with problems.noting():
            _check_chain(start, sources, visited)


def _check_cell(
    name: Scalar, environment: Scalar, scenarios: Mapping[str, Scenario], catalogue: Catalogue
) -> None:
    if name.text not in scenarios:
        raise name.refusal(f"No scenario is named {name}.", suggestion(name.text, scenarios))
    runs_in = scenarios[name.text].environments
    if catalogue.one(environment) and runs_in and environment.text not in runs_in:
        remedy = f"Add it to the `environments` of {name}, or name one of those."
        raise environment.refusal(f"{name} does not run in {environment}.", remedy)


def _check_chain(name: str, sources: Mapping[str, Scalar], visited: set[str]) -> None:
    chain = []
    while name in sources and name not in visited:
        visited.add(name)
        chain.append(name)
        name = sources[name].text
    if name in chain:
        circle = " needs ".join([*chain[chain.index(name) :], name])
        cause = f"Inputs go in a circle: {circle}."
        raise sources[name].refusal(cause, "Let the scenario that writes first have no `input`.")
