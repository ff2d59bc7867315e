"""Every error that the harness raises on purpose. `cli.app.main` catches them, once."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Problem:
    """One thing wrong with a file: where, why, and what to do about it."""

    where: Location
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}\n  {self.remedy}"


class HarnessError(Exception):
    """Something could not be tested. `details` holds a tool's own output, for the log."""

    exit_code = 3

    def __init__(self, cause: str, remedy: str = "", *, details: str = "") -> None:
        super().__init__(f"{cause}\n  {remedy}" if remedy else cause)
        self.cause = cause
        self.remedy = remedy
        self.details = details


class UsageError(HarnessError):
    """The request itself is wrong."""

    exit_code = 2


class BadFile(UsageError):
    """A file that the user wrote or stored is wrong, in one or more places."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))

    @classmethod
    def at(cls, where: Location, cause: str, remedy: str) -> "BadFile":
        return cls([Problem(where, cause, remedy)])


class HostError(HarnessError):
    """The engine, the disk or the network failed. It says nothing about any release."""


class EngineError(HostError):
    """The container engine is out of reach, or refused a request."""


class LockError(HarnessError):
    """No set of packages satisfies the environment."""


class BuildError(HarnessError):
    """The image could not be built, or does not hold what its lock says."""
