"""Turning a report's traceback or warning into a pattern that matches it on another machine."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from harness.intake.blocks import Layout
from harness.intake.markdown import PostKind, ReportLine
from harness.run.failure import CHAINED, EXCEPTION, TRACEBACK_HEADER, Failure

_MAX_LENGTH = 110
_MAX_EXCEPTIONS = 20
# A framework's catch-all messages, and the lines after which the real message comes.
_WRAPPER = re.compile(
    r"Graph execution error|in user code|in converted code|Exception encountered when calling"
    r"|(?<!\d)\d+ root error\(s\) found|Caught \w+ in |backend='\w+' raised"
    r"|Failed in \w+ mode pipeline"
)
_WRAPPED_DETAIL = re.compile(
    r"Node: '|Exception encountered when calling|(?<!\d)\d+ root error|Failed in \w+ mode pipeline"
)
# Messages that people quote without the exception's name.
_WELL_KNOWN = re.compile(
    r"(?:'[\w.]+' object|module '[\w.]+') has no attribute '\w+'|No module named '[\w.]+'"
    r"|cannot import name '\w+'|got an unexpected keyword argument '\w+'|CU[A-Z]+_STATUS_[A-Z_]+"
)
_WARNING = re.compile(
    r"\b(?P<kind>[A-Z]\w{0,40}Warning:(?: |$))|\bWARNING(?::\w+:|:? +)"
    r"|(?:: |^)(?P<level>[WEF])(?:\d{4} [\d:. ]{8,40}| )\S{1,200}:\d+\] "
)
# Warnings that healthy runs print too.
_NOISE = re.compile(
    r"Unable to register cu|TF-TRT|dlerror|dlopen|All log messages before|computation placer"
    r"|failed call to cuInit|NUMA node|oneDNN|No GPU/TPU found|CPU supports instructions"
)
_SIGNALS = {
    "SIGSEGV": re.compile(r"seg(?:mentation)? ?fault|SIGSEGV|exit code 139", re.IGNORECASE),
    "SIGABRT": re.compile(r"Fatal Python error: Aborted|Aborted \(core dumped\)|SIGABRT"),
    "SIGBUS": re.compile(r"Bus error|SIGBUS"),
    "SIGFPE": re.compile(r"Floating point exception|SIGFPE"),
}
# How IPython marks the failing line of each frame.
_ARROW = re.compile(r"-+> ?\d+ +(\S.*)")
# The heading of a form's last section, whose dumps print warnings that have no part in the bug.
_VERSION_DUMP = re.compile(
    r"(?:#+|\*\*).*\b(?:versions?|system info\w*|environment|show_versions)\b", re.IGNORECASE
)
# The parts of a message that differ between machines, and the wildcard for each.
_VARYING = re.compile(
    r"(?P<object><.{0,200}? at 0x[0-9a-fA-F]+>|\{\{[^{}]{0,200}\}\}|\{[^{}]{0,200}\}"
    r"|<(?:\w+\.)+[A-Z]\w*[: ][^<>]{0,200}>"  # such as a tensor, which each release prints its way
    r"|(?<= )(?:\.\.\.|\u2026)(?= ))"  # Reporters cut long messages short.
    r"|(?P<path>(?<![^\s'\"(\[=])(?:[A-Za-z]:[\\/]|~?/|\.{1,3}/|\w+://)[^\s'\",)\]]+)"
    r"|(?P<address>\b0x[0-9a-fA-F]+)|(?P<number>(?<![A-Za-z\d])\d+(?:\.\d+)*)|(?P<space>\s{2,})"
)
_WILDCARDS = {
    "object": ".*",
    "path": r"\S+",
    "address": "0x[0-9a-fA-F]+",
    "number": r"[\d.]+",
    "space": r"\s+",
}


@dataclass(frozen=True)
class ReportedSymptom:
    pattern: str
    line: int
    wrapper: str = ""
    """The exception's class, where the pattern is of a message that it wraps."""
    is_only_named: bool = False
    """Whether a sentence names the exception, and no output shows it."""
    is_cut_short: bool = False
    """Whether a traceback names the exception, and ends before its message."""
    failing_lines: tuple[str, ...] = ()
    """The lines of code at which such a traceback points."""

    @property
    def is_only_a_class(self) -> bool:
        """Whether the pattern would match any other exception of the same class."""
        return self.is_only_named or self.is_cut_short

    def describes(self, failure: Failure) -> bool:
        """Return whether a failure has the reported class, and arose where the report shows."""
        # A compiler's error may wrap the reported one, and quote it as `Class: message`.
        if not re.search(f"{self.pattern}:", f"{failure.type}: {failure.message}"):
            return False
        sources = "\n".join(frame.source for frame in failure.frames)
        return not self.failing_lines or any(line in sources for line in self.failing_lines)


