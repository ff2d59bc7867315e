"""Everything that a report says, each thing with its line. Reading is pure, and guesses nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date

from harness.intake import listings, machine
from harness.intake.catalogue import CUDA, CUDNN, PLATFORM, PYTHON, Vocabulary, family
from harness.intake.claims import Claim
from harness.intake.dates import Dating, read_date
from harness.intake.fields import fields_in
from harness.intake.layout import Layout, lay_out
from harness.intake.machine import Fact
from harness.intake.markup import split_lines
from harness.intake.script import Script, read_script
from harness.intake.source import Report
from harness.intake.stack import Stacks, read_stacks
from harness.intake.symptom import Symptom, read_symptom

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
