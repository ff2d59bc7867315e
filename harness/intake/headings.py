"""The stance that a heading such as "Works with:" gives to the versions beneath it."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from harness.intake.claims import Claim, Evidence, Stance
from harness.intake.fields import without_examples
from harness.intake.markup import Line
from harness.intake.stance import stance_of_heading

_SHORT = 60
_FROM_A_TEMPLATE = re.compile(r"\b(?:expected|describe|if|reproduce|bug)\b", re.IGNORECASE)


def with_headings(claims: Sequence[Claim], lines: Sequence[Line]) -> list[Claim]:
    items = {claim.line.number for claim in claims if _is_an_item(claim)}
    stances = dict(_stances(lines, items))
    return [
        replace(claim, stance=stances[claim.line.number]) if _is_an_item(claim) else claim
        for claim in claims
    ]


def _is_an_item(claim: Claim) -> bool:
    is_brief = len(claim.line.text) <= _SHORT and not claim.line.text.endswith((":", "."))
    is_listed = claim.evidence is not Evidence.PROSE or is_brief
    return claim.stance is Stance.USED and claim.evidence is not Evidence.PATH and is_listed


def _stances(lines: Sequence[Line], items: Set[int]) -> Iterator[tuple[int, Stance]]:
    """A heading holds until the next one, or the end of its list."""
    stance, has_begun = Stance.USED, False
    for line in lines:
        text = line.text.rstrip("*")
        if line.number in items:
            has_begun = True
            yield line.number, stance
        elif text.endswith(":") or (text.startswith("#") and not line.fence):
            stance, has_begun = _stance_of(without_examples(text)), False
        elif not line.fence and (len(text) > _SHORT or (has_begun and not text)):
            stance = Stance.USED


def _stance_of(heading: str) -> Stance:
    last_clause = heading.rpartition(". ")[2].rpartition(" but ")[2]
    if len(last_clause) > 80 or _FROM_A_TEMPLATE.search(last_clause):
        return Stance.USED
    return stance_of_heading(last_clause)
