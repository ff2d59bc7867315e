"""Taking a report apart into numbered lines, free of Markdown's and HTML's wrapping."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from harness.intake.source import Post, Report
from harness.text import without_colour

MAX_LINE = 2000

_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
)
_ODD_SPACE = re.compile("[\xa0\u2000-\u200a\u2028\u2029\u202f\u3000]")
_SURROGATE = re.compile("[\ud800-\udfff]")
PLAIN_PUNCTUATION = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014\u2212\uff1a\uff0c\uff08\uff09\uff0e\uff1d",
    "''\"\"-----:,().=",
)
_COMMENT = re.compile(r"<!--(?:(?!<!--|-->).){0,8000}+-->", re.DOTALL)
_TAG = re.compile(r"</?(?:details|summary|br|b|p|em|strong|code|pre|h\d|li|ul)(?: open)? ?/?>")
_QUOTATION = re.compile(r"^(?:> ?(?!>>)){1,3}(?!>)")
_FENCE = re.compile(r"`{3,}|^ {0,8}~{3,4}(?=\w*$)")
_LANGUAGE = re.compile(r" ?([\w+#-]{0,20})(?: \w{1,12}=\S{1,80})?")
_SPEAKER = re.compile(
    r"\[(reporter|maintainer|author|contributor|member|commenter|user ?\d*)\]:?$"
    r"|@?([\w\[\]-]{1,40}) (?:commented|opened this issue)(?: on)? .{4,40}$"
    r"|([\w\[\]-]{1,40}) · (?:description|comment) · ",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Fence:
    opened_at: int
    language: str


@dataclass(frozen=True)
class Line:
    number: int
    raw: str
    """As typed, for code."""
    text: str
    """Stripped, bounded in length and with plain punctuation, for rules."""
    post: int = 0
    by_reporter: bool = True
    fence: Fence | None = None

    @property
    def indentation(self) -> int:
        return len(self.raw) - len(self.raw.lstrip())

    @property
    def distance(self) -> int:
        """How far it is from the report proper: its first post, the reporter's replies, others'."""
        return 0 if self.post == 0 else 1 if self.by_reporter else 2


def split_lines(report: Report) -> list[Line]:
    text = re.sub(r"\r*\n|\r", "\n", without_colour(report.text))
    text = _SURROGATE.sub("?", _ODD_SPACE.sub(" ", _INVISIBLE.sub("", text)))
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    lines = [_line(number, raw) for number, raw in enumerate(text.split("\n"), start=1)]
    replies = tuple(_replies(lines)) if report.replies is None else report.replies
    posts = groupby(_in_posts(lines, replies), key=lambda line: line.post)
    return [line for _, post in posts for line in _in_fences(post)]


def _line(number: int, raw: str) -> Line:
    raw = _QUOTATION.sub("", raw).rstrip()
    return Line(number, raw, _plain(raw))


def _plain(raw: str) -> str:
    text = _TAG.sub(" ", raw.strip()[:MAX_LINE]).translate(PLAIN_PUNCTUATION)
    text = re.sub(r"&(?:gt|lt|amp|quot|nbsp|#39);", lambda entity: html.unescape(entity[0]), text)
    return re.sub(r"\s{2,}|\t", "  ", text.replace("\xa0", " ")).strip()


def _replies(lines: list[Line]) -> Iterator[Post]:
    """Posts after the first, by the headers that a copied thread has."""
    headers = [(line.number, x) for line in lines if (x := _SPEAKER.match(line.text))]
    speakers = [(number, (x[1] or x[2] or x[3]).lower()) for number, x in headers]
    reporter = "reporter"
    if speakers and speakers[0][1] != "maintainer":
        number, first = speakers[0]
        if first in ("reporter", "author") or _is_heading(lines[: number - 1]):
            reporter, speakers = first, speakers[1:]
    return (Post(number, speaker == reporter) for number, speaker in speakers)


def _is_heading(lines: list[Line]) -> bool:
    """Whether these lines are only a title and a page's furniture, with no post among them."""
    return (
        len(lines) < 60
        and sum(len(line.text) > 70 for line in lines) <= 1
        and not any(
            re.search(r"```|^import |^Traceback|(?i:version:)", line.text) for line in lines
        )
    )


def _in_posts(lines: list[Line], replies: tuple[Post, ...]) -> Iterator[Line]:
    starts = {reply.line: reply for reply in replies}
    post, by_reporter = 0, True
    for line in lines:
        if reply := starts.get(line.number):
            post, by_reporter = post + 1, reply.by_reporter
        yield replace(line, post=post, by_reporter=by_reporter) if post else line


def _in_fences(lines: Iterator[Line]) -> Iterator[Line]:
    """Mark fenced lines. People also open and close fences in the middle of a line."""
    fence: Fence | None = None
    for line in lines:
        parts = _FENCE.split(line.raw)
        if len(parts) != 2:
            raw = line.raw if fence else _without_backticks("`".join(parts))
            yield _part(line, raw, fence)
            continue
        before, after = parts
        yield _part(line, before, fence)
        if fence and not re.fullmatch(r"py\w*|bash|shell", after):
            fence = None
        elif language := _LANGUAGE.fullmatch(after):
            fence, after = Fence(line.number, language[1].lower()), ""
        else:
            fence = Fence(line.number, "")
        if after:
            yield _part(line, after, fence)


def _part(line: Line, raw: str, fence: Fence | None) -> Line:
    text = line.text if raw == line.raw else _plain(raw)
    return Line(line.number, raw.rstrip(), text, line.post, line.by_reporter, fence)


def _without_backticks(raw: str) -> str:
    """Code is often wrapped in single backticks, all at once or a line or a step at a time."""
    raw = re.sub(r"^ {0,3}(?:\d{1,2}[.)]|[-*]) (?=`[^`]+`$)", "", raw)
    ticks = raw.count("`")
    if ticks == 1 or (ticks == 2 and raw.startswith("`") and raw.endswith("`")):
        return raw.strip("`")
    return raw
