"""Running a report's script, and seeing what it printed and which exceptions it caught."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from harness.host.files import write_text
from harness.intake.environments import environment_keys
from harness.intake.rules import Check, Rules
from harness.intake.script import ASKS_FOR_VERSIONS
from harness.intake.yaml_edit import Keys, YamlEntry, add_entries
from harness.matrix.load import FORMAT, parse_matrix
from harness.model import Attachment, Scenario
from harness.pipeline import Experiment, Pipeline
from harness.run.failure import LOG_LINE, SourceFilter
from harness.search.candidates import Candidate
from harness.search.journal import Journal
from harness.search.runner import Runner
from harness.search.runs import Run
from harness.stored import digest
from harness.text import parse_python, printable
from harness.triage.models import FoundModels, Models

SCRIPT = "repro.py"
SCENARIO = "repro"
_SAVER = "saver"
# The environment that each candidate replaces.
_ANY = "any"
# How the later lines of TensorFlow's log messages begin.
_REST_OF_A_LOG_MESSAGE = ("\t [[", "To enable the following instructions")
_CAUGHT = "harness-caught "
# Written in hex, so that no symptom matches it. It runs on Python 2 as well.
_TELL_OF_CATCH = (
    f'__import__("sys").stderr.write("\\n{_CAUGHT}%s\\n" % __import__("binascii").hexlify('
    'repr(__import__("sys").exc_info()[1])[:300].encode("ascii", "replace")).decode())'
)


@dataclass(frozen=True)
class Scripts:
    """Creates a runner for each reproduction script, saving all results in one journal."""

    pipeline: Pipeline
    journal: Journal
    models: Models
    files: tuple[Attachment, ...]

    @property
    def inputs(self) -> Keys:
        """The keys that give a scenario the script's models and files."""
        # The files are not copied beside the matrix, where `python -m harness` could import them.
        keys = {"models": self.models.as_in_a_matrix, "data": [str(x.source) for x in self.files]}
        return {key: values for key, values in keys.items() if values}

    def runner(self, check: Check) -> Runner:
        # Outputs are compared here, line by line, and not by the judge.
        rules = replace(check.rules, compares_output=False)
        code = script_to_run(check.code, rules)
        folder = self.journal.folder / digest(code)[:12]
        if not (folder / SCRIPT).exists():
            write_text(folder / SCRIPT, code)
        expect: Keys = {"expect": "timeout" if rules.hangs else "any"}
        text = matrix_text(replace(check, rules=rules), {_ANY: {"python": "3"}}, _ANY, expect)
        matrix = parse_matrix(text, folder / "matrix.yaml")
        scenario = matrix.scenarios[SCENARIO]
        scenario = replace(scenario, data=self.files, models=self.models.given, finds_models=True)
        saving = None
        if scenario.input:
            saving = self.pipeline.experiments(matrix, [scenario.input])[scenario.input]
        return _ModelFinder(self, self.pipeline.snapshots.of_scenario(scenario), saving)


class _ModelFinder(Runner):
    """A runner that raises `FoundModels` when a run asks for a model that can be had."""

    def __init__(self, scripts: Scripts, scenario: Scenario, saving: Experiment | None) -> None:
        # With `moving`, a saver that fails leaves the run untested, and ends no search.
        moving = _ANY if saving else None
        super().__init__(scripts.pipeline, scripts.journal, scenario, saving, moving)
        self._models = scripts.models

    def run(self, candidate: Candidate, baseline: Candidate | None) -> Run:
        return self._if_it_had_its_models(super().run(candidate, baseline))

    def nth_run(self, candidate: Candidate, position: int = 0) -> Run:
        return self._if_it_had_its_models(super().nth_run(candidate, position))

    def _if_it_had_its_models(self, run: Run) -> Run:
        if run.observation and self._models.add(run.observation.unlisted_models):
            raise FoundModels
        return run


def matrix_text(check: Check, stacks: Mapping[str, Keys], baseline: str | None, more: Keys) -> str:
    """Return the YAML of a matrix file that runs a reproduction script in each of `stacks`."""
    environments = [YamlEntry(name, keys) for name, keys in stacks.items()]
    keys: Keys = {"script": SCRIPT, **check.rules.scenario_keys(baseline), **more}
    scenarios = [YamlEntry(SCENARIO, keys)]
    if saver := check.saver:
        environments.append(YamlEntry(_SAVER, environment_keys(saver.environment)))
        saving: Keys = {"command": ["python", "-c", saver.code], "environments": [_SAVER]}
        scenarios.append(YamlEntry(_SAVER, saving))
        keys["environments"] = list(stacks)
        keys["input"] = {"scenario": _SAVER, "environment": _SAVER}
    text = add_entries(f"version: {FORMAT}\n", ("environments",), environments)
    return add_entries(text, ("scenarios",), scenarios)


def script_text(code: str) -> str:
    # Python 2 refuses other characters than ASCII unless the file names its encoding.
    return code if code.isascii() else f"# -*- coding: utf-8 -*-\n{code}"


def script_to_run(code: str, rules: Rules) -> str:
    """Return the file's text for a run. Unless it is timed, it tells of caught exceptions."""
    return script_text(code if rules.ratios else _telling_of_catches(code))


def printed(run: Run, check: Check) -> list[str]:
    """Return the lines that a run printed, dropping log messages and masking package versions."""
    log = SourceFilter().without_source(_log(run))
    # Such as 22.0 may just as well be a result, unless the script asks for versions.
    least_dots = 1 if ASKS_FOR_VERSIONS.search(check.code) else 2
    versions = {each for each in run.versions.values() if each.count(".") >= least_dots}
    log = re.sub(r"(?<![\w.])\d[\w.+]*\w", lambda x: "VERSION" if x[0] in versions else x[0], log)
    lines, is_logged = [], False
    for line in log.splitlines():
        goes_on = is_logged and line.startswith(_REST_OF_A_LOG_MESSAGE)
        is_logged = goes_on or (bool(LOG_LINE.match(line)) and "Warning: " not in line)
        if line.strip() and not is_logged and not line.startswith(_CAUGHT):
            lines.append(line.rstrip())
    return lines


def caught(run: Run) -> list[str]:
    """Return the `repr` of each exception that the script's own handlers caught."""
    found = re.findall(rf"^{_CAUGHT}((?:[0-9a-f]{{2}})+)$", _log(run), re.MULTILINE)
    return [bytes.fromhex(each).decode("ascii", "replace") for each in found]


def _log(run: Run) -> str:
    return printable(Path(run.log).read_text("utf-8", "replace")) if run.log else ""


def _telling_of_catches(code: str) -> str:
    """Rewrite the code so that each `except` block prints the exception that it caught."""
    try:
        handlers = list(_handlers(parse_python(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return code
    lines = code.encode().split(b"\n")  # `ast` counts columns in bytes.
    for first in (handler.body[0] for handler in handlers):
        line = lines[first.lineno - 1]
        before, after = line[: first.col_offset], line[first.col_offset :]
        if not getattr(first, "decorator_list", None):
            joint = b"\n" + before if before.isspace() else b"; "
            lines[first.lineno - 1] = before + _TELL_OF_CATCH.encode() + joint + after
    return b"\n".join(lines).decode()


def _handlers(node: ast.AST) -> Iterator[ast.ExceptHandler]:
    if isinstance(node, ast.ExceptHandler):
        yield node
    # A compiler such as Numba's or TensorFlow's could not take the added line.
    if not getattr(node, "decorator_list", None):
        for child in ast.iter_child_nodes(node):
            yield from _handlers(child)
