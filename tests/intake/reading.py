"""Short ways for the tests to read a report."""

import textwrap
from datetime import date

from harness.intake.parse import read_report
from harness.intake.source import Report

TODAY = date(2025, 6, 1)


def read(text):
    return read_report(Report("report.txt", textwrap.dedent(text).lstrip("\n")), TODAY)


def failing(text):
    return {name: claim.version for name, claim in read(text).stacks.failing.items()}


def working(text):
    return {name: claim.version for name, claim in read(text).stacks.working.items()}
