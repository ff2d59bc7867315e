"""The answer, for a terminal."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from harness.bisect.answer import Answer
from harness.bisect.plot import bars, sweep_plot
from harness.bisect.table import lock_remarks, pin_sentence, step_rows
from harness.report.wording import one_line

_STYLES = {"good": "green", "bad": "red", "skip": "yellow"}


def summary(answer: Answer) -> RenderableType:
    """The sentence comes last, where the eye is once the table has scrolled by."""
    parts: list[RenderableType] = [_table(*step_rows(answer)), ""]
    if answer.sweep:
        plot = sweep_plot(answer.sweep, answer.rules)
        parts += [_table(["sweep", "", one_line(plot.title)], bars(plot)), ""]
    parts += [Text(one_line(note)) for note in (*lock_remarks(answer), *answer.notes)]
    parts.append(Text(one_line(answer.sentence), style="bold"))
    if answer.pin:
        parts.append(Text(one_line(pin_sentence(answer.pin))))
    return Group(*parts)


def _table(headings: list[str], rows: list[list[str]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(cell), style=_STYLES.get(cell, "")) for cell in row))
    return table
