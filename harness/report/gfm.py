"""GitHub's Markdown. Foreign text goes in code, where it cannot link, mention or format."""

import html
import re
from collections.abc import Iterable, Sequence

from harness.report.wording import one_line, safe
from harness.text import shortened

_MAX_SPAN = 400


def code(text: str) -> str:
    text = shortened(one_line(text), _MAX_SPAN)
    if not text:
        return ""
    ticks = _backticks(text, least=1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def block(text: str, language: str = "text") -> str:
    text = safe(text)
    fence = _backticks(text, least=3)
    return f"{fence}{language}\n{text}\n{fence}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (headings, ["---"] * len(headings), *rows)
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def folded(summary: str, body: str) -> str:
    """`summary` is the report's own text."""
    return f"<details><summary>{html.escape(summary)}</summary>\n\n{body}\n\n</details>"


def _backticks(text: str, least: int) -> str:
    return "`" * max(least, *(len(run) + 1 for run in re.findall("`*", text)))
