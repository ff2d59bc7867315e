"""From a report's traceback or warning to a pattern that matches it on another machine."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.failure import CHAINED, EXCEPTION, TRACEBACK_HEADER
from harness.intake.blocks import Layout
from harness.intake.markdown import Line

_MAX_LENGTH = 110
_MAX_EXCEPTIONS = 20
_WRAPPER = re.compile(
    r"Graph execution error|in user code|in converted code|Exception encountered when calling"
    r"|\d+ root error\(s\) found|Caught \w+ in |backend='\w+' raised"
)
_WRAPPED_DETAIL = re.compile(r"Node: '|Exception encountered when calling|\d+ root error")
_WELL_KNOWN = re.compile(
    r"(?:'[\w.]+' object|module '[\w.]+') has no attribute '\w+'|No module named '[\w.]+'"
    r"|cannot import name '\w+'|got an unexpected keyword argument '\w+'|CU[A-Z]+_STATUS_[A-Z_]+"
)
_WARNING = re.compile(
    r"\b(?P<kind>[A-Z]\w{0,40}Warning: )|\bWARNING(?::\w+:|:? +)"
    r"|(?:: |^)(?P<level>[WEF])(?:\d{4} [\d:. ]{8,40}| )\S{1,200}:\d+\] "
)
_NOISE = re.compile(
    r"Unable to register cu|TF-TRT|dlerror|dlopen|All log messages before|computation placer"
    r"|failed call to cuInit|NUMA node|oneDNN|No GPU/TPU found|CPU supports instructions"
)
_CRASH = re.compile(r"segfault|segmentation fault|core dumped|SIG(?:SEGV|ABRT)", re.IGNORECASE)
_VARYING = re.compile(
    r"(?P<object><.{0,200}? at 0x[0-9a-fA-F]+>|\{\{[^{}]{0,200}\}\}|\{[^{}]{0,200}\})"
    r"|(?P<path>(?<![^\s'\"(\[=])(?:[A-Za-z]:[\\/]|~?/|\.{1,2}/|\w+://)[^\s'\",)\]]+)"
    r"|(?P<address>\b0x[0-9a-fA-F]+)|(?P<number>(?<![A-Za-z\d])\d+(?:\.\d+)*)|(?P<space>\s{2,})"
)
_STAND_INS = {
    "object": ".*",
    "path": r"\S+",
    "address": "0x[0-9a-fA-F]+",
    "number": r"[\d.]+",
    "space": r"\s+",
}


@dataclass(frozen=True)
class Symptom:
    pattern: str
    line: int


def read_symptom(layout: Layout) -> Symptom | None:
    """What the first post shows, or else the reporter's replies; never another's fault."""
    for distance in (0, 1):
        lines = [x for x in layout.outside_code if x.distance == distance and x.text]
        prose = " ".join(x.text for x in layout.text if x.distance == distance)
        found = (_exception(lines), _well_known(lines), _warnings(lines, prose), _named(lines))
        if symptom := next((symptom for kind in found for symptom in kind), None):
            return symptom
        if _CRASH.search(prose):
            break
    return None


def generalise(message: str) -> str:
    """A pattern for the message's first sentence, whatever its paths, addresses and numbers."""
    message = re.split(r"(?<=[\w)'\"\]]{2})\. |`$| \[Op:| \(/| \([A-Z]:\\", message)[0]
    pieces, length, position = [], 0, 0
    for match in (*_VARYING.finditer(message), None):
        literal = message[position : match.start() if match else None]
        if length + len(literal) > _MAX_LENGTH:
            pieces.append(_escape(literal[: _MAX_LENGTH - length].rpartition(" ")[0]))
            break
        pieces.append(_escape(literal))
        if match is None or len(pieces) > 12 or (match["object"] and ".*" in pieces):
            break
        pieces.append(_STAND_INS[match.lastgroup or "space"])
        length, position = length + len(literal), match.end()
    return _without_loose_ends(pieces)


def _without_loose_ends(pieces: list[str]) -> str:
    for end in (0, -1):
        while pieces and (pieces[end] in _STAND_INS.values() or not re.search(r"\w", pieces[end])):
            del pieces[end]
    return re.sub(r"(?:\\[.(\[]|[ :,=])+$", "", "".join(pieces)[:400]).strip()


def _escape(text: str) -> str:
    escaped = re.sub(r"([\\.^$*+?()\[\]{}|])", r"\\\1", text)
    return "".join(x if x.isprintable() and x != "\ufffd" else "." for x in escaped)


