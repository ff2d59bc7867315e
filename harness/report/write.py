"""The report files that are written beside `results.json`. A new format is a line in `FORMATS`."""

from collections.abc import Callable
from pathlib import Path

from harness.files import write_text
from harness.report import html, junit, markdown
from harness.results import Results

FORMATS: dict[str, Callable[[Results, Path], str]] = {
    "junit.xml": lambda results, _: junit.render_junit(results),
    "report.md": lambda results, _: markdown.render_markdown(results),
    "report.html": html.render_page,
}
"""By file name, a function from the results and the folder of their logs to the file's text."""


def write_reports(results: Results, folder: Path) -> None:
    """Write every report into `folder`, which holds the logs."""
    for name, render in FORMATS.items():
        write_text(folder / name, render(results, folder))
