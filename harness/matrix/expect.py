"""From `expect`'s names and globs to one expectation for each environment."""

from collections.abc import Sequence

from harness.matrix.catalogue import Catalogue
from harness.matrix.model import Expectation
from harness.matrix.names import is_glob
from harness.matrix.nodes import Scalar
from harness.matrix.problems import Problems

Rule = tuple[Scalar, Expectation]


def resolve_expectations(
    rules: Sequence[Rule], environments: Sequence[str], catalogue: Catalogue, problems: Problems
) -> dict[str, Expectation]:
    """Names beat globs. Globs that disagree are a problem, unless a name settles it."""
    own = set(environments)
    named = {glob.text for glob, _ in rules if not is_glob(glob.text)}
    winners: dict[str, Rule] = {}
    for rule in rules:
        with problems.noting():
            for name in _covered(rule[0], own, catalogue):
                if name == rule[0].text or name not in named:
                    _check_agreement(name, winners.setdefault(name, rule), rule)
    return {name: winners[name][1] for name in environments if name in winners}


def _covered(glob: Scalar, own: set[str], catalogue: Catalogue) -> list[str]:
    covered = [name for name in catalogue.matching(glob) if name in own]
    if own and not covered and not catalogue.is_uncertain(glob):
        cause = f"The scenario does not run in {glob}."
        raise glob.refusal(cause, "Add it to the scenario's `environments`, or remove this line.")
    return covered


def _check_agreement(name: str, earlier: Rule, later: Rule) -> None:
    if earlier[1] != later[1]:
        cause = f"{earlier[0]} expects `{earlier[1]}` of {name}, and {later[0]} `{later[1]}`."
        raise later[0].refusal(cause, f"Narrow one of them, or add `{name}` itself: names win.")
