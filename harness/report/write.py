"""The report files that stand beside `results.json`."""

from pathlib import Path

from harness.files import write_text
from harness.report.junit import render_junit
from harness.results import Results


def write_reports(results: Results, folder: Path) -> None:
    """Write the reports into `folder`, which holds the logs."""
    write_text(folder / "junit.xml", render_junit(results))
