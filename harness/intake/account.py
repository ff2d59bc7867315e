"""What `new` tells its user, as text and as JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from harness.intake.addition import Addition
from harness.intake.catalogue import CUDA, CUDNN, DRIVER, PLATFORM, PYTHON, family
from harness.intake.claims import Claim, Stance, covers
from harness.intake.findings import Findings
from harness.intake.proposal import Proposal
from harness.matrix.model import GAP

_MAX_PACKAGES_SHOWN = 12


@dataclass(frozen=True)
class Found:
    what: str
    value: str
    line: int | None


@dataclass(frozen=True)
class Account:
    findings: Findings
    proposal: Proposal
    addition: Addition
    is_written: bool

    def as_json(self) -> dict[str, object]:
        findings, proposal, addition = self.findings, self.proposal, self.addition
        packages, script = findings.packages, findings.script
        return {
            "version": 1,
            **{subject: findings.version(subject) for subject in (PYTHON, CUDA, CUDNN)},
            "packages": {name: claim.version for name, claim in packages.items()},
            "script": script and script.code,
            "local_versions": {name: x.local for name, x in packages.items() if x.local},
            "good": self._said(Stance.GOOD),
            "bad": self._said(Stance.BAD),
            "driver": findings.version(DRIVER),
            "os": findings.system and findings.system.value,
            "env": {"KERAS_BACKEND": findings.backend.value} if findings.backend else {},
            "as_of": proposal.as_of and str(proposal.as_of),
            "symptom": proposal.symptom,
            "scenario": addition.scenario,
            "environments": {
                f"{addition.scenario}-{x.label}": x.keys for x in proposal.environments
            },
            "files": [str(addition.script), str(addition.matrix)],
            "written": self.is_written,
            "found": [vars(found) for found in self._found(packages)],
            "guessed": proposal.notes.guessed,
            "missing": proposal.notes.missing,
        }

    def as_text(self) -> str:
        notes, addition = self.proposal.notes, self.addition
        verb = "Wrote" if self.is_written else "Would write"
        sections = {
            f"Found in {self.findings.origin}": self._table() or ["No versions, code or symptom."],
            "Guessed": notes.guessed,
            "Missing": notes.missing,
            f"{verb} {addition.script}, and in {addition.matrix}": [
                f"{name}  (expect: {expected})" for name, expected in addition.expectations.items()
            ],
        }
        blocks = ["\n  ".join([title, *rows]) for title, rows in sections.items() if rows]
        return "\n\n".join([*blocks, self._next_step()])

    def _next_step(self) -> str:
        if not self.is_written:
            return "Nothing was written."
        matrix = str(self.addition.matrix)
        option = "" if matrix == "matrix.yaml" else f" --matrix {matrix}"
        has_gaps = GAP in f"{self.proposal.source}{[x.keys for x in self.proposal.environments]}"
        first = f"Fill in each {GAP}" if has_gaps else "Read the script"
        return f"{first}, then: harness build-and-run {self.addition.scenario}{option}"

    def _table(self) -> list[str]:
        packages = self.findings.packages
        rank = {name: index for index, name in enumerate(self.findings.stacks.suspects)}
        shown = sorted(packages, key=lambda name: rank[family(name)])[:_MAX_PACKAGES_SHOWN]
        rows = list(self._found({name: packages[name] for name in shown}))
        width = max((len(row.what) for row in rows), default=0)
        lines = [
            f"{f'line {row.line}' if row.line else '':<10} {row.what:<{width}}  {row.value}"
            for row in rows
        ]
        more = len(packages) - len(shown)
        return lines + ([f"and {more} more packages"] if more else [])

    def _found(self, packages: Mapping[str, Claim]) -> Iterator[Found]:
        findings, stacks = self.findings, self.findings.stacks
        platform = {name: stacks.failing[name] for name in PLATFORM if name in stacks.failing}
        for name, claim in {**packages, **platform}.items():
            local = f"+{claim.local}" if claim.local else ""
            yield Found(name, claim.version + local, claim.line.number)
        for name, claim in stacks.working.items():
            yield Found("works with", f"{name} {claim.version}", claim.line.number)
        for what, fact in (
            ("GPU", findings.gpu),
            ("system", findings.system),
            ("backend", findings.backend),
        ):
            if fact:
                yield Found(what, fact.value, fact.line)
        if dating := findings.dating:
            yield Found("date", f"{dating.day}, {dating.basis}", dating.line)
        if script := findings.script:
            yield Found("script", f"to line {script.span[1]}", script.span[0])
        if symptom := findings.symptom:
            yield Found("symptom", symptom.pattern, symptom.line)

    def _said(self, stance: Stance) -> dict[str, list[str]]:
        """By package. A report that names a version that works implies that its own does not."""
        stacks = self.findings.stacks
        failing = {family(name): claim for name, claim in stacks.failing.items()}
        claims = [claim for claim in stacks.claims if claim.stance is stance]
        if stance is Stance.BAD:
            claims = [*(stacks.failing[x] for x in stacks.working if x in stacks.failing), *claims]
        said: dict[str, dict[str, None]] = {}
        for claim in claims:
            own = failing.get(family(claim.subject))
            is_own = own is not None and covers(claim.version, own.version)
            if not (is_own and stance is Stance.GOOD):
                chosen = own if own and is_own else claim
                said.setdefault((own or claim).subject, {})[chosen.version] = None
        return {name: list(versions) for name, versions in said.items()}