def read_symptom(layout: Layout) -> ReportedSymptom | None:
    """Return a regex for the error or warning that the bug's reporter describes."""
    for kind in (PostKind.FIRST, PostKind.REPORTERS_REPLY):
        lines = [x for x in layout.outside_code if x.post_kind == kind and x.text]
        text = [x for x in layout.text if x.post_kind == kind and x.text]
        prose = " ".join(x.text for x in text if not x.fence)
        raised = list(_exceptions(lines))
        found = chain(
            _signals([x for x in lines if x.fence or x.text.startswith("Fatal Python")]),
            (each for each in raised if not each.is_only_named),
            _well_known(lines),
            _cut_short(lines),
            _warnings(list(_outside_version_dumps(lines)), prose),
            _signals(lines),
            (each for each in raised if each.is_only_named),
            _named([x for x in text if not x.fence and not x.post]),
        )
        if symptom := next(found, None):
            return symptom
    return None


def shown_exceptions(layout: Layout) -> list[ReportedSymptom]:
    """Return a regex for each exception in the output quoted in the report's first post."""
    lines = [line for line in layout.outside_code if line.text and not line.post]
    return [each for each in _exceptions(lines) if not each.is_only_named]


def generalise(message: str) -> str:
    """Return a pattern for a message's first sentence, with wildcards for paths and numbers."""
    message = re.split(r"(?<=[\w)'\"\]]{2})\. |`$| \[Op:| \(/| \([A-Z]:\\", message)[0]
    pieces, length, position = [], 0, 0
    for match in (*_VARYING.finditer(message), None):
        literal = message[position : match.start() if match else None]
        if length + len(literal) > _MAX_LENGTH:
            pieces.append(escape(literal[: _MAX_LENGTH - length].rpartition(" ")[0]))
            break
        pieces.append(escape(literal))
        if match is None or len(pieces) > 12 or (match["object"] and ".*" in pieces):
            break
        pieces.append(_WILDCARDS[match.lastgroup or "space"])
        length, position = length + len(literal), match.end()
    return _without_loose_ends(pieces)


def _without_loose_ends(pieces: list[str]) -> str:
    """Join regex fragments, dropping leading and trailing wildcards and punctuation."""
    for end in (0, -1):
        while pieces and (pieces[end] in _WILDCARDS.values() or not re.search(r"\w", pieces[end])):
            del pieces[end]
    return re.sub(r"(?:\\[.(\[]|[ :,=])+$", "", "".join(pieces)[:400]).strip()


def escape(text: str) -> str:
    """Escape text for a regex, with fewer backslashes than `re.escape`, to keep it readable."""
    escaped = re.sub(r"([\\.^$*+?()\[\]{}|])", r"\\\1", text)
    return "".join(x if x.isprintable() and x != "\ufffd" else "." for x in escaped)


def _exceptions(lines: Sequence[ReportLine]) -> Iterator[ReportedSymptom]:
    """Yield a regex for each exception in the lines. If there is a traceback, start from there."""
    raised = []
    for index, line in enumerate(lines):
        if match := _raised(line):
            raised.append((index, match))
    start = next((i for i, line in enumerate(lines) if TRACEBACK_HEADER.search(line.text)), 0)
    raised = [(index, match) for index, match in raised if index >= start] or raised
    for index, match in raised[:_MAX_EXCEPTIONS]:
        is_handled = any(CHAINED.match(line.text) for line in lines[index + 1 : index + 4])
        if is_handled and index != raised[-1][0]:
            continue
        line, name = lines[index], match[1]
        message = _message(line, match)
        if _is_paraphrased(line, match, is_title=index == 0 and len(lines) > 1):
            yield ReportedSymptom(rf"\b{name}\b", line.number, is_only_named=True)
        elif _WRAPPER.search(message[:80]) and (inner := _wrapped(lines[index : index + 400])):
            yield replace(inner, wrapper=name)
        elif pattern := generalise(message):
            starts_alike = re.match(r"\w", message) and message[:3] == pattern[:3]
            yield ReportedSymptom(name + (": " if starts_alike else ":.*") + pattern, line.number)
        elif name not in ("Error", "Exception"):
            yield ReportedSymptom(rf"\b{name}\b", line.number)


def _is_paraphrased(line: ReportLine, match: re.Match[str], is_title: bool) -> bool:
    """Return whether an exception is mentioned in prose, as opposed to pasted from a log."""
    lead = line.text[: match.start()]
    if line.fence or 'File "' in lead or match[1] in ("Error", "Exception"):
        return False
    return is_title or bool(re.search(r"[a-z] (?:an? )?$", lead))


