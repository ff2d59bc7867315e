"""One environment with each release of one package, and all else held still."""

from dataclasses import replace
from datetime import date, timedelta

from harness.bisect.bench import Bench
from harness.bisect.candidate import Candidate, Locked
from harness.bisect.changes import Change
from harness.bisect.ends import Versions
from harness.bisect.history import History
from harness.bisect.mixing import Values, held_still, with_value
from harness.errors import UsageError
from harness.lock.model import Lock
from harness.matrix.model import Environment
from harness.text import nearest

_DEPENDENCIES_MAY_LAG = timedelta(days=30)


def span_of(ends: Versions, history: History) -> Change:
    if ends.name == "python":
        return Change(kind="python", name="python", good=str(ends.good), bad=str(ends.bad))
    known = {each.version: str(each.version) for each in history.releases_of(ends.name)}
    if not known:
        raise UsageError(f"The index has no package `{ends.name}`.", "Check its spelling.")
    for version in (ends.good, ends.bad):
        if version not in known:
            close = nearest(str(version), known.values()) or max(known)
            raise UsageError(f"{ends.name} has no release {version}.", f"Did you mean {close}?")
    return Change(name=ends.name, good=known[ends.good], bad=known[ends.bad])


def release_line(
    environment: Environment, span: Change, history: History, bench: Bench
) -> tuple[Locked, dict[Candidate, Values]]:
    """The lock that every step keeps to where it can, and the steps from good to bad."""
    steps = history.steps([span])
    start = bench.try_locked(Candidate.as_written(environment))
    if not start or (span.kind == "package" and span.name not in start.lock.versions):
        # The oldest release is the one that leaves a Python that the others can have too.
        oldest_first = [
            _with_release(environment, None, span, values[span] or "", history)
            for values in (steps[::-1] if span.is_fix else steps)
        ]
        resolved = filter(None, map(bench.try_locked, oldest_first))
        start = next(resolved, None) or bench.locked(oldest_first[0])
    still = held_still(start)
    return start, {
        _with_release(still, start.lock, span, values[span] or "", history): values
        for values in steps
    }


def _with_release(
    environment: Environment, prefer: Lock | None, span: Change, version: str, history: History
) -> Candidate:
    force = any(each.name == span.name for each in environment.overrides)
    environment = with_value(environment, span, version, environment, force=force)
    released = history.released(span.name, version) if span.kind == "package" else None
    forced = ((span.name, version),) if span.kind == "package" else ()
    later_days: tuple[date, ...] = ()
    if released and isinstance(environment.as_of, date) and released > environment.as_of:
        # What a newer release needs afresh is taken from its own day; `prefer` holds the rest.
        environment = replace(environment, as_of=released)
        later_days = (released + _DEPENDENCIES_MAY_LAG,)
    return Candidate(span.spell(version), environment, prefer, later_days, forced=forced)
