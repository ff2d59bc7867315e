"""What differs between two environments."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self, get_args

from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.lock.model import Lock
from harness.results import CellResult, EnvironmentRecord, Results, ScenarioRecord

# What differs between two environments, with the likeliest cause of a regression first.


Kind = Literal["package", "python", "cuda", "variable", "conda", "debian", "system"]
Step = Literal["major", "minor", "changed", "removed", "added", "patch"]
"""From the most suspicious to the least."""
Why = Literal["asked for", "in the traceback", "numerical stack", "dependency", "tooling"]
"""From the most suspicious to the least."""

_NUMERICAL = re.compile(
    r"(tf-)?keras.*|tensorflow(-cpu|-gpu|-probability)?|torch.*|jax.*|flax|optax|theano.*|triton"
    r"|numpy|scipy|pandas|scikit-learn|numba|ml-dtypes|h5py|protobuf|onnx.*|transformers"
    r"|nvidia-.*|cuda.*|cudnn|nccl|mkl.*|(lib)?(open)?blas"
)
_TOOLING = re.compile(r"pip|setuptools|wheel|packaging|(ca-)?certifi(cates)?|tzdata|pytz")
_IMPORTED = re.compile(r"(?:site|dist)-packages/(\w+)")
_FIRST_CALENDAR_VERSION = 1990


@dataclass(frozen=True)
class EnvironmentParts:
    """The parts of an environment that can be compared, each by name."""

    parts: Mapping[Kind, Mapping[str, str | None]] = field(default_factory=dict)
    named: tuple[str, ...] = ()

    @classmethod
    def of_lock(cls, lock: Lock, base: str | None = None, project: str | None = None) -> Self:
        stack = lock.cuda
        conda = (*lock.interpreter, *lock.conda, *(stack.conda if stack else ()))
        wheels = (*lock.packages, *(stack.wheels + stack.lent if stack else ()))
        parts: dict[Kind, Mapping[str, str | None]] = {
            "package": {wheel.name: wheel.version for wheel in wheels},
            "python": {"python": lock.python},
            "variable": lock.env,
            "conda": {each.name: each.version for each in conda if each.name != "python"},
            "debian": dict.fromkeys(lock.apt, "installed"),
            "system": {"platform": lock.platform, "base": base, "project": project},
        }
        if stack:
            omitted = ", ".join(sorted(stack.omit)) or None
            parts["cuda"] = {"cuda": stack.cuda, "cudnn": stack.cudnn, "omit": omitted}
        return cls(parts, lock.named)

    @classmethod
    def of_cell(cls, cell: CellResult, record: EnvironmentRecord) -> Self:
        parts: dict[Kind, Mapping[str, str | None]] = {
            "package": package_versions(cell, record),
            "python": {"python": record.python},
            "cuda": {"cuda": record.cuda, "cudnn": record.cudnn},
            "variable": record.env,
            "conda": {name: value for name, value in record.conda.items() if name != "python"},
            "debian": record.debian,
            "system": {
                "base": record.base,
                "device": cell.device,
                "driver": cell.gpu.driver if cell.gpu else None,
                "cards": ", ".join(cell.gpu.cards) if cell.gpu else None,
            },
        }
        return cls(
            parts, (*record.named, record.checkout.name) if record.checkout else record.named
        )

    def distance(self, other: "EnvironmentParts") -> int:
        """How many parts differ."""
        return len({(kind, name) for kind, name, _ in self._entries ^ other._entries})

    @cached_property
    def _entries(self) -> set[tuple[Kind, str, str]]:
        return {
            (kind, name, value)
            for kind, values in self.parts.items()
            for name, value in values.items()
            if value is not None
        }


def package_versions(cell: CellResult, record: EnvironmentRecord) -> dict[str, str]:
    """A checkout is given by its commit, as its version number would pass for a release."""
    checkout = record.checkout
    if checkout is None:
        return cell.packages
    version = f"checkout {checkout.commit[:12]}" if checkout.commit else "checkout"
    if checkout.dirty:
        version += ", edited"
    return {**cell.packages, canonicalize_name(checkout.name): version}


@dataclass(frozen=True)
class Difference:
    kind: Kind
    name: str
    before: str | None
    after: str | None
    step: Step
    why: Why

    @property
    def title(self) -> str:
        """The name, with its kind where the name alone could be a Python package's."""
        plain = self.kind in ("package", "python") or self.name in ("cuda", "cudnn")
        return self.name if plain else f"{self.name} ({self.kind})"


