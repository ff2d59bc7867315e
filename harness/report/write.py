"""The report files that stand beside `results.json`."""

from pathlib import Path

from harness.files import write_text
from harness.report.html import render_page
from harness.report.junit import render_junit
from harness.report.markdown import render_markdown
from harness.results import Results


def write_reports(results: Results, folder: Path) -> None:
    """Write the reports into `folder`, which holds the logs."""
    write_text(folder / "junit.xml", render_junit(results))
    write_text(folder / "report.md", render_markdown(results))
    write_text(folder / "report.html", render_page(results, folder))
