"""One scenario: its keys, checked against each other and against the environments."""

from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from harness.matrix.catalogue import Catalogue
from harness.matrix.expect import resolve_expectations
from harness.matrix.model import GAP, Cell, Scenario
from harness.matrix.nodes import Mapping, Node, Scalar
from harness.matrix.problems import Problems, listed, quoted
from harness.matrix.scenario_keys import SCENARIO
from harness.text import nearest

_AS_READ = (
    *("files", "data", "gpus", "timeout", "memory", "network", "env", "symptom", "metrics"),
    *("repeat", "max_pairs"),
)


class ScenarioReader:
    """Reads as much as it can. What it returns means nothing once a problem is noted."""

    def __init__(self, name: Scalar, node: Node, catalogue: Catalogue, problems: Problems) -> None:
        self._name = name
        self._catalogue = catalogue
        self._problems = problems
        self._values: dict[str, Any] = {}
        with problems.noting():
            self._values = SCENARIO.values(node, problems)
        entries = node.entries if isinstance(node, Mapping) else ()
        self._keys = {key.text: key for key, value in entries if not value.is_null}
        self._is_mapping = isinstance(node, Mapping) or node.is_null
        self.input: dict[str, Scalar] | None = self._values.get("input")

    def read(self) -> Scenario:
        values = self._values
        as_read = {key: values[key] for key in _AS_READ if key in values}
        scenario = Scenario(self._name.text, (), where=self._name.where, **as_read)
        scenario = self._with_environments(self._with_command(scenario))
        expect = resolve_expectations(
            values.get("expect", ()), scenario.environments, self._catalogue, self._problems
        )
        self._check_baseline(scenario)
        self._check_gpus(scenario)
        self._check_targets(scenario)
        source = (
            Cell(**{key: name.text for key, name in self.input.items()}) if self.input else None
        )
        return replace(scenario, expect=expect, input=source)

    def _note(self, key: str, cause: str, remedy: str) -> None:
        self._problems.add(self._keys.get(key, self._name).refusal(cause, remedy))

    def _lacks(self, key: str) -> bool:
        """A misspelt key has been reported already, and may be this one."""
        strangers = self._keys.keys() - SCENARIO.keys.keys()
        return self._is_mapping and key not in self._keys and not nearest(key, strangers)

    def _with_command(self, scenario: Scenario) -> Scenario:
        if "command" in self._keys:
            for key in sorted(self._keys.keys() & {"script", "args"}):
                remedy = "Keep `script` with `args`, or a whole `command` with its `files`."
                self._note(key, f"`{key}` and `command` cannot be used together.", remedy)
        elif self._lacks("script"):
            self._note("", f"{self._name} has nothing to run.", "Add `script` or `command`.")
        if script := self._values.get("script"):
            target = script.file.target if script.file else GAP
            path = f"./{target}" if target.startswith("-") else target
            command = ("python", path, *self._values.get("args", ()))
            return replace(scenario, command=command, script=script.file, gaps=script.gaps)
        command = self._values.get("command", ())
        if any(GAP in word for word in command):
            gap = f"{self._keys['command'].where}: the command still holds {GAP}."
            return replace(scenario, command=command, gaps=(gap,))
        return replace(scenario, command=command)

    def _with_environments(self, scenario: Scenario) -> Scenario:
        """With no environments at all where they are in doubt, which silences later checks."""
        catalogue, baseline = self._catalogue, None
        reports = self._problems.reports
        globs = self._values.get("environments", ())
        names = set() if "environments" in self._keys else set(catalogue.environments)
        for glob in globs:
            with self._problems.noting():
                names.update(catalogue.matching(glob))
        if "baseline" in self._values:
            with self._problems.noting():
                baseline = catalogue.one(self._values["baseline"])
        if not names or self._problems.reports > reports:
            return scenario
        ordered = catalogue.names.in_order(names | {baseline} if baseline else names)
        return replace(scenario, environments=ordered, baseline=baseline)

    def _check_baseline(self, scenario: Scenario) -> None:
        if scenario.needs_baseline and self._lacks("baseline"):
            metrics = listed(f"`{rule.name}`" for rule in scenario.metrics if rule.needs_baseline)
            cause = f"A ratio or a tolerance ({metrics}) needs a `baseline`."
            example = next(iter(scenario.environments), "NAME")
            self._note("metrics", cause, f"Name the good environment, like `baseline: {example}`.")

    def _check_gpus(self, scenario: Scenario) -> None:
        environments = (self._catalogue.environments[name] for name in scenario.environments)
        if scenario.gpus and (bare := [e.name for e in environments if not e.cuda and not e.gaps]):
            cause = f"{self._name} needs a GPU, but there is no `cuda` in {listed(bare)}."
            self._note("gpus", cause, "Add `cuda: auto` there, or list others in `environments`.")

    def _check_targets(self, scenario: Scenario) -> None:
        copied = [*filter(None, [scenario.script]), *scenario.files]
        sources: dict[str, Path] = {}
        for each in (*copied, *scenario.data):
            if sources.setdefault(each.target, each.source) != each.source:
                cause = f"Two paths would both be {quoted(each.target)} in the container."
                remedy = "What lies outside the matrix's folder goes by its base name: rename one."
                self._note("data" if each in scenario.data else "files", cause, remedy)
        mounted = {PurePosixPath(each.target) for each in scenario.data}
        for target in (PurePosixPath(each.target) for each in copied):
            if mounted.intersection((target, *target.parents)):
                cause = f"{quoted(str(target))} would be copied into `data`, which is read-only."
                self._note("data", cause, "Mount only the data itself, or put it under `files`.")
                return
        if PurePosixPath() in mounted:
            self._note("data", "`data` cannot be the whole working folder.", "Name folders in it.")