def _raised(line: ReportLine) -> re.Match[str] | None:
    """Return the regex match for an exception in a log line, ignoring `except` and `raise` code."""
    for match in EXCEPTION.finditer(line.text.rstrip("*")):
        lead = line.text[: match.start()]
        is_source = re.search(r"\b(?:except|raise|class) [\w(, ]*$", lead[-60:])
        is_word = match[1] in ("Error", "Fail", "Unsupported") and "." not in match[0]
        if not is_source and not is_word and (":" in match[0] or not lead.strip("E* ")):
            return match
    return None


def _message(line: ReportLine, match: re.Match[str]) -> str:
    """Return the message after an exception's name in a line, up to any closing quote mark."""
    message = line.text[match.end() :].strip("* ")
    lead = line.text[: match.start()].rstrip("*")
    if 'File "' in lead:  # A traceback that lost its line breaks: stop where the next line began.
        return re.split(r"(?<=[^:]) (?=[A-Z][a-z]+ )|(?<=\w): (?=[a-z]+ \w+: )", message)[0]
    if lead.endswith("`"):
        return message.partition("` ")[0]
    if lead.endswith(('"', "'")):
        return message.rpartition(lead[-1])[0] or message
    return message


def _wrapped(lines: Sequence[ReportLine]) -> ReportedSymptom | None:
    """Return the underlying error from a generic wrapper error like "Graph execution error"."""
    is_next = bool(_WRAPPED_DETAIL.search(lines[0].text))
    for line in lines[1:]:
        match = _raised(line)
        message = line.text[match.end() :] if match else re.sub(r"^\(\d+\) ", "", line.text)
        if _WRAPPED_DETAIL.search(message):
            is_next = True
        elif (match or is_next) and not _WRAPPER.search(message):
            pattern = generalise(message)
            return ReportedSymptom(pattern, line.number) if len(pattern) > 8 else None
    return None


def _well_known(lines: Sequence[ReportLine]) -> Iterator[ReportedSymptom]:
    for line in lines:
        if match := _WELL_KNOWN.search(line.text):
            yield ReportedSymptom(escape(match[0]), line.number)


def _cut_short(lines: Sequence[ReportLine]) -> Iterator[ReportedSymptom]:
    """Yield the exception that heads an IPython traceback, for one that lacks its last line."""
    for index, line in enumerate(lines):
        name, _, rest = line.text.partition(" ")
        if EXCEPTION.fullmatch(name) and TRACEBACK_HEADER.search(rest):
            arrows = (_ARROW.match(each.text) for each in lines[index:])
            failing = tuple(arrow[1] for arrow in arrows if arrow)
            pattern = rf"\b{escape(name)}\b"
            yield ReportedSymptom(pattern, line.number, is_cut_short=True, failing_lines=failing)


def _signals(lines: Sequence[ReportLine]) -> Iterator[ReportedSymptom]:
    for line in lines:
        for name, pattern in _SIGNALS.items():
            if pattern.search(line.text):
                yield ReportedSymptom(name, line.number)


def _outside_version_dumps(lines: Sequence[ReportLine]) -> Iterator[ReportLine]:
    is_dump = False
    for line in lines:
        if not line.fence and line.text.startswith(("#", "**")):
            is_dump = line.text.startswith(("##", "**")) and bool(_VERSION_DUMP.match(line.text))
        if not is_dump:
            yield line


def _named(lines: Sequence[ReportLine]) -> Iterator[ReportedSymptom]:
    """Yield a regex for each exception type that the report's prose complains of."""
    for line in lines:
        if re.search(
            r"\b(?:should|no longer|used to|expect(?:ed)? an?) (?:\w+ ){0,3}`?\w+Error", line.text
        ):
            continue
        for word in re.findall(r"[A-Z]\w+", line.text):
            if EXCEPTION.fullmatch(word) and not word.istitle():
                yield ReportedSymptom(rf"\b{word}\b", line.number, is_only_named=True)


def _warnings(lines: Sequence[ReportLine], prose: str) -> Iterator[ReportedSymptom]:
    """Yield regexes for the fatal log messages and warnings that may be the bug's symptom."""
    is_pointed_at = bool(re.search(r"\b(?:warn(?:s|ings?)\b|\w*Warnings? |stderr\b)", prose))
    title = set(re.findall(r"[a-z]{5,}", lines[0].text.lower())) if lines else set()
    found = []
    for line, following in zip(lines, [*lines[1:], *lines[-1:]], strict=True):
        match = _WARNING.search(line.text)
        if match and not _NOISE.search(line.text):
            message = line.text[match.end() :]  # A long one may begin on the next line.
            pattern = generalise((match["kind"] or "") + message if message else following.text)
            is_fatal = match["level"] == "F"
            title_words = len(title & set(re.findall(r"[a-z]{5,}", pattern.lower())))
            if len(pattern) > 12 and (is_fatal or is_pointed_at or title_words > 2):
                found.append((not is_fatal, -title_words, line.number, pattern))
    for *_, number, pattern in sorted(found):
        yield ReportedSymptom(pattern, number)
