"""Which packages the failing environment names. The date settles the rest."""

from harness.intake.catalogue import catalogue, family, is_framework, moved_by
from harness.intake.claims import Evidence
from harness.intake.findings import KERAS_BACKENDS, Findings
from harness.intake.notes import Notes
from harness.matrix.model import GAP

ANY = "*"
_SHORT_LIST = 6
_MAX_PACKAGES = 40
_UNDERPINNINGS = {"h5py", "jaxlib", "keras", "ml-dtypes", "protobuf", "scipy", "tokenizers"}


def select_packages(findings: Findings, notes: Notes) -> dict[str, str]:
    """By family, the chief suspect first."""
    reported = {family(name): claim.version for name, claim in findings.packages.items()}
    imported = findings.script.packages if findings.script else []
    kept = _worth_pinning(findings)
    wanted = [*findings.stacks.suspects[:1], *kept, *imported]
    if "keras" in wanted and not set(wanted) & set(KERAS_BACKENDS):
        backend = findings.backend.value if findings.backend else "tensorflow"
        wanted += [backend] if backend in KERAS_BACKENDS else []
    packages = {
        name: reported.get(name, ANY) for name in list(dict.fromkeys(wanted))[:_MAX_PACKAGES]
    }
    if unknown := _unversioned_subject(packages):
        packages[unknown] = GAP
        notes.miss(f"The version of {unknown} that fails.")
    if free := [name for name, version in packages.items() if version == ANY]:
        notes.guess(f"No version is given for {', '.join(free)}: `as_of` decides.")
    if strange := [name for name in free if name not in catalogue()]:
        notes.guess(
            f"Check that these imports are PyPI's packages of that name: {', '.join(strange)}."
        )
    if left := len(set(reported) - set(packages)):
        notes.guess(f"{left} of the listed packages seem unrelated, and are left out.")
    return packages


def _worth_pinning(findings: Findings) -> list[str]:
    stacks = findings.stacks
    claims = {family(name): claim for name, claim in findings.packages.items()}
    wanted = {*stacks.suspects[:1], *stacks.discussed, *map(family, stacks.working), "numpy"}
    if findings.backend:
        wanted.add(findings.backend.value)
    engines = [x for x in claims if x in KERAS_BACKENDS and claims[x].evidence is Evidence.FIELD]
    if not wanted & set(engines):
        wanted.update(engines[:1])
    wanted |= moved_by(wanted & set(claims)) & _UNDERPINNINGS
    if len(claims) <= _SHORT_LIST:
        wanted |= set(catalogue()) - (set(KERAS_BACKENDS) if engines else set())
    return [name for name in claims if name in wanted]


def _unversioned_subject(packages: dict[str, str]) -> str | None:
    """The package that the report is about, if its version is anyone's guess."""
    candidates = list(filter(is_framework, packages)) or list(packages)
    return candidates[0] if candidates and all(packages[x] == ANY for x in candidates) else None
