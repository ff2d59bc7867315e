"""Splitting a report into numbered lines, without Markdown and HTML markup.

Each line knows its post in the thread, and the code fence that it is in.
"""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import groupby

from harness.intake.source import Post, Report
from harness.text import without_colour

MAX_LINE = 2000
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
)
_ODD_SPACE = re.compile("[\xa0\u2000-\u200a\u2028\u2029\u202f\u3000]")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Typographic quotes and dashes, and the full-width punctuation of CJK keyboards.
PLAIN_PUNCTUATION = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014\u2212\uff1a\uff0c\uff08\uff09\uff0e\uff1d",
    "''\"\"-----:,().=",
)
_COMMENT = re.compile(r"<!--(?:(?!<!--|-->).){0,8000}+-->", re.DOTALL)
_TAG = re.compile(r"</?(?:details|summary|br|b|p|em|strong|code|pre|h\d|li|ul)(?: open)? ?/?>")
# Markdown's `> `, but not Python's `>>>`.
_QUOTATION = re.compile(r"^(?:> ?(?!>>)){1,3}(?!>)")
_FENCE = re.compile(r"`{3,}|^ {0,8}~{3,4}(?=\w*$)")
_LANGUAGE = re.compile(r" ?([\w+#-]{0,20})(?: \w{1,12}=\S{1,80})?")
# The header of a post in a copied thread: `[reporter]`, `NAME commented on ...`, `NAME · comment
# ·`.
_SPEAKER = re.compile(
    r"\[(reporter|maintainer|author|contributor|member|commenter|user ?\d*)\]:?$"
    r"|@?([\w\[\]-]{1,40}) (?:commented|opened this issue)(?: on)? .{4,40}$"
    r"|([\w\[\]-]{1,40}) · (?:description|comment) · ",
    re.IGNORECASE,
)


class PostKind(IntEnum):
    """The kind of a post in an issue thread, ordered from most to least trusted."""

    FIRST = 0
    REPORTERS_REPLY = 1
    OTHER_REPLY = 2


@dataclass(frozen=True)
class Fence:
    opened_at: int
    language: str


@dataclass(frozen=True)
class ReportLine:
    number: int
    raw: str
    """As typed. Code is taken from this."""
    text: str
    """Stripped, bounded in length and with plain punctuation. Patterns are matched against this."""
    post: int = 0
    """The post's position in the thread, from 0."""
    by_reporter: bool = True
    fence: Fence | None = None

    @property
    def indentation(self) -> int:
        return len(self.raw) - len(self.raw.lstrip())

    @property
    def post_kind(self) -> PostKind:
        if self.post == 0:
            return PostKind.FIRST
        return PostKind.REPORTERS_REPLY if self.by_reporter else PostKind.OTHER_REPLY


def split_lines(report: Report) -> list[ReportLine]:
    """Split a report into numbered lines, noting the post and code block that each is in."""
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), _cleaned(report.text))
    lines = [_line(number, raw) for number, raw in enumerate(text.split("\n"), start=1)]
    replies = tuple(_replies(lines)) if report.replies is None else report.replies
    posts = groupby(_in_posts(lines, replies), key=lambda line: line.post)
    lines = [line for _, post in posts for line in _in_fences(post)]
    # Linked code counts as part of the first post, and is numbered on from the last line.
    for program in report.linked.programs:
        numbered = enumerate(_cleaned(f"Linked:\n{program}").split("\n"), lines[-1].number + 1)
        lines += _in_fences(ReportLine(number, raw, _plain(raw)) for number, raw in numbered)
    return lines


def _cleaned(text: str) -> str:
    text = re.sub(r"\r*\n|\r", "\n", without_colour(text))
    return _SURROGATE.sub("?", _ODD_SPACE.sub(" ", _INVISIBLE.sub("", text)))


def _line(number: int, raw: str) -> ReportLine:
    raw = _QUOTATION.sub("", raw).rstrip()
    return ReportLine(number, raw, _plain(raw))


def _plain(raw: str) -> str:
    text = _TAG.sub(" ", raw.strip()[:MAX_LINE]).translate(PLAIN_PUNCTUATION)
    text = re.sub(r"&(?:gt|lt|amp|quot|nbsp|#39);", lambda entity: html.unescape(entity[0]), text)
    return re.sub(r"\s{2,}|\t", "  ", text.replace("\xa0", " ")).strip()


def _replies(lines: list[ReportLine]) -> list[Post]:
    """Find where replies start in a pasted issue thread, from headers like "NAME commented"."""
    speakers = []
    for line in lines:
        if header := _SPEAKER.match(line.text):
            speakers.append((line.number, (header[1] or header[2] or header[3]).lower()))
    reporter = "reporter"
    if speakers and speakers[0][1] != "maintainer":
        number, first = speakers[0]
        # The first header may belong to the first post itself, and then it names the reporter.
        if first in ("reporter", "author") or _is_page_header(lines[: number - 1]):
            reporter, speakers = first, speakers[1:]
    return [Post(number, speaker == reporter) for number, speaker in speakers]


def _is_page_header(lines: list[ReportLine]) -> bool:
    """Return whether the lines are only a title and menus copied from a web page."""
    long_lines = {line.text for line in lines if len(line.text) > 70}  # A page repeats its title.
    has_content = any(re.search(r"```|^import |^Traceback|(?i:version:)", x.text) for x in lines)
    return len(lines) < 60 and len(long_lines) <= 1 and not has_content


def _in_posts(lines: list[ReportLine], replies: tuple[Post, ...]) -> Iterator[ReportLine]:
    starts = {reply.line: reply for reply in replies}
    post, by_reporter = 0, True
    for line in lines:
        if reply := starts.get(line.number):
            post, by_reporter = post + 1, reply.by_reporter
        yield replace(line, post=post, by_reporter=by_reporter) if post else line


def _in_fences(lines: Iterator[ReportLine]) -> Iterator[ReportLine]:
    """Tag each line with the fenced Markdown code block that contains it, if any."""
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


def _part(line: ReportLine, raw: str, fence: Fence | None) -> ReportLine:
    text = line.text if raw == line.raw else _plain(raw)
    return ReportLine(line.number, raw.rstrip(), text, line.post, line.by_reporter, fence)


def _without_backticks(raw: str) -> str:
    """Strip the backticks, and any list marker, from a line that is entirely inline code."""
    raw = re.sub(r"^ {0,3}(?:\d{1,2}[.)]|[-*]) (?=`[^`]+`$)", "", raw)
    ticks = raw.count("`")
    if ticks == 1 or (ticks == 2 and raw.startswith("`") and raw.endswith("`")):
        return raw.strip("`")
    return raw
