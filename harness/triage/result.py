"""What a triage found: the document that `triage --json` prints."""

from typing import Literal

from harness.bisect.result import Culprit, Workaround
from harness.explain.result import Explanation
from harness.intake.source import Linked, Report
from harness.report.format import code
from harness.search.session import SearchResult
from harness.stored import Record, digest
from harness.text import printable, without_logins
from harness.triage.hypothesis import Attempt

Outcome = Literal["blamed", "not-a-regression", "not-reproduced", "incomplete"]

_EXIT_CODES = {"blamed": 0, "not-a-regression": 1, "not-reproduced": 1, "incomplete": 3}


class PackageVersion(Record):
    """One release of a package."""

    name: str
    version: str


class ReportIdentity(Record):
    """The file name or URL of a triaged bug report, and a hash of its text."""

    origin: str
    """Its file name or URL, or empty for standard input."""
    digest: str
    """A digest of its text."""

    @classmethod
    def of(cls, report: Report) -> "ReportIdentity":
        origin = "" if report.origin == "standard input" else report.origin
        return cls(origin=printable(without_logins(origin)), digest=digest(report.text))


class Triage(SearchResult):
    """The result of `harness triage`."""

    outcome: Outcome
    sentence: str
    culprits: tuple[Culprit, ...] = ()
    release: Culprit | None = None
    """The guilty release, where the culprit is a commit of it."""
    fixed_in: PackageVersion | None = None
    """The first later release that is confirmed to be good."""
    still_broken_in: PackageVersion | None = None
    """With no fix found: the newest release that was seen to have the bug."""
    may_be_fixed_later: bool = False
    """Whether there are releases after `still_broken_in`, which could not be judged."""
    pin: Workaround | None = None
    missing: tuple[str, ...] = ()
    """What to ask the reporter."""
    is_confirmed: bool = False
    """Whether the report shows that the behaviour is wrong. If not, it is only known to change."""
    evidence: str = ""
    """The symptom, the ratio, a diff of the outputs, or why the triage could not go on."""
    repairs: tuple[str, ...] = ()
    repaired_by: tuple[str, ...] = ()
    """The names of the repairs that it took to see the bug."""
    notes: tuple[str, ...] = ()
    script: str | None = None
    matrix: str | None = None
    command: str | None = None
    """Shell lines that run the script on the first bad stack with uv alone."""
    models: dict[str, str] = {}
    """The commit of each model that the script was given."""
    data: dict[str, str] = {}
    """Where each file that the script was given is, by its name in the working folder."""
    explanation: Explanation | None = None
    """With `--explain`: the shrunk script, and where in the culprit the change lies."""
    report: ReportIdentity | None = None

    def _exit_code_if_complete(self) -> int:
        return _EXIT_CODES[self.outcome]


class Stop(Exception):
    """Raised to end a triage that found no culprit. It carries questions for the reporter.

    `ran` is the attempt to show in the issue comment. `reason` is supporting output, such as a log.
    """

    def __init__(
        self,
        outcome: Outcome,
        sentence: str,
        *missing: str,
        ran: Attempt | None = None,
        reason: str = "",
    ) -> None:
        super().__init__(sentence)
        self.outcome: Outcome = outcome
        self.sentence = sentence
        self.missing = missing
        self.ran = ran
        self.reason = reason


def offers(linked: Linked) -> list[str]:
    """Name the report's first few links that were not followed, and say how to go on without."""
    return [
        f"Is the script, or a file for it, at {code(url)}? It was not fetched, because {why}. "
        "Triage takes a saved script as `--script`, and files as `--data`."
        for url, why in list(linked.not_followed.items())[:3]
    ]
