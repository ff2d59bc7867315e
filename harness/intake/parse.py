"""Everything that a report says, gathered from its parts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import date
from itertools import islice

from packaging.version import Version

from harness.intake import versions as listings
from harness.intake import versions as machine
from harness.intake import versions as printouts
from harness.intake.blocks import Layout, lay_out
from harness.intake.markdown import Line, split_lines
from harness.intake.packages import (
    CUDA,
    CUDNN,
    DRIVER,
    PLATFORM,
    PYTHON,
    Claim,
    PackageRanking,
    ReportedStatus,
    VersionSource,
    Vocabulary,
    covers,
    family,
    is_package_name,
    is_possible,
    numbers,
)
from harness.intake.prose import (
    is_about_a_move,
    prose_claims,
    sentences_in,
    stance_of_heading,
    with_headings,
)
from harness.intake.script import Script, read_script
from harness.intake.source import Report
from harness.intake.symptom import Symptom, read_symptom
from harness.intake.versions import (
    Dating,
    Fact,
    Field,
    field_claims,
    fields_in,
    read_date,
    without_examples,
)

# From all that a report says of versions, to the stack that fails and the one that works.


_MAX_OWNERS = 8
_MAX_SENTENCES = 1000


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
    read = {claim.line.number for claim in stated if claim.evidence < VersionSource.PROSE}
    prose = [x for x in layout.text if not listings.is_listing(x)]
    prose = [x for x in prose if x.number not in read or _has_a_stance(x)]
    interest = PackageRanking.of(layout, prose, imported, vocabulary)
    claims = _believable([*stated, *_said(prose, stated, interest, vocabulary)], layout)
    claims = with_headings(claims, layout.lines)
    suspects = interest.rank(claims)
    failing, working = _decide(claims)
    return Stacks(failing, _said_together(working, suspects), claims, suspects, interest.discussed)


def _stated(layout: Layout, fields: Sequence[Field], vocabulary: Vocabulary) -> list[Claim]:
    """What forms and tools say, as opposed to sentences."""
    return [
        *(claim for field in fields for claim in field_claims(field, vocabulary)),
        *listings.listed(layout.text, vocabulary),
        *listings.installed(layout.lines),
        *printouts.asked(layout.lines, vocabulary),
        *printouts.printed(layout.lines),
    ]


def _said(
    prose: Sequence[Line], stated: Sequence[Claim], interest: PackageRanking, vocabulary: Vocabulary
) -> list[Claim]:
    """Read twice: the versions that have names show whose the others are."""
    sentences = list(islice(sentences_in(prose), _MAX_SENTENCES))
    named = [
        *stated,
        *(x for sentence in sentences for x in prose_claims(sentence, vocabulary, {})),
    ]
    some_version = {family(claim.subject): claim.version for claim in reversed(named)}
    known = {name: some_version.get(name) for name in interest.rank(named)[:_MAX_OWNERS]}
    return [claim for sentence in sentences for claim in prose_claims(sentence, vocabulary, known)]


def _believable(claims: Sequence[Claim], layout: Layout) -> list[Claim]:
    banners = {line.number for line in layout.lines if "nvidia-smi" in line.text.lower()}
    possible = [
        x for x in claims if is_package_name(x.subject) and is_possible(x.subject, x.version)
    ]
    return [claim for claim in possible if not printouts.is_from_the_banner(claim, banners)]


def _has_a_stance(line: Line) -> bool:
    text = without_examples(line.text)
    return stance_of_heading(text) is not ReportedStatus.USED or is_about_a_move(text)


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
    good = {claim.version for claim in claims if claim.stance is ReportedStatus.GOOD}
    bad = [claim for claim in claims if claim.stance is ReportedStatus.BAD]
    candidates = _without_slips([x for x in claims if x.stance is not ReportedStatus.GOOD])
    # A form is sometimes filled in after going back to the version that works.
    unrefuted = [x for x in candidates if x.stance is ReportedStatus.BAD or x.version not in good]
    if not unrefuted and not any(x.evidence < VersionSource.PROSE for x in candidates):
        return None
    best = (unrefuted or candidates)[0]
    if best.evidence is VersionSource.PROSE:
        best = next((x for x in bad if x.line.distance == best.line.distance), best)
    refinements = [x for x in candidates if covers(best.version, x.version) and not x.line.post]
    best = max([best, *refinements], key=lambda claim: len(numbers(claim.version)))
    return _as_built(best, candidates)


def _without_slips(claims: list[Claim]) -> list[Claim]:
    """`13.1`, where the rest of the report says `1.13`, is a slip."""
    for major, count in Counter(numbers(x.version)[0] for x in claims).most_common(1):
        if count > len(claims) / 2:
            return [claim for claim in claims if abs(numbers(claim.version)[0] - major) <= 3]
    return claims


def _as_built(best: Claim, claims: Iterable[Claim]) -> Claim:
    """Take the name and the local label from a listing: `tensorflow-gpu`, `+cu113`."""
    same = [claim for claim in claims if claim.version == best.version]
    listed = [claim.subject for claim in same if claim.evidence is VersionSource.LISTING]
    name = min(listed or [claim.subject for claim in same][:1], key=len, default=best.subject)
    return replace(best, subject=name, local=next((x.local for x in same if x.local), None))


def _working(claims: Sequence[Claim], failing: Claim | None) -> Claim | None:
    """Of the versions said to work, the last before the failing one, or else the first after it."""
    good = [claim for claim in claims if claim.stance is ReportedStatus.GOOD]
    if failing is None:
        return next((claim for claim in good if claim.line.distance < 2), None)
    good = [claim for claim in good if not covers(claim.version, failing.version)]
    good = [claim for claim in good if claim.line.distance == good[0].line.distance]
    older = [claim for claim in good if Version(claim.version) < Version(failing.version)]
    if older:
        return max(older, key=lambda claim: Version(claim.version))
    return min(good, key=lambda claim: Version(claim.version), default=None)


def _said_together(working: dict[str, Claim], suspects: Sequence[str]) -> dict[str, Claim]:
    """One stack that works, not a blend of every cure that the thread proposes."""
    rank = {name: index for index, name in enumerate(suspects)}

    def priority(claim: Claim) -> tuple[int, int]:
        return claim.line.post, rank.get(family(claim.subject), len(rank))

    ordered = sorted(working.items(), key=lambda item: priority(item[1]))
    return {name: claim for name, claim in ordered if claim.line.post == ordered[0][1].line.post}


# Everything that a report says, each thing with its line. Reading is pure, and guesses nothing.


KERAS_BACKENDS = ("tensorflow", "jax", "torch", "theano")


@dataclass(frozen=True)
class Findings:
    origin: str
    title: str
    stacks: Stacks
    script: Script | None
    symptom: Symptom | None
    dating: Dating | None
    gpu: Fact | None
    system: Fact | None
    backend: Fact | None

    @property
    def packages(self) -> Mapping[str, Claim]:
        return {name: claim for name, claim in self.stacks.failing.items() if name not in PLATFORM}

    def version(self, subject: str) -> str | None:
        claim = self.stacks.failing.get(subject)
        return claim.version if claim else None


def read_report(report: Report, today: date) -> Findings:
    lines = split_lines(report)
    layout = lay_out(lines)
    fields = list(fields_in(layout.text))
    script = read_script(layout.blocks)
    imported = script.packages if script else []
    vocabulary = Vocabulary([*imported, *listings.pinned_names(lines)])
    stacks = read_stacks(layout, fields, imported, vocabulary)
    opened = Dating(report.opened, "the day the issue was opened") if report.opened else None
    return Findings(
        origin=report.origin,
        title=next((line.text.strip("#* ") for line in layout.text if line.text), ""),
        stacks=stacks,
        script=script and _for_python(script, stacks.failing.get(PYTHON)),
        symptom=read_symptom(layout),
        dating=opened or read_date(lines, today),
        gpu=_gpu(layout, stacks),
        system=machine.read_system(layout.text, fields),
        backend=_backend(layout, stacks),
    )


def _for_python(script: Script, python: Claim | None) -> Script:
    """This interpreter cannot judge Python 2's `print x` and `xrange`."""
    if python and python.version.startswith("2"):
        gaps = [x for x in script.gaps if "Missing parentheses" not in x and "xrange" not in x]
        return replace(script, gaps=tuple(gaps))
    return script


def _gpu(layout: Layout, stacks: Stacks) -> Fact | None:
    if machine.denies_gpu(layout.lines):
        return None
    toolkit = stacks.failing.get(CUDA) or stacks.failing.get(CUDNN)
    named = Fact(f"{toolkit.subject} {toolkit.version}", toolkit.line.number) if toolkit else None
    return machine.read_gpu(layout.lines) or named


def _backend(layout: Layout, stacks: Stacks) -> Fact | None:
    """The backend that is set, or else the only one with a version, or else the first spoken of."""
    setting, spoken = machine.read_backend(layout.lines)
    if setting or "keras" not in {*stacks.failing, *stacks.suspects[:1]}:
        return setting
    versioned = [x for x in stacks.failing.values() if family(x.subject) in KERAS_BACKENDS]
    if len(versioned) == 1 and not (spoken and spoken.line < versioned[0].line.number):
        return Fact(family(versioned[0].subject), versioned[0].line.number)
    return spoken
