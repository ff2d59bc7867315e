"""A scenario's output: searched whole as it streams past, and kept only at its two ends."""

import codecs
import re
from collections.abc import Mapping
from contextlib import suppress

import regex

from harness.text import without_colour

KEPT_AT_EACH_END = 1 << 20
MAX_METRICS = 1000
_BLOCK = 1 << 18
# A symptom may span lines, and so two blocks.
_OVERLAP = 1 << 14
_SEARCH_SECONDS = 20
_METRIC_LINE = re.compile(r"^[ \t]*metric +([\w./-]{1,100}) *= *(\S{1,100})[ \t]*$", re.MULTILINE)


class Transcript:
    """`regex` can stop a pattern that would search for ever; that raises `TimeoutError`."""

    def __init__(self, symptom: str | None, patterns: Mapping[str, str]) -> None:
        self.size = 0
        self.symptom_line: str | None = None
        self.metrics: dict[str, float] = {}
        self._symptom = regex.compile(symptom, regex.MULTILINE) if symptom else None
        self._patterns = {name: regex.compile(p, regex.MULTILINE) for name, p in patterns.items()}
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head = self._tail = self._pending = self._searched = ""
        self._dropped = 0

    def feed(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._pending += self._decoder.decode(chunk)
        if len(self._pending) >= _BLOCK:
            cut = max(map(self._pending.rfind, "\n\r")) + 1 or len(self._pending)
            block, self._pending = self._pending[:cut], self._pending[cut:]
            self._take(block)

    def close(self) -> None:
        block, self._pending = self._pending + self._decoder.decode(b"", final=True), ""
        self._take(block)

    @property
    def text(self) -> str:
        gap = f"\n[... {self._dropped:,} characters left out ...]\n" if self._dropped else ""
        return self._head + gap + self._tail

    def _take(self, block: str) -> None:
        room = KEPT_AT_EACH_END - len(self._head)
        self._head += block[:room]
        tail = self._tail + block[room:]
        self._tail = tail[-KEPT_AT_EACH_END:]
        self._dropped += len(tail) - len(self._tail)
        self._search(without_colour(block).replace("\r\n", "\n").replace("\r", "\n"))

    def _search(self, block: str) -> None:
        text, start = self._searched + block, len(self._searched)
        self._searched = text[-_OVERLAP:]
        if self._symptom and self.symptom_line is None:
            # Position 1 keeps `^` from matching where the overlap cut a line.
            match = self._symptom.search(text, int(start == _OVERLAP), timeout=_SEARCH_SECONDS)
            if match:
                self.symptom_line = _line_around(text, match.start())
        if "metric " in block:
            for name, value in _METRIC_LINE.findall(block):
                if name not in self._patterns:
                    self._record(name, value)
        for name, pattern in self._patterns.items():
            for match in pattern.finditer(text, timeout=_SEARCH_SECONDS):
                if match.end() > start:
                    self._record(name, match[1 if pattern.groups else 0] or "")

    def _record(self, name: str, value: str) -> None:
        """The last value counts. One that is no number must not leave an earlier one standing."""
        self.metrics.pop(name, None)
        if len(self.metrics) < MAX_METRICS:
            with suppress(ValueError):
                self.metrics[name] = float(value)


def _line_around(text: str, position: int) -> str:
    start = max(text.rfind("\n", 0, position) + 1, position - 200)
    return text[start : start + 600].partition("\n")[0].strip()
