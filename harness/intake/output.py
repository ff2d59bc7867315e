"""The output that a report shows, and comparing it with what a run prints.

Lines are compared by their `essence`, so that spacing, addresses, the last digits of a float and
NumPy 2's way of printing a scalar make no difference.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest

from harness.intake.blocks import CONTINUATION, PROMPT, Layout
from harness.intake.markdown import ReportLine
from harness.intake.symptom import escape
from harness.text import without_logins

_ACTUAL = re.compile(
    r"\b(?:actual|observed|wrong|incorrect|current (?:behaviou?r|output|result)|I get|got)\b", re.I
)
_EXPECTED = re.compile(r"\b(?:expect(?:ed)?|desired|correct|should)\b", re.IGNORECASE)
_NEGATION = re.compile(r"\bnot\b|n't\b", re.IGNORECASE)
# The words before a result in a comment. A colon must follow them, or else a literal.
_IN_A_COMMENT = re.compile(
    r"\b(?:(?P<expected>expect(?:ed|s)?|should (?:be|print|give|return|show)|instead of|correct"
    r"|want(?:ed)?|desired|used to (?:be|print|give|return))"
    r"|actual(?:ly)?|got|get|prints?|printed|gives?|returns?|outputs?|shows|observed|result|now)"
    r"(?: (?:output|result|value|is|prints|gives|returns))*"
    r"(?: ?[:=] *| (?=[-\d'\"\[({]|\w+\(|(?-i:True|False|None|nan|inf)\b))",
    re.IGNORECASE,
)
_LONGEST_LABEL = 120
_INDENTED_BLOCK = 4
_MARGIN = re.compile(r"^(?:Out ?\[\d+\]:|#+|\S+\.py:\d+:) *")
_SCALAR = re.compile(r"\bnp\.(?:(?:float|int|uint)\d+|str_)\(([^()]*)\)|\bnp\.(True|False)_")
_BOLD = re.compile(r"(?<!\S)\*\*(\S.{0,200}?)\*\*(?!\S)")  # People stress the wrong value.
_OBJECTS_MODULE = re.compile(r"<(?:\w+\.)+(?=\w+ (?:object )?at 0x)")  # Private modules move.
_ADDRESS = r"\b0x[0-9a-f]+"
_LONG_FLOAT = r"\d\.\d{7,}"
_FLOAT = re.compile(r"(?<!\d)\d+\.\d{7,}(?:e[-+]?\d+)?")
_VARYING = re.compile(rf"({_ADDRESS}|{_LONG_FLOAT}|\s{{2,}})")
# A shorter line could be part of any other, so its pattern is anchored.
_DISTINCTIVE_LENGTH = 12
_LONGEST_PATTERN = 200


@dataclass(frozen=True)
class ShownOutput:
    """The program output, actual and expected, that is quoted in a bug report's first post."""

    actual: tuple[str, ...] = ()
    """Those under a label such as "Actual result", and not also among the expected."""
    expected: tuple[str, ...] = ()
    """Those under a label such as "Expected result", and not also among the actual."""
    quoted: tuple[str, ...] = ()
    """Every line that may be output, whatever it is said to be."""

    @property
    def symptom(self) -> str | None:
        """A regex for the wrong output, if the report shows both actual and expected output."""
        return line_pattern(self.actual, self.expected) if self.actual and self.expected else None


def read_output(layout: Layout) -> ShownOutput:
    """Extract the program output in a report's first post, classed as actual or expected."""
    code = {id(line) for block in layout.blocks for line in block.lines}
    lines = [line for line in layout.lines if line.text and not line.post]
    found: dict[str | None, list[str]] = {"actual": [], "expected": [], None: []}
    heading = label = None
    for fence, group in groupby(lines, key=lambda line: line.fence):
        part = list(group)
        if fence:
            found[label] += [line.raw.strip() for line in part if _is_output(line, code)]
            label = heading
            continue
        for line in part:
            if line.indentation >= _INDENTED_BLOCK and _is_output(line, code):
                found[label].append(line.raw.strip())
                continue
            if line.text.startswith(("#", "**")):
                heading = _label(line.text)
            label = _label(line.text) or heading
    actual, expected = found["actual"], found["expected"]
    if not (actual and expected):
        wrong, right = _in_comments([line for line in lines if id(line) in code])
        if (actual or wrong) and (expected or right):  # One alone may only explain the code.
            actual, expected = wrong or actual, right or expected
    quoted = [line.raw.strip() for line in lines if _is_output(line, code)]
    return ShownOutput(
        tuple(only_in(actual, expected)),
        tuple(only_in(expected, actual)),
        (*quoted, *actual, *expected),
    )


