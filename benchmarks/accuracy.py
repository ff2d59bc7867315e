"""Triage the reports of benchmarks/corpus/, and count the right, wrong and missing answers.

The cases that corpus/places.toml labels are explained too.
"""

import argparse
import os
import sys
import time
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from packaging.utils import canonicalize_name
from packaging.version import Version

from benchmarks import places
from benchmarks.measuring import HARNESS, run
from harness.triage.result import Triage

CORPUS = Path(__file__).with_name("corpus")
Grade = Literal["right", "wrong", "unanswered"]


@dataclass(frozen=True)
class Case:
    """One report, and the truth about its bug. `cases.toml` describes the fields."""

    name: str
    culprit: str
    last_good: str
    first_bad: str
    first_fixed: str | None = None
    deep_learning: bool = False
    source: str = ""
    moves_with: str = ""
    other_fix: str = ""

    @property
    def report(self) -> Path:
        return CORPUS / f"{self.name}.txt"


@dataclass(frozen=True)
class Score:
    """How triage did on one case."""

    grade: Grade
    reason: str = ""
    repaired_by: tuple[str, ...] = ()
    placing: places.Placing | None = None


def read_cases() -> dict[str, Case]:
    tables = tomllib.loads((CORPUS / "cases.toml").read_text(encoding="utf-8"))
    return {name: Case(name, **fields) for name, fields in tables.items()}


def score(case: Case, runtime: str) -> Score:
    """Triage the case's report through the command line, with no hints, and grade the answer."""
    label = places.read_labels().get(case.name)
    command = (*HARNESS, "triage", str(case.report), "--runtime", runtime, "--json")
    with TemporaryDirectory() as folder:
        done = run((*command, "--explain") if label else command, Path(folder), {})
    try:
        answer = Triage.model_validate_json(done.stdout)
    except ValueError:
        failed = Score("unanswered", f"triage exited {done.returncode}: {done.stderr[-500:]}")
        return replace(failed, placing=places.placing(label, None) if label else None)
    placing = places.placing(label, answer.explanation) if label else None
    return replace(grade(case, answer), placing=placing)


def grade(case: Case, answer: Triage) -> Score:
    """Call an answer wrong if any claim is false, and right only if it also leaves none out."""
    if mistakes := list(_false_claims(case, answer)):
        return Score("wrong", "; ".join(mistakes), answer.repaired_by)
    if answer.outcome != "blamed":
        return Score("unanswered", answer.sentence, answer.repaired_by)
    if case.first_fixed and not answer.fixed_in:
        return Score("unanswered", "it names the culprit, but no fix", answer.repaired_by)
    return Score("right", "", answer.repaired_by)


def _false_claims(case: Case, answer: Triage) -> Iterator[str]:
    if answer.outcome in ("not-reproduced", "not-a-regression"):
        yield f"it says {answer.outcome}"
    blamed = [each for each in answer.culprits if each.name != case.moves_with]
    for culprit in blamed or answer.culprits:
        is_good_right = _is_release(case, case.last_good, culprit.name, culprit.good)
        if not (is_good_right and _is_release(case, case.first_bad, culprit.name, culprit.bad)):
            yield f"it blames {culprit.name} {culprit.bad}, after {culprit.good}"
    fix, broken = answer.fixed_in, answer.still_broken_in
    is_other_fix = fix and f"{fix.name}=={fix.version}" == case.other_fix
    if fix and not (is_other_fix or _is_release(case, case.first_fixed, fix.name, fix.version)):
        yield f"it says fixed in {fix.name} {fix.version}"
    # "Still broken" tells the reader that no fix is out.
    denies_the_fix = case.first_fixed and not answer.may_be_fixed_later
    if broken and (denies_the_fix or not _has_the_bug(case, Version(broken.version))):
        yield f"it says still broken in {broken.name} {broken.version}"


def _has_the_bug(case: Case, version: Version) -> bool:
    is_fixed = case.first_fixed is not None and version >= Version(case.first_fixed)
    return version >= Version(case.first_bad) and not is_fixed


def _is_release(case: Case, expected: str | None, name: str, version: str | None) -> bool:
    """Return whether a name and version are the expected release of the case's culprit."""
    if canonicalize_name(name) != case.culprit or expected is None or version is None:
        return False
    return Version(version) == Version(expected)


def _print_totals(scores: Sequence[Score], seconds: float) -> None:
    grades = Counter(each.grade for each in scores)
    print(
        f"\n{grades['right']} right, {grades['wrong']} wrong and {grades['unanswered']} unanswered "
        f"of {len(scores)}, in {seconds:.0f} s"
    )
    repairs: Counter[str] = Counter()
    for each in scores:
        if each.grade == "right":
            repairs.update(set(each.repaired_by) or {"no repair"})
    for repair, count in repairs.most_common():
        print(f"{count:4} right with {repair}")
    if placings := [each.placing for each in scores if each.placing]:
        print(f"\n{places.totals(placings)}")


def main() -> None:
    cases = read_cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help="by default, all")
    names = parser.parse_args().names or list(cases)
    if unknown := set(names) - set(cases):
        parser.error(f"no case is called {', '.join(sorted(unknown))}; see {CORPUS}/cases.toml")

    runtime = os.environ.get("HARNESS_RUNTIME") or "local"
    width = max(map(len, names))
    scores = []
    start = time.perf_counter()
    for name in names:
        began = time.perf_counter()
        result = score(cases[name], runtime)
        seconds = time.perf_counter() - began
        repairs = ", ".join(result.repaired_by)
        print(f"{name:{width}}  {result.grade:10} {seconds:4.0f} s  {repairs}".rstrip(), flush=True)
        for line in filter(None, (result.reason, result.placing)):
            print(f"    {line}", flush=True)
        scores.append(result)
    _print_totals(scores, time.perf_counter() - start)
    sys.exit(1 if any(each.grade == "wrong" for each in scores) else 0)


if __name__ == "__main__":
    main()
