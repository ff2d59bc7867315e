"""A dot plot in SVG: one row for each version, with its samples, its interval and the limits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from harness.report.axis import Axis, is_drawable
from harness.report.templating import template
from harness.report.wording import distinct_numbers, one_line

WIDTH = 480
ROW_HEIGHT = 26
MAX_SAMPLES = 60
_CHARACTER_WIDTH = 6.7
_MAX_LABEL = 24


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
    """An `<svg>` element for a page that includes `plot.css`."""
    return Markup(template("plot.svg.j2").render(plot=plot, frame=_Frame(plot)))


def plot_file(plot: Plot) -> str:
    """An SVG document with its own style, for light and dark."""
    return template("plot.svg.j2").render(plot=plot, frame=_Frame(plot), standalone=True)


class _Frame:
    """Where things go."""

    width = WIDTH
    row_height = ROW_HEIGHT
    max_samples = MAX_SAMPLES
    top = 40

    def __init__(self, plot: Plot) -> None:
        self.axis = Axis.around(_values(plot))
        numbers = distinct_numbers([point.value for point in plot.points])
        self.labels = [_clipped(point.label) for point in plot.points]
        self.captions = [
            _clipped(point.caption or number + plot.unit)
            for point, number in zip(plot.points, numbers, strict=True)
        ]
        self.left = _width_of(self.labels) + 12
        self.right = WIDTH - _width_of(self.captions) - 12
        self.bottom = self.top + ROW_HEIGHT * len(plot.points)
        self.ticks = self._ticks(plot.unit)

    def x(self, value: float) -> float | None:
        if math.isnan(value):
            return None
        return round(self.left + self.axis.share(value) * (self.right - self.left), 1)

    def mark(self, value: float) -> float | None:
        """Like `x`, but a dot at the axis's end would pass infinity off as a number."""
        return self.x(value) if is_drawable(value) else None

    def _ticks(self, unit: str) -> list[tuple[float, str]]:
        values = self.axis.ticks()
        texts = [text + unit for text in distinct_numbers(values)]
        needed = (_width_of(texts) + 8) * len(texts)
        stride = math.ceil(needed / (self.right - self.left)) or 1
        return list(zip(values, texts, strict=True))[::stride]


def _values(plot: Plot) -> Iterator[float]:
    yield from (limit.value for limit in plot.limits)
    for point in plot.points:
        yield from (point.value, *point.samples)
        # An interval from three samples can be vast. It runs off the axis, and squeezes nothing.
        reach = 4 * abs(point.value)
        yield from (end for end in point.interval or () if abs(end) <= reach and end > reach / 16)


def _clipped(text: str) -> str:
    """Names of one group differ at their ends, so the middle gives way."""
    text = one_line(text)
    return text if len(text) <= _MAX_LABEL else f"{text[:7]}…{text[8 - _MAX_LABEL :]}"


def _width_of(texts: Sequence[str]) -> int:
    return round(max(map(len, texts), default=0) * _CHARACTER_WIDTH)
