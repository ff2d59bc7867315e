"""JUnit XML: a test suite for each scenario, and a test case for each cell."""

import math
from collections.abc import Callable, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from harness.report.format import (
    headline,
    is_known_failure,
    one_line,
    origins,
    ratio_with_interval,
    safe,
)
from harness.report.reproduce import rerun_command
from harness.report.tables import count_tests, failed_tests, place_namer
from harness.results import CellResult, Results

_MOST_TESTS = 50


def render_junit(results: Results) -> str:
    root = Element("testsuites", name="harness")
    place = place_namer(results.cells)
    suites: dict[str, list[Element]] = {}
    for cell in results.cells:
        suites.setdefault(one_line(cell.scenario), []).append(_case(cell, place, results))
    for name, cases in suites.items():
        root.append(_suite(name, cases))
    if faults := _faults_of_the_run(results):
        root.append(_suite("harness", faults))
    _count(root)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _suite(name: str, cases: Sequence[Element]) -> Element:
    suite = Element("testsuite", name=name)
    suite.extend(cases)
    _count(suite)
    return suite


def _count(parent: Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        parent.set(attribute, str(sum(1 for _ in parent.iter(tag))))


def _case(cell: CellResult, place: Callable[[CellResult], str], results: Results) -> Element:
    case = Element("testcase", classname=one_line(cell.scenario), name=one_line(place(cell)))
    wall = cell.metrics.get("wall_seconds")
    if wall and math.isfinite(wall.value):
        case.set("time", f"{wall.value:.3f}")
    if tag := _tag(cell):
        message = one_line(": ".join(filter(None, (headline(cell), cell.explanation))))
        outcome = SubElement(case, tag, type=cell.status, message=message)
        details = [*failed_tests(cell, _MOST_TESTS), cell.excerpt]
        outcome.text = safe("\n".join(filter(None, details))) or None
    SubElement(case, "system-out").text = safe("\n".join(_facts(cell, results)))
    return case


def _tag(cell: CellResult) -> str | None:
    """JUnit has no expected failure. Like pytest, call it skipped: neither red nor passed."""
    if cell.contradicts:
        return "failure"
    if cell.untested:
        return "error"
    return "skipped" if cell.status == "skipped" or is_known_failure(cell) else None


def _facts(cell: CellResult, results: Results) -> list[str]:
    lines = [
        f"{name}: {metric.value!r} {ratio_with_interval(metric)}".rstrip()
        for name, metric in cell.metrics.items()
    ]
    if environment := results.environments.get(cell.environment):
        lines += origins(environment)
        lines += [f"warning: {warning}" for warning in environment.warnings]
    if scenario := results.scenarios.get(cell.scenario):
        lines += [f"warning: {warning}" for warning in scenario.warnings]
    paths = {
        "tests": count_tests(cell),
        "image": cell.image,
        "log": cell.log,
        "rerun": rerun_command(cell, results),
    }
    return lines + [f"{name}: {value}" for name, value in paths.items() if value]


def _faults_of_the_run(results: Results) -> list[Element]:
    """What no cell can show, and a CI page would otherwise paint green."""
    faults = list(results.gaps)
    if results.exit_code and all(cell.status == "skipped" for cell in results.cells):
        faults.append("No cell ran.")
    cases = []
    for fault in map(one_line, faults):
        cases.append(case := Element("testcase", classname="harness", name=fault))
        SubElement(case, "error", type="incomplete", message=fault)
    return cases