def _exception(lines: Sequence[Line]) -> Iterator[Symptom]:
    """The exception that ended the first traceback, or else the first that the report quotes."""
    raised = [(i, match) for i, line in enumerate(lines) if (match := _raised(line))]
    start = next((i for i, line in enumerate(lines) if TRACEBACK_HEADER.search(line.text)), 0)
    raised = [pair for pair in raised if pair[0] >= start] or raised
    raised.sort(key=lambda pair: pair[0] == 0 and pair[1].start() > 0)  # Titles paraphrase.
    for index, match in raised[:_MAX_EXCEPTIONS]:
        if index != raised[-1][0] and any(
            CHAINED.match(x.text) for x in lines[index + 1 : index + 4]
        ):
            continue
        line = lines[index]
        message = _message(line, match)
        if _WRAPPER.search(message[:80]) and (inner := _wrapped(lines[index : index + 400])):
            yield inner
        elif pattern := generalise(message):
            joint = ": " if re.match(r"\w", message) and message[:3] == pattern[:3] else ":.*"
            yield Symptom(f"{match[1]}{joint}{pattern}", line.number)
        elif match[1] not in ("Error", "Exception"):
            yield Symptom(rf"\b{match[1]}\b", line.number)


def _raised(line: Line) -> re.Match[str] | None:
    for match in EXCEPTION.finditer(line.text.rstrip("*")):
        lead = line.text[: match.start()]
        is_source = re.search(r"\b(?:except|raise|class) [\w(, ]*$", lead[-60:])
        is_word = match[1] in ("Error", "Fail", "Unsupported") and "." not in match[0]
        if not is_source and not is_word and (":" in match[0] or not lead.strip("E* ")):
            return match
    return None


def _message(line: Line, match: re.Match[str]) -> str:
    message = line.text[match.end() :].strip("* ")
    lead = line.text[: match.start()].rstrip("*")
    if 'File "' in lead:  # A traceback that lost its line breaks: stop where the next line began.
        return re.split(r"(?<=[^:]) (?=[A-Z][a-z]+ )|(?<=\w): (?=[a-z]+ \w+: )", message)[0]
    if lead.endswith("`"):
        return message.partition("` ")[0]
    if lead.endswith(('"', "'")):
        return message.rpartition(lead[-1])[0] or message
    return message


def _wrapped(lines: Sequence[Line]) -> Symptom | None:
    """The real fault under a framework's catch-all, which every other fault would match too."""
    is_next = bool(_WRAPPED_DETAIL.search(lines[0].text))
    for line in lines[1:]:
        match = _raised(line)
        message = line.text[match.end() :] if match else re.sub(r"^\(\d+\) ", "", line.text)
        if _WRAPPED_DETAIL.search(message):
            is_next = True
        elif (match or is_next) and not _WRAPPER.search(message):
            pattern = generalise(message)
            return Symptom(pattern, line.number) if len(pattern) > 8 else None
    return None


def _well_known(lines: Sequence[Line]) -> Iterator[Symptom]:
    for line in lines:
        if match := _WELL_KNOWN.search(line.text):
            yield Symptom(_escape(match[0]), line.number)


def _named(lines: Sequence[Line]) -> Iterator[Symptom]:
    """An exception that the title names, where the report quotes no message."""
    for line in lines[:1] if lines and not lines[0].post else ():
        for word in re.findall(r"[A-Z]\w+", line.text):
            if EXCEPTION.fullmatch(word) and not word.istitle():
                yield Symptom(rf"\b{word}\b", line.number)


def _warnings(lines: Sequence[Line], prose: str) -> Iterator[Symptom]:
    """Logs are full of warnings. One counts if it is fatal, or if the reporter points at it."""
    is_pointed_at = bool(re.search(r"\b(?:warn(?:s|ings?)\b|Warnings? )", prose))
    title = set(re.findall(r"[a-z]{5,}", lines[0].text.lower())) if lines else set()
    found = []
    for line in lines:
        match = _WARNING.search(line.text)
        if match and not _NOISE.search(line.text):
            pattern = generalise((match["kind"] or "") + line.text[match.end() :])
            echo = len(title & set(re.findall(r"[a-z]{5,}", pattern.lower())))
            if len(pattern) > 12 and (match["level"] == "F" or is_pointed_at or echo > 2):
                found.append((match["level"] != "F", -echo, line.number, pattern))
    return (Symptom(pattern, number) for *_, number, pattern in sorted(found))
