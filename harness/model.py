"""What a matrix file means. Everything after the reader sees only these values."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Literal

from harness.errors import Location

DEFAULT_BASE = "debian:12-slim"
DEFAULT_PLATFORM = "linux/amd64"
LATEST = "latest"
PLACEHOLDER = "FILL-ME"
"""The placeholder for a version or a script that nobody has supplied yet."""

Expectation = Literal["pass", "fail", "timeout", "any"]
SHELL = ("sh", "-c")
"""How the command of a scenario begins if it is a line for the shell."""
_TIME_WORDS = frozenset(
    {"seconds", "second", "secs", "sec", "s", "ms", "us", "ns", "minutes", "time", "runtime"}
    | {"elapsed", "duration", "latency", "throughput", "speed", "fps", "qps"}
)


@dataclass(frozen=True)
class GitSource:
    """The location of a package in a git repository. An empty `revision` is the default branch."""

    url: str
    revision: str = ""
    subdirectory: str = ""

    @property
    def key(self) -> str:
        """A short hash that identifies the source in a lock, since locks hold no URLs."""
        return hashlib.sha256(str(self).encode()).hexdigest()[:12]

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        folder = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        return f"git+{self.url}{revision}{folder}"


@dataclass(frozen=True)
class Requirement:
    """A package to install. `specifier` is a PEP 440 range, `LATEST`, or "" for any version."""

    name: str
    specifier: str = ""
    extras: tuple[str, ...] = ()
    marker: str = ""
    where: Location | None = field(default=None, compare=False)
    git: GitSource | None = None
    """Where it is built from, if it is no release. It then has no `specifier`."""
    hashes: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The SHA-256 of each file that the user's own lock allows."""
    only_if_needed: bool = field(default=False, compare=False, repr=False)
    """True for an override from a file, which does not ask for the package."""

    @property
    def exact(self) -> str | None:
        """The pinned version, or None if the specifier is not an exact pin."""
        pin = re.fullmatch(r"===?([^,*]+)", self.specifier)
        return pin[1] if pin else None

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        specifier = " (latest)" if self.specifier == LATEST else self.specifier
        if self.git:
            specifier = f" @ {self.git}"
        marker = f" ; {self.marker}" if self.marker else ""
        return f"{self.name}{extras}{specifier}{marker}"


@dataclass(frozen=True)
class ProjectSnapshot:
    """A copy of a project's source, and the state of its git checkout at that moment."""

    folder: Path
    commit: str | None
    dirty: bool
    root: Path | None = None
    """The copy of the whole repository, if `folder` is part of one and may link into it."""


@dataclass(frozen=True)
class Project:
    """The user's own package, which is built from source and installed last."""

    path: Path
    extras: tuple[str, ...] = ()
    snapshot: ProjectSnapshot | None = None

    @property
    def folder(self) -> Path:
        """The folder to read the project's files from: its snapshot, if it has one."""
        return self.snapshot.folder if self.snapshot else self.path


@dataclass(frozen=True)
class Index:
    """A package index, with the packages that must be taken from it."""

    name: str
    url: str
    """Empty for the host's default index."""
    packages: tuple[str, ...]
    flat: bool = False
    """Whether it is one page of links to files, as `--find-links` takes."""
    also: Literal["listed", "all"] | None = None
    """What else comes only from it: the names that it lists, or all that no other index takes."""


@dataclass(frozen=True)
class SourceBan:
    """A setting in a user's file, such as `--only-binary`, that rules out source releases."""

    name: str
    """The package, or empty for every one."""
    setting: str
    where: Location
    unless_pinned: bool = False
    """True where wheels are only preferred, so that an exact version may still be built."""


