"""What `--good` and `--bad` name: two releases, two days or two environments."""

import re
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from harness.errors import UsageError
from harness.matrix.model import Environment, Matrix, Scenario
from harness.text import nearest

_RELEASE = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*==?\s*(\S+)\s*")
_DAY = re.compile(r"\d{4}-\d\d?-\d\d?|today")
_FORMS = "Give two releases (keras==3.4.1), two days (2024-05-01) or two environment names."


@dataclass(frozen=True)
class Versions:
    environment: Environment
    name: str
    good: Version
    bad: Version


@dataclass(frozen=True)
class Dates:
    environment: Environment
    good: date
    bad: date


@dataclass(frozen=True)
class Environments:
    good: Environment
    bad: Environment


Ends = Versions | Dates | Environments


def choose_scenario(matrix: Matrix, name: str | None) -> Scenario:
    if name is None and len(matrix.scenarios) == 1:
        [name] = matrix.scenarios
    if name is None or name not in matrix.scenarios:
        cause = f"There is no scenario `{name}`." if name else "Which scenario shows the bug?"
        raise UsageError(cause, _suggest(name or "", list(matrix.scenarios)))
    return matrix.scenarios[name]


def parse_ends(
    matrix: Matrix, scenario: Scenario, good: str, bad: str, environment: str | None, today: date
) -> Ends:
    kinds = _kind(matrix, "--good", good), _kind(matrix, "--bad", bad)
    if kinds[0] != kinds[1]:
        raise UsageError(f"--good is {kinds[0]}, but --bad is {kinds[1]}.", _FORMS)
    ends: Ends
    if good in matrix.environments:
        if environment:
            raise UsageError("The ends are environments already.", "Leave --environment out.")
        ends = Environments(matrix.environments[good], matrix.environments[bad])
    elif _DAY.fullmatch(good):
        days = _day("--good", good, today), _day("--bad", bad, today)
        ends = Dates(_choose_environment(matrix, scenario, environment), *days)
    else:
        (name, good_version), (other, bad_version) = _release(good), _release(bad)
        if name != other:
            cause = f"--good names {name}, but --bad names {other}."
            raise UsageError(cause, "Give two releases of one package, or two environments.")
        chosen = _choose_environment(matrix, scenario, environment)
        ends = Versions(chosen, name, good_version, bad_version)
    if ends.good == ends.bad:
        raise UsageError(f"--good and --bad are both {good}.", "Give two different ends.")
    return ends


def _kind(matrix: Matrix, option: str, end: str) -> str:
    if end in matrix.environments:
        return "an environment"
    if _DAY.fullmatch(end):
        return "a day"
    if _RELEASE.fullmatch(end):
        return "a release"
    close = nearest(end, matrix.environments)
    remedy = f"Did you mean `{close}`? {_FORMS}" if close else _FORMS
    raise UsageError(f"{option} `{end}` is not a release, a day or an environment.", remedy)


def _day(option: str, text: str, today: date) -> date:
    try:
        day = today if text == "today" else date(*map(int, text.split("-")))
    except ValueError as error:
        raise UsageError(f"{option} `{text}` is no day: {error}.", "Write YYYY-MM-DD.") from error
    if day > today:
        raise UsageError(f"{option} {day} is in the future.", "Give `today`, or an earlier day.")
    return day


def _release(text: str) -> tuple[str, Version]:
    name, version = re.split("==?", text, maxsplit=1)
    try:
        return canonicalize_name(name.strip()), Version(version)
    except InvalidVersion as error:
        raise UsageError(f"`{text}` names no single release.", "Write NAME==1.2.3.") from error


def _choose_environment(matrix: Matrix, scenario: Scenario, glob: str | None) -> Environment:
    if glob is None:
        names = list(scenario.environments or matrix.environments)
    else:
        names = [name for name in matrix.environments if fnmatchcase(name, glob)]
    if not names:
        remedy = _suggest(glob or "", list(matrix.environments))
        raise UsageError(f"No environment matches `{glob}`.", remedy)
    if len(names) > 1:
        remedy = f"Choose one with --environment: {', '.join(names)}."
        raise UsageError(f"A search runs in one environment, and {len(names)} would do.", remedy)
    return matrix.environments[names[0]]


def _suggest(name: str, choices: list[str]) -> str:
    close = nearest(name, choices)
    return f"Did you mean `{close}`?" if close else f"Choose from: {', '.join(choices)}."
