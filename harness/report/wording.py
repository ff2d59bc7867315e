"""Numbers and foreign text, spelled the same way in every report."""

import math
from collections.abc import Mapping, Sequence

from harness.matrix.model import MetricRule
from harness.text import printable, without_logins
from harness.verdict.model import MetricResult


def safe(text: str) -> str:
    """Text from a log or a matrix file, with no control character and no login."""
    return without_logins(printable(text))


def one_line(text: str) -> str:
    return " ".join(safe(text).split())


def number(value: float, digits: int = 3) -> str:
    """Rounded to significant digits, with an exponent only for the very large or small."""
    if math.isnan(value):
        return "NaN"
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value:,.{digits}g}"


def distinct_numbers(values: Sequence[float]) -> list[str]:
    """With enough digits to tell the least from the greatest, as a tolerance of 1e-6 needs."""
    finite = list(filter(math.isfinite, values)) or [0.0]
    size, spread = max(map(abs, finite)), max(finite) - min(finite)
    digits = math.ceil(math.log10(size / spread)) + 2 if 0 < spread < size else 3
    return [number(value, min(max(digits, 3), 15)) for value in values]


def times(ratio: float) -> str:
    return f"{number(ratio)}x" if math.isfinite(ratio) else number(ratio)


def ratio_with_interval(metric: MetricResult) -> str:
    """Such as `41.2x (30.1 to 56.4)`; empty where nothing was compared."""
    if metric.ratio is None:
        return ""
    if metric.interval is None:
        return times(metric.ratio)
    low, high = metric.interval
    return f"{times(metric.ratio)} ({number(low)} to {number(high)})"


def duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"


def rule_in_words(rule: MetricRule) -> str:
    """Such as `at most 3x the baseline`."""
    bounds = (
        ("at least {}", rule.min),
        ("at most {}", rule.max),
        ("at least {}x the baseline", rule.min_ratio),
        ("at most {}x the baseline", rule.max_ratio),
    )
    phrases = [phrase.format(number(value, 6)) for phrase, value in bounds if value is not None]
    if rule.tolerance:
        slack = f"abs {number(rule.tolerance.abs)}, rel {number(rule.tolerance.rel)}"
        phrases.append(f"close to the baseline ({slack})")
    return " and ".join(phrases) or "is reported"


def host_in_words(host: Mapping[str, str | int | list[str]]) -> list[str]:
    return [
        f"{name.replace('_', ' ')}: {', '.join(value) if isinstance(value, list) else value}"
        for name, value in host.items()
        if value not in ("", [])
    ]