@dataclass(frozen=True)
class Environment:
    """What to install in one image, as the matrix asks for it and before it is locked."""

    name: str
    python: str | None = None
    packages: tuple[Requirement, ...] = ()
    requirements: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()
    """From `-c` lines of the requirements file: they bound a package without asking for it."""
    project: Project | None = None
    overrides: tuple[Requirement, ...] = ()
    omit: tuple[str, ...] = ()
    as_of: date | Literal["today"] | None = None
    cuda: str | None = None
    """A version or `auto`; None where the file says `none`."""
    cudnn: str | None = None
    """A version, `auto` or `none`; None where the file leaves it out."""
    conda: tuple[str, ...] = ()
    """Match specs, such as `pygpu=0.7.6`."""
    apt: tuple[str, ...] = ()
    indexes: tuple[Index, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    base: str = DEFAULT_BASE
    platform: str = DEFAULT_PLATFORM
    placeholders: tuple[str, ...] = ()
    """One sentence for each placeholder left in it, with its file and line."""
    where: Location | None = field(default=None, compare=False)
    group: str = field(default="", compare=False, repr=False)
    axes: tuple[tuple[str, str], ...] = field(default=(), compare=False, repr=False)
    """Its value on each of its group's axes, such as `("numpy", "1.26")`. Only reports use it."""
    requires_python: str = ""
    """The Pythons that its files allow, as a specifier. It counts where `python` is None."""
    warnings: tuple[str, ...] = ()
    """What its files say that could be followed only in part."""
    declared: tuple[Requirement, ...] = field(default=(), repr=False)
    """What its lock files were made from. Only `upgrade` needs it, to keep the ranges."""
    build_network: tuple[str, ...] = ()
    """The packages whose builds from source may use the network. They still get no login."""
    source_bans: tuple[SourceBan, ...] = ()
    resolution: Literal["highest", "lowest"] | None = None
    pre: bool | None = None
    """Whether pre-releases count. Here and in `resolution`, None leaves it to the files."""
    allowed_pythons: str = field(default="", compare=False, repr=False)
    """Like `requires_python`, but kept beside `python`. Only remedies use it."""
    interpreter: Path | None = None
    """A Python that is already on this machine, to use as it is in place of installing one."""
    may_clash: tuple[str, ...] = ()
    """The packages that are allowed to install a file that another package has too."""

    @property
    def is_lowest(self) -> bool:
        return self.resolution == "lowest"


@dataclass(frozen=True)
class Attachment:
    """A host file or folder to copy into a run, and its path relative to the working folder."""

    source: Path
    target: str


@dataclass(frozen=True)
class HubModel:
    """A model repository on the Hugging Face Hub. An empty `revision` is its main branch."""

    name: str
    revision: str = ""
    commit: str = ""
    """What `revision` is locked to. Empty until then."""
    is_strangers: bool = False
    """Whether a bug report asks for it, so that it gets no token and has a size limit."""
    where: Location | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name


@dataclass(frozen=True)
class Tolerance:
    """The absolute and relative amounts by which a value may differ from the baseline's."""

    abs: float = 0.0
    rel: float = 0.0


@dataclass(frozen=True)
class CompareRule:
    """An output that must match the baseline's."""

    output: str
    """`stdout`, or a glob under `$HARNESS_OUTPUT`."""
    tolerance: Tolerance = Tolerance()


@dataclass(frozen=True)
class MetricRule:
    """The bounds on one number that a scenario prints."""

    name: str
    max: float | None = None
    min: float | None = None
    max_ratio: float | None = None
    min_ratio: float | None = None
    tolerance: Tolerance | None = None
    pattern: str | None = None

    @property
    def is_ratio(self) -> bool:
        return self.max_ratio is not None or self.min_ratio is not None

    @property
    def needs_baseline(self) -> bool:
        return self.is_ratio or self.tolerance is not None

    @property
    def limits_time(self) -> bool:
        """Whether the rule bounds a duration or a speed, judging by the metric's name."""
        is_bounded = self.min is not None or self.max is not None or self.tolerance is not None
        return is_bounded and not _TIME_WORDS.isdisjoint(re.split(r"[^a-z]+", self.name.lower()))


@dataclass(frozen=True, order=True)
class Cell:
    """One cell of the test matrix: the names of a scenario and of the environment it runs in."""

    scenario: str
    environment: str

    def __str__(self) -> str:
        return f"{self.scenario} in {self.environment}"


@dataclass(frozen=True)
class ScenarioSnapshot:
    """Copies of a scenario's script and `files`, as they were when an experiment began."""

    files: Mapping[str, Path] = field(repr=False)
    """By their paths in the working folder."""
    files_digest: str
    data_stamp: str


@dataclass(frozen=True)
class Scenario:
    """What to run, in which environments, and how to judge it."""

    name: str
    command: tuple[str, ...]
    """The whole argument list: `python SCRIPT ARGS...`, `sh -c TEXT`, or a list as given."""
    script: Attachment | None = None
    files: tuple[Attachment, ...] = ()
    data: tuple[Attachment, ...] = ()
    environments: tuple[str, ...] = ()
    """Names, with globs expanded and the baseline included, in the matrix's order."""
    gpus: int = 0
    timeout: float = 600.0
    memory: int | None = None
    """Bytes; None leaves the bound to the scheduler."""
    network: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    symptom: str | None = None
    metrics: tuple[MetricRule, ...] = ()
    baseline: str | None = None
    repeat: int = 1
    max_pairs: int = 30
    input: Cell | None = None
    expect: Mapping[str, Expectation] = field(default_factory=dict)
    """By environment name, with globs expanded."""
    placeholders: tuple[str, ...] = ()
    where: Location | None = field(default=None, compare=False)
    tools: tuple[Requirement, ...] = ()
    """Packages that only this scenario needs. They are no part of the environment."""
    compare: tuple[CompareRule, ...] = ()
    snapshot: ScenarioSnapshot | None = None
    models: tuple[HubModel, ...] = ()
    finds_models: bool = False
    """Record the models that the script asks for, even if `models` is empty. Triage sets it."""
    is_profiled: bool = False
    """Whether `explain` is measuring where the time goes."""

    def expected(self, environment: str) -> Expectation:
        return self.expect.get(environment, "pass")

    @property
    def model_commits(self) -> dict[str, str]:
        """Each model's locked commit, or the revision asked for if it is not locked yet."""
        return {model.name: model.commit or model.revision for model in self.models}

    @property
    def needs_baseline(self) -> bool:
        return bool(self.compare) or any(rule.needs_baseline for rule in self.metrics)

    @property
    def is_timed(self) -> bool:
        """Whether any of the scenario's metrics is judged as a ratio to the baseline's value."""
        # Such a ratio needs paired, isolated runs.
        return any(rule.is_ratio for rule in self.metrics)

    @property
    def runs_alone(self) -> bool:
        """Whether the scenario's result depends on timing, so nothing may run alongside it."""
        limits_time = any(rule.limits_time for rule in self.metrics)
        may_time_out = "timeout" in self.expect.values()
        return self.is_timed or self.is_profiled or limits_time or may_time_out


@dataclass(frozen=True)
class Matrix:
    """The environments and scenarios of a project, by name."""

    root: Path
    """The folder that paths are relative to, and that holds `images/` and `pins/`."""
    environments: Mapping[str, Environment]
    scenarios: Mapping[str, Scenario]
    path: Path | None = None
    """None for a matrix made from command-line options."""
