"""A dot plot in SVG: one row for each version, with its samples, its interval and the limits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from harness.report.axis import Axis, is_drawable
from harness.report.templating import template
from harness.report.wording import distinct_numbers, one_line

_PHONE_WIDTH = 340
_CHARACTER_WIDTH = 6.7
_MAX_LABEL = 22


@dataclass(frozen=True)
class Point:
    label: str
    value: float
    """NaN leaves the row without a mark."""
    samples: Sequence[float] = ()
    interval: tuple[float, float] | None = None
    caption: str = ""
    """Stands at the end of the row, in place of the value."""
    alarming: bool = False


@dataclass(frozen=True)
class Limit:
    value: float
    label: str


@dataclass(frozen=True)
class Plot:
    title: str
    points: Sequence[Point]
    limits: Sequence[Limit] = ()
    unit: str = ""
    """Follows each number on the axis."""


def inline_plot(plot: Plot) -> Markup:
    """An `<svg>` element for a page that includes `plot.css` and gives it a width."""
    frame = _Frame(plot)
    placement = {"style": f"padding: 0 {frame.right}px 0 {frame.left}px"}
    return Markup(template("plot.svg.j2").render(plot=plot, frame=frame, placement=placement))


def plot_file(plot: Plot) -> str:
    """An SVG document with its own style, for light and dark."""
    document = template("plot-file.svg.j2")
    return document.render(plot=plot, frame=_Frame(plot), width=720, margin=20)


class _Frame:
    """Where things go: down the page in pixels, and along the axis in per cent."""

    top = 40
    row_height = 26
    max_samples = 60

    def __init__(self, plot: Plot) -> None:
        self.axis = Axis.around(_values(plot))
        numbers = distinct_numbers([point.value for point in plot.points])
        self.labels = [_clipped(point.label) for point in plot.points]
        self.captions = [
            _clipped(point.caption or number + plot.unit)
            for point, number in zip(plot.points, numbers, strict=True)
        ]
        self.left = _width_of(self.labels) + 12
        self.right = _width_of([*self.captions, "log"]) + 16
        self.bottom = self.top + self.row_height * len(plot.points)
        self.height = self.bottom + 24
        self.ticks = self._ticks(plot.unit)

    def x(self, value: float) -> str | None:
        return None if math.isnan(value) else f"{self.axis.share(value):.1%}"

    def mark(self, value: float) -> str | None:
        """Like `x`, but a dot at the axis's end would pass infinity off as a number."""
        return self.x(value) if is_drawable(value) else None

    def _ticks(self, unit: str) -> list[tuple[str | None, str]]:
        values = self.axis.ticks()
        texts = [text + unit for text in distinct_numbers(values)]
        room = max(_PHONE_WIDTH - self.left - self.right, 100)
        stride = math.ceil((_width_of(texts) + 4) * len(texts) / room) or 1
        return list(zip(map(self.x, values), texts, strict=True))[::stride]


def _values(plot: Plot) -> Iterator[float]:
    yield from (limit.value for limit in plot.limits)
    for point in plot.points:
        yield from (point.value, *point.samples)
        # An interval from three samples can be vast. It runs off the axis, and squeezes nothing.
        reach = 6 * abs(point.value)
        yield from (end for end in point.interval or () if abs(end) <= reach and end > reach / 36)


def _clipped(text: str) -> str:
    """Names of one group differ at their ends, so the middle gives way."""
    text = one_line(text)
    return text if len(text) <= _MAX_LABEL else f"{text[:7]}…{text[8 - _MAX_LABEL :]}"


def _width_of(texts: Sequence[str]) -> int:
    return round(max(map(len, texts), default=0) * _CHARACTER_WIDTH)
