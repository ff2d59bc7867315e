"""Numbers, durations, sizes, dates and regular expressions, as people type them."""

import math
import re
import warnings
from contextlib import suppress
from datetime import date, datetime
from typing import Literal

from harness.matrix import limits
from harness.matrix.nodes import Node, text_of, word_of

_DECIMAL = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_SECONDS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_LONGEST_TIMEOUT = 7 * 86400
_SMALLEST_MEMORY = 6 << 20  # Docker refuses less.
_DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")


def boolean(node: Node) -> bool:
    word = word_of(node, "true or false").lower()
    if word not in ("true", "yes", "on", "false", "no", "off", "none"):
        raise node.refusal(f"{node} is neither true nor false.", "Write `true` or `false`.")
    return word in ("true", "yes", "on")


def count(node: Node, least: int, most: int) -> int:
    digits = re.fullmatch(r"([0-9]{1,9})(?:\.0*)?", word_of(node, "a whole number"))
    if not digits or not least <= int(digits[1]) <= most:
        remedy = f"Write a whole number from {least} to {most:,}."
        raise node.refusal(f"{node} is not a count that fits here.", remedy)
    return int(digits[1])


def number(node: Node) -> float:
    with suppress(ValueError):
        if math.isfinite(value := float(word_of(node, "a number").replace("\u2212", "-"))):
            return value
    remedy = "Write it like `0.5`, `1000` or `1e-6`, with no unit and no comma."
    raise node.refusal(f"{node} is not a finite number.", remedy)


def duration(node: Node) -> float:
    """Seconds."""
    text = word_of(node, "a duration").lower()
    text += "s" if re.fullmatch(_DECIMAL, text) else ""
    part = re.compile(rf"({_DECIMAL}) *([a-z]+) *")
    parts = part.findall(text)
    if part.sub("", text) or any(unit not in _SECONDS for _, unit in parts):
        remedy = "Write it like `90s`, `10m` or `1h30m`. A bare number is seconds."
        raise node.refusal(f"{node} is not a duration.", remedy)
    seconds: float = sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    if not 0 < seconds <= _LONGEST_TIMEOUT:
        raise node.refusal(f"{node} is out of range.", "Give more than 0s, and at most 7d.")
    return seconds


def size(node: Node) -> int:
    """Bytes. Units are powers of 1024 however they are spelt, as in Docker."""
    match = re.fullmatch(rf"({_DECIMAL}) *(?:([kmgt])i?)?b?", word_of(node, "a size").lower())
    if not match:
        raise node.refusal(f"{node} is not a size.", "Write it like `512m` or `2GiB`.")
    amount = float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")
    if not _SMALLEST_MEMORY <= amount <= 1 << 50:
        remedy = "Give 6m to 1024t, with its unit: a bare number is bytes."
        raise node.refusal(f"{node} is out of range for a container's memory.", remedy)
    return int(amount)


def day(node: Node) -> date | Literal["today"]:
    """Only spellings that leave no doubt about which number is the month."""
    text = word_of(node, "a date")
    if text.lower() == "today":
        return "today"
    text = re.sub(r"^([0-9]{4})([0-9]{2})([0-9]{2})$", r"\1 \2 \3", text)
    readings = set()
    for spelling in _DATE_FORMATS:
        with suppress(ValueError):
            readings.add(datetime.strptime(re.sub(r"[-/., ]+", " ", text), spelling).date())
    if len(readings) > 1:
        choices = " or ".join(f"`{reading}`" for reading in sorted(readings))
        raise node.refusal(f"{node} could be either of two days.", f"Write {choices}.")
    if not readings or min(readings).year < 2000:
        remedy = "Write year, month and day, like `2024-03-20`, or `today`."
        raise node.refusal(f"{node} is not a date.", remedy)
    return readings.pop()


def expression_text(node: Node) -> str:
    text = text_of(node, "a regular expression", limits.COMMAND_CHARACTERS).rstrip("\n")
    if "\b" in text:
        cause = "Between double quotes, YAML reads `\\b` as a backspace."
        raise node.refusal(cause, "Use single quotes.")
    return text


def expression(node: Node) -> re.Pattern[str]:
    text = expression_text(node)
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(text)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        remedy = "Put a backslash before each of `()[]*+?` that stands for itself."
        raise node.refusal(f"{node} is not a regular expression: {error}.", remedy) from error
