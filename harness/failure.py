"""How a run went wrong, as values. Judging, bisect, reports and the report reader share them."""

from typing import ClassVar, Literal

from harness.stored import Record
from harness.text import shortened

FailureKind = Literal["exception", "signal", "timeout", "memory", "rule", "tests", "exit"]
"""`exit` is a failing exit status that nothing in the output explains."""

TestStatus = Literal["pass", "fail", "error", "skipped"]


class Frame(Record):
    """One entry of a traceback."""

    file: str
    line: int | None = None
    function: str = ""
    source: str = ""


class Failure(Record):
    """What went wrong in one run."""

    kind: FailureKind
    type: str = ""
    """The exception's class, the signal's name, or the metric that broke its rule."""
    message: str = ""
    frames: tuple[Frame, ...] = ()
    """The exception's traceback, outermost frame first."""

    @property
    def summary(self) -> str:
        """One line for a table, such as `ValueError: bad shape`."""
        first_line = self.message.strip().partition("\n")[0]
        parts = [part for part in (self.type, first_line) if part]
        return shortened(": ".join(parts), 300)


class TestResult(Record):
    """The outcome of one test in a pytest or unittest run, or in a JUnit file."""

    __test__: ClassVar[bool] = False  # pytest would take the class for a test

    id: str
    status: TestStatus
    message: str = ""
    """For a test that did not pass: the exception's type and message, or why it was skipped."""

    @property
    def failed(self) -> bool:
        return self.status in ("fail", "error")
