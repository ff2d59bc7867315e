"""The whole of `new`: read the report, propose, and add to the project."""

from contextlib import nullcontext
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from harness.intake import addition
from harness.intake.account import Account
from harness.intake.findings import read_report
from harness.intake.history import History
from harness.intake.proposal import propose
from harness.intake.source import Report
from harness.lock.index import PackageIndex


@dataclass(frozen=True)
class Request:
    matrix: Path
    today: date
    name: str | None = None
    as_of: date | None = None
    dry_run: bool = False


def new_from_report(report: Report, request: Request) -> Account:
    findings = read_report(report, request.today)
    history = History(None if request.dry_run else PackageIndex().releases)
    proposal = propose(findings, history, request.today, request.as_of)
    if history.has_failed:
        proposal.notes.guess("The package index did not answer, so no version was checked.")
    name = request.name or addition.name_for(report.name, findings.title)
    with nullcontext() if request.dry_run else addition.exclusively(request.matrix):
        planned = addition.prepare(
            proposal, request.matrix, name, must_be_so_named=bool(request.name)
        )
        if not request.dry_run:
            addition.write(planned)
    return Account(findings, proposal, planned, is_written=not request.dry_run)
