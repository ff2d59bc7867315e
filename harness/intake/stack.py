"""From all that a report says of versions, to the stack that fails and the one that works."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from harness.intake import listings
from harness.intake.catalogue import DRIVER, PLATFORM, Vocabulary, family
from harness.intake.claims import Claim, Evidence, Stance, covers, is_possible, numbers
from harness.intake.fields import Field, field_claims, without_examples
from harness.intake.interest import Interest
from harness.intake.layout import Layout
from harness.intake.markup import Line
from harness.intake.prose import prose_claims, sentences_in
from harness.intake.stance import stance_of_heading

_TEMPLATE_HEADING = re.compile(r"\b(?:expected|describe|if|reproduce|bug)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Stacks:
    failing: Mapping[str, Claim]
    """By subject: packages, and python, cuda, cudnn and driver."""
    working: Mapping[str, Claim]
    """What differs in the stack that is said to work."""
    claims: Sequence[Claim]
    suspects: Sequence[str]
    """The packages that the report is about, the likeliest first."""
    discussed: Set[str]
    """The packages that its sentences and tracebacks name, as opposed to its lists."""


def read_stacks(
    layout: Layout, fields: Sequence[Field], imported: Sequence[str], vocabulary: Vocabulary
) -> Stacks:
    stated = _stated(layout, fields, vocabulary)
    read = {claim.line.number for claim in stated if claim.evidence < Evidence.PROSE}
    text = [x for x in layout.text if not listings.is_listing(x)]
    text = [x for x in text if x.number not in read or _has_a_stance(x)]
    sentences = list(sentences_in(text))
    interest = Interest.of(layout, text, imported, vocabulary)
    named = [claim for sentence in sentences for claim in prose_claims(sentence, vocabulary, {})]
    suspects = interest.rank([*stated, *named])
    some_version = {family(x.subject): x.version for x in reversed([*stated, *named])}
    known = {name: some_version.get(name) for name in suspects[:8]}
    said = [claim for sentence in sentences for claim in prose_claims(sentence, vocabulary, known)]
    claims = [claim for claim in (*stated, *said) if is_possible(claim.subject, claim.version)]
    suspects = interest.rank(claims)
    failing, working = _decide(claims)
    return Stacks(failing, _said_together(working, suspects), claims, suspects, interest.discussed)


def _stated(layout: Layout, fields: Sequence[Field], vocabulary: Vocabulary) -> list[Claim]:
    """What forms and tools say, as opposed to sentences."""
    claims = [
        *(claim for field in fields for claim in field_claims(field, vocabulary)),
        *listings.listed(layout.text, vocabulary),
        *listings.asked(layout.lines, vocabulary),
        *listings.printed(layout.lines),
        *listings.installed(layout.lines),
    ]
    stances = dict(_under_headings(layout.lines, {claim.line.number for claim in claims}))
    return [
        replace(claim, stance=stances.get(claim.line.number, Stance.USED))
        if claim.evidence < Evidence.PATH
        else claim
        for claim in claims
    ]


def _under_headings(lines: Sequence[Line], with_versions: set[int]) -> Iterator[tuple[int, Stance]]:
    """The stance that a heading such as "Works with:" gives to the list beneath it."""
    stance, has_begun = Stance.USED, False
    for line in lines:
        text = without_examples(line.text)
        if line.number in with_versions:
            has_begun = True
            yield line.number, stance
        elif text.endswith(":") or (text.startswith("#") and not line.fence):
            last_clause = text.rpartition(". ")[2].rpartition(" but ")[2]
            is_template = len(last_clause) > 80 or _TEMPLATE_HEADING.search(last_clause)
            stance = Stance.USED if is_template else stance_of_heading(last_clause)
            has_begun = False
        elif not line.fence and (len(text) > 60 or (has_begun and not text)):
            stance = Stance.USED


def _has_a_stance(line: Line) -> bool:
    return (
        len(line.text) < 300 and stance_of_heading(without_examples(line.text)) is not Stance.USED
    )


def _decide(claims: Sequence[Claim]) -> tuple[dict[str, Claim], dict[str, Claim]]:
    by_family: dict[str, list[Claim]] = {}
    for claim in sorted(claims, key=lambda x: (x.line.distance, x.evidence, x.line.number)):
        by_family.setdefault(family(claim.subject), []).append(claim)
    # Other people's machines count only if the reporter describes none.
    reach = 1 if any(x.line.distance < 2 and x.subject not in PLATFORM for x in claims) else 2
    failing, working = {}, {}
    for name, group in by_family.items():
        bad = _failing([claim for claim in group if claim.line.distance <= reach])
        if bad:
            failing[bad.subject] = bad
        if name != DRIVER and (good := _working(group, bad)):
            working[bad.subject if bad else good.subject] = good
    return failing, working


def _failing(claims: Sequence[Claim]) -> Claim | None:
    good = {claim.version for claim in claims if claim.stance is Stance.GOOD}
    bad = [claim for claim in claims if claim.stance is Stance.BAD]
    candidates = [x for x in claims if x.stance is not Stance.GOOD]
    # A form is sometimes filled in after going back to the version that works.
    unrefuted = [x for x in candidates if x.stance is Stance.BAD or x.version not in good]
    if not unrefuted and not any(x.evidence < Evidence.PROSE for x in candidates):
        return None
    best = (unrefuted or candidates)[0]
    if best.evidence is Evidence.PROSE:
        best = next((x for x in bad if x.line.distance == best.line.distance), best)
    refinements = [x for x in candidates if covers(best.version, x.version) and not x.line.post]
    best = max([best, *refinements], key=lambda claim: len(numbers(claim.version)))
    return _as_built(best, candidates)


def _as_built(best: Claim, claims: Iterable[Claim]) -> Claim:
    """Take the name and the local label from a listing: `tensorflow-gpu`, `+cu113`."""
    same = [claim for claim in claims if claim.version == best.version]
    listed = [claim.subject for claim in same if claim.evidence is Evidence.LISTING]
    name = min(listed or [claim.subject for claim in same][:1], key=len, default=best.subject)
    return replace(best, subject=name, local=next((x.local for x in same if x.local), None))


def _working(claims: Sequence[Claim], failing: Claim | None) -> Claim | None:
    """Of the versions said to work, the last before the failing one, or else the first after it."""
    good = [claim for claim in claims if claim.stance is Stance.GOOD]
    if failing is None:
        return next((claim for claim in good if claim.line.distance < 2), None)
    good = [claim for claim in good if not covers(claim.version, failing.version)]
    good = [claim for claim in good if claim.line.distance == good[0].line.distance]
    older = [claim for claim in good if numbers(claim.version) < numbers(failing.version)]
    if older:
        return max(older, key=lambda claim: numbers(claim.version))
    return min(good, key=lambda claim: numbers(claim.version), default=None)


def _said_together(working: dict[str, Claim], suspects: Sequence[str]) -> dict[str, Claim]:
    """One stack that works, not a blend of every cure that the thread proposes."""
    rank = {name: index for index, name in enumerate(suspects)}

    def priority(claim: Claim) -> tuple[int, int]:
        return claim.line.post, rank.get(family(claim.subject), len(rank))

    ordered = sorted(working.items(), key=lambda item: priority(item[1]))
    return {name: claim for name, claim in ordered if claim.line.post == ordered[0][1].line.post}