def _in_comments(code: Sequence[ReportLine]) -> tuple[list[str], list[str]]:
    """Extract the actual and expected results from code comments like `# 3, should be 4`."""
    actual: list[str] = []
    expected: list[str] = []
    open_list = None  # "# Expected:" has its result in the comments below it.
    for line in code:
        comment = re.split(r"(?:^|\s)#[ >=-]*? ?(?=-?[^ >=-])", line.text, maxsplit=1)[1:]
        labels = list(_IN_A_COMMENT.finditer(comment[0])) if comment else []
        if not labels:
            if open_list is not None and line.text.startswith("#"):
                open_list += comment
            else:
                open_list = None
            continue
        lead = _result(comment[0][: labels[0].start()])
        if labels[0]["expected"] and re.match(r"[-\d'\"\[({]|\w+\(|True|False|None|nan", lead):
            actual.append(lead)  # "# 3, should be 4"
        for label, following in zip_longest(labels, labels[1:]):
            result = _result(comment[0][label.end() : following and following.start()])
            results = expected if label["expected"] else actual
            results += filter(None, [result])
            open_list = None if result else results
    return actual, expected


def _result(text: str) -> str:
    """Strip trailing punctuation and words such as "but" from a value quoted in a comment."""
    text = re.sub(r"(?:[ ,;(]|\b(?:but|and|it|I|we)\b|\([a-z ]{4,}!?\)){1,9}$", "", text)
    return text.removesuffix(")") if text.count(")") > text.count("(") else text


def _is_output(line: ReportLine, code: set[int]) -> bool:
    """Return whether a report line could be program output, as opposed to code or a prompt."""
    if id(line) in code:
        return line.text.startswith("#")
    return not PROMPT.match(line.raw) and not CONTINUATION.match(line.raw)


def _label(text: str) -> str | None:
    """Return `actual` or `expected` if the text introduces that kind of output, or else None."""
    is_actual, is_expected = bool(_ACTUAL.search(text)), bool(_EXPECTED.search(text))
    if is_actual == is_expected or len(text) > _LONGEST_LABEL or _NEGATION.search(text):
        return None
    return "actual" if is_actual else "expected"


def essence(line: str) -> str:
    """Normalise an output line's spacing, memory addresses and float precision for comparison."""
    line = _SCALAR.sub(lambda scalar: scalar[1] or scalar[2] or "", _MARGIN.sub("", line.strip()))
    line = _OBJECTS_MODULE.sub("<", line)
    line = without_logins(_BOLD.sub(r"\1", line))  # as they are in a run's log
    line = _FLOAT.sub(lambda number: f"{float(number[0]):.7g}", re.sub(_ADDRESS, "0x", line))
    return " ".join(line.split())


def only_in(lines: Iterable[str], others: Iterable[str]) -> list[str]:
    """Return the lines that are not among `others`."""
    known = {"", *map(essence, others)}
    return [line for line in lines if essence(line) not in known]


def in_both(lines: Iterable[str], others: Iterable[str]) -> list[str]:
    """Return the lines that are among `others` too."""
    known = set(map(essence, others)) - {""}
    return [line for line in lines if essence(line) in known]


def line_pattern(wrong: Sequence[str], right: Sequence[str]) -> str:
    """Return a regex for the longest line of `wrong`, anchored if it might also match `right`."""
    whole = _MARGIN.sub("", max(wrong, key=len).strip())
    line = whole[:_LONGEST_PATTERN]
    pieces = _VARYING.split(line)
    for index, piece in enumerate(pieces):
        if index % 2 == 0:
            pieces[index] = escape(piece)
        elif piece.isspace():
            pieces[index] = " +"
        elif piece.startswith("0x"):
            pieces[index] = "0x[0-9a-f]+"
        else:
            pieces[index] = escape(piece[:8]) + r"\d*"
    pattern = "".join(pieces)
    is_ambiguous = len(line) < _DISTINCTIVE_LENGTH or any(re.search(pattern, x) for x in right)
    return f"^ *{pattern} *$" if is_ambiguous and line == whole else pattern