def differences(
    before: EnvironmentParts, after: EnvironmentParts, log: str = ""
) -> list[Difference]:
    """Most suspicious first. A traceback in `log` casts suspicion on the packages in it."""
    named = {canonicalize_name(name) for name in (*before.named, *after.named)}
    traced = {canonicalize_name(name) for name in _IMPORTED.findall(log)}
    found = []
    for kind, name, old, new in _changes(before, after):
        step = _step(kind, old, new)
        why = _why(kind, canonicalize_name(name), step, named=named, traced=traced)
        found.append(Difference(kind, name, old, new, step, why))
    return sorted(found, key=_suspicion)


def _changes(
    before: EnvironmentParts, after: EnvironmentParts
) -> Iterator[tuple[Kind, str, str | None, str | None]]:
    for kind in get_args(Kind):
        old, new = before.parts.get(kind, {}), after.parts.get(kind, {})
        for name in old.keys() | new.keys():
            if old.get(name) != new.get(name):
                yield kind, name, old.get(name), new.get(name)


def _step(kind: Kind, before: str | None, after: str | None) -> Step:
    if before is None or after is None:
        return "added" if before is None else "removed"
    if kind in ("variable", "system"):
        return "changed"
    try:
        old, new = Version(before), Version(after)
    except ValueError:
        return "changed"
    if old.major != new.major:
        return "minor" if min(old.major, new.major) >= _FIRST_CALENDAR_VERSION else "major"
    if old.minor != new.minor:
        return "minor"
    # From 2.1.0+cpu to 2.1.0+cu118 is another build altogether.
    return "patch" if old.local == new.local else "changed"


def _why(kind: Kind, name: str, step: Step, *, named: Set[str], traced: Set[str]) -> Why:
    if kind in ("cuda", "variable") or name in named or (kind == "python" and step != "patch"):
        return "asked for"
    if (kind, name) == ("system", "project"):
        return "asked for"
    if kind == "system":
        return "dependency" if name == "base" else "numerical stack"
    if kind == "package" and name in traced:
        return "in the traceback"
    if _NUMERICAL.fullmatch(name):
        return "numerical stack"
    return "tooling" if _TOOLING.fullmatch(name) else "dependency"


_RANKS = {word: rank for order in (Why, Step, Kind) for rank, word in enumerate(get_args(order))}


def _suspicion(each: Difference) -> tuple[int, int, int, str]:
    return _RANKS[each.why], _RANKS[each.step], _RANKS[each.kind], each.name


# Which cell each cell is best compared with.


@dataclass(frozen=True)
class Comparison:
    """A cell, and the one to compare it with."""

    cell: CellResult
    environment: EnvironmentRecord
    scenario: ScenarioRecord
    reference: "Comparison | None" = None

    @property
    def is_baseline(self) -> bool:
        return self.cell.environment == self.scenario.baseline

    @cached_property
    def setup(self) -> EnvironmentParts:
        return EnvironmentParts.of_cell(self.cell, self.environment)

    def differences(self) -> list[Difference]:
        if self.reference is None:
            return []
        return differences(self.reference.setup, self.setup, self.cell.excerpt)


def findings_by_scenario(results: Results) -> dict[str, list[Comparison]]:
    scenarios: dict[str, list[Comparison]] = {}
    no_environment, no_scenario = EnvironmentRecord(), ScenarioRecord()
    for cell in results.cells:
        environment = results.environments.get(cell.environment, no_environment)
        scenario = results.scenarios.get(cell.scenario, no_scenario)
        scenarios.setdefault(cell.scenario, []).append(Comparison(cell, environment, scenario))
    return {name: list(_with_references(findings)) for name, findings in scenarios.items()}


def _with_references(findings: Sequence[Comparison]) -> Iterator[Comparison]:
    """A cell that did not pass gets the nearest that did. Any other gets the baseline."""
    baselines = {each.cell.device: each for each in findings if each.is_baseline and _built(each)}
    passes = {at: each for at, each in enumerate(findings) if each.cell.status == "pass"}
    passes = {at: each for at, each in passes.items() if _built(each)}
    for position, finding in enumerate(findings):
        baseline = baselines.get(finding.cell.device) or next(iter(baselines.values()), None)
        if finding.cell.status == "pass" or not passes:
            reference = baseline
        else:
            reference = _nearest(finding, position, passes)
        if reference and reference is not finding and _built(finding):
            yield replace(finding, reference=reference)
        else:
            yield finding


def _nearest(finding: Comparison, position: int, passes: dict[int, Comparison]) -> Comparison:
    """The one with the fewest differences; of equals, the baseline, the last before, the next."""

    def remoteness(at: int) -> tuple[int, bool, bool, int]:
        distance = finding.setup.distance(passes[at].setup)
        return distance, not passes[at].is_baseline, at > position, abs(at - position)

    return passes[min(passes, key=remoteness)]


def _built(finding: Comparison) -> bool:
    """An image that was never built has no packages, which must not read as all removed."""
    return bool(finding.cell.image or finding.cell.packages)
