"""Deciding whether an environment's image has earned a pin."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import get_args

from packaging.version import InvalidVersion, Version

from harness.errors import HarnessError, LockError, UsageError
from harness.events import Event
from harness.image.model import Build
from harness.lock.model import Lock
from harness.matrix.model import Cell, Environment, Matrix, Scenario
from harness.matrix.select import select_cells
from harness.matrix.values import Names
from harness.pin.model import Evidence, Waivers
from harness.pipeline import Experiment, Trial, Workshop, run_matrix
from harness.pipeline.experiment import judged_trial
from harness.results import CellResult, Device, Results
from harness.run.attachments import attachments_digest
from harness.run.observation import Observation
from harness.stored import digest

# The scenarios that a pin speaks of.


_DIGEST_VERSION = 2
"""Keeps a new pin from matching version 1's digest, which misses links and empty folders."""


def covering(matrix: Matrix, environment: str) -> list[str]:
    return [name for name, each in matrix.scenarios.items() if environment in each.environments]


def portable_digest(matrix: Matrix, scenario: Scenario) -> str:
    """Of what it runs and how that is judged. Every checkout gives the same, wherever it lies."""
    code = (scenario.command, attachments_digest(scenario), dict(scenario.env))
    limits = (scenario.timeout, scenario.memory, scenario.network, scenario.gpus, scenario.repeat)
    rules = {rule.name: asdict(rule) for rule in scenario.metrics}
    baseline = scenario.baseline if scenario.needs_baseline else None
    given = scenario.input and (
        scenario.input.environment,
        portable_digest(matrix, matrix.scenarios[scenario.input.scenario]),
    )
    return digest(_DIGEST_VERSION, code, limits, scenario.symptom, rules, baseline, given)


def focus(
    matrix: Matrix, environment: Environment, names: Sequence[str]
) -> tuple[Matrix, tuple[Cell, ...]]:
    """The matrix and the cells that try these scenarios there, baselines and inputs included."""
    required = {name: _required(matrix.scenarios[name], environment.name) for name in names}
    focused = replace(
        matrix,
        environments={**matrix.environments, environment.name: environment},
        scenarios={**matrix.scenarios, **required},
    )
    return focused, select_cells(focused, names, [environment.name])


def own_cells(results: Results, environment: str, names: Sequence[str]) -> dict[str, CellResult]:
    own = (cell for cell in results.cells if cell.environment == environment)
    return {cell.scenario: cell for cell in own if cell.scenario in names}


def passed_tests(cell: CellResult) -> int:
    return sum(test.status == "pass" for test in cell.tests)


def _required(scenario: Scenario, environment: str) -> Scenario:
    """For a pin nothing but `pass` will do, whatever the matrix expects."""
    environments = tuple(dict.fromkeys((*scenario.environments, environment)))
    return replace(
        scenario, environments=environments, expect={**scenario.expect, environment: "pass"}
    )


# Stored runs that speak against an image, however well it does today.


def built(shop: Workshop, environment: Environment) -> Build:
    """A look-up, once the pipeline has run there."""
    return shop.build(environment, shop.saved_lock(environment))


def contrary_trial(
    shop: Workshop, matrix: Matrix, scenario: Scenario, build: Build
) -> Trial | None:
    """One in which it failed or crashed, on either device. The host's faults do not count."""
    for device in get_args(Device):
        for trial in _trials(shop, matrix, scenario, build, device):
            result = trial.result
            if result.status in ("fail", "flaky") or (result.cause and not result.host_fault):
                return trial
    return None


def _trials(
    shop: Workshop, matrix: Matrix, scenario: Scenario, build: Build, device: Device
) -> Iterator[Trial]:
    """Those made with today's input and baseline. Any other was a different experiment."""
    inputs: set[str | None] = {None}
    if source := scenario.input:
        producer = matrix.scenarios[source.scenario]
        inputs |= _run_ids(shop, producer, built(shop, matrix.environments[source.environment]))

    def is_current(run: Observation) -> bool:
        return run.input in inputs

    # Singly, because its runs as another cell's baseline are in no series of its own.
    for run in filter(is_current, shop.observations(scenario, build, device)):
        experiment = Experiment(scenario, build.environment, device_choice=device)
        yield judged_trial(experiment, build, [run], [])
    if scenario.needs_baseline and scenario.baseline:
        theirs = _run_ids(shop, scenario, built(shop, matrix.environments[scenario.baseline]))
        for trial in shop.trials(scenario, build, device):
            same_baseline = all(run.id in theirs for run in trial.baseline_observations)
            if same_baseline and all(map(is_current, trial.observations)):
                yield trial


def _run_ids(shop: Workshop, scenario: Scenario, build: Build) -> set[str]:
    devices = get_args(Device)
    return {run.id for device in devices for run in shop.observations(scenario, build, device)}


# Which of several environments is the newest, where their versions say so.


def newest(locks: Mapping[str, Lock], qualifies: Callable[[str], bool]) -> str | None:
    """The name that qualifies and is newer than all others that do.

    Asking is costly, so an environment is asked about only once all newer ones have said no.
    """
    waiting = list(locks)
    found: list[str] = []
    while waiting:
        name = next(a for a in waiting if not any(is_newer(locks[b], locks[a]) for b in waiting))
        waiting.remove(name)
        if qualifies(name):
            found.append(name)
            waiting = [other for other in waiting if not is_newer(locks[name], locks[other])]
        if len(found) > 1:
            raise _ambiguity({name: locks[name] for name in found})
    return found[0] if found else None


def is_newer(a: Lock, b: Lock) -> bool:
    """Whether `a` is ahead in Python, CUDA, cuDNN or a named package, and behind in none."""
    differences = _differences(a, b).values()
    return bool(differences) and all(
        ours is not None and theirs is not None and ours > theirs for ours, theirs in differences
    )


def _differences(a: Lock, b: Lock) -> dict[str, tuple[Version | None, Version | None]]:
    names = (*sorted({*a.named, *b.named}), "Python", "CUDA", "cuDNN")
    pairs = {name: (_version(a, name), _version(b, name)) for name in names}
    return {name: (ours, theirs) for name, (ours, theirs) in pairs.items() if ours != theirs}


def _version(lock: Lock, name: str) -> Version | None:
    versions: dict[str, str | None] = {**lock.versions, "Python": lock.python}
    if lock.cuda:
        versions |= {"CUDA": lock.cuda.cuda, "cuDNN": lock.cuda.cudnn}
    try:
        return Version(versions.get(name) or "")
    except InvalidVersion:
        return None


def _ambiguity(rivals: Mapping[str, Lock]) -> UsageError:
    differences = ", ".join(
        f"{name} {ours or 'absent'} against {theirs or 'absent'}"
        for name, (ours, theirs) in _differences(*rivals.values()).items()
    )
    return UsageError(
        f"Both {' and '.join(rivals)} qualify, and neither is the newer: "
        f"{differences or 'their versions are the same'}.",
        "Pin one by name, or narrow the glob.",
    )


# The reasons for which a pin is refused.


@dataclass(frozen=True)
class Objection:
    text: str
    is_failure: bool = False
    """As opposed to something that could not be tested."""
    is_undecided: bool = False
    """Whether it says nothing against the image, which another run or host might qualify."""


class Refusal(HarnessError):
    def __init__(self, subject: str, objections: Sequence[Objection], remedy: str) -> None:
        listed = "".join(f"\n  {objection.text}" for objection in objections)
        super().__init__(f"{subject}:{listed}", remedy)
        self.objections = tuple(objections)
        self.exit_code = 1 if any(objection.is_failure for objection in objections) else 3


def against_result(matrix: Matrix, cell: CellResult, output: Path) -> Objection | None:
    if cell.status == "pass":
        if cell.device == "gpu" and cell.gpu is None:
            return Objection(f"{cell.scenario}: no probe saw it use the GPU", is_undecided=True)
        return None
    is_expected = cell.status == matrix.scenarios[cell.scenario].expected(cell.environment)
    status = f"{cell.status}, as the matrix expects" if is_expected else cell.status
    return _objection(cell, status, output / cell.log if cell.log else None)


def against_pass(
    shop: Workshop, matrix: Matrix, build: Build, cell: CellResult
) -> Objection | None:
    if cell.image != build.image.id:
        text = f"{cell.scenario}: the image changed while it was tested; run it again"
        return Objection(text, is_undecided=True)
    trial = contrary_trial(shop, matrix, matrix.scenarios[cell.scenario], build)
    if trial is None or trial.shown_run is None:
        return None
    status = f"passed, but a stored result on the {trial.result.device.upper()} is "
    return _objection(trial.result, status + trial.result.status, shop.store.log(trial.shown_run))


def _objection(result: CellResult, status: str, log: Path | None) -> Objection:
    text = f"{result.scenario}: {status}: {result.explanation}" + (f" (log: {log})" if log else "")
    return Objection(
        text,
        is_failure=result.status in ("fail", "flaky"),
        is_undecided=result.host_fault or result.status == "inconclusive",
    )


# Whether an environment's image has earned a pin.


_WAIVE_GPU = "Pin it on a machine with a GPU, or pass --waive-gpu to accept runs on the CPU."


@dataclass(frozen=True)
class Qualified:
    build: Build
    results: Results
    evidence: tuple[Evidence, ...]
    waived: Waivers


def read_waivers(
    matrix: Matrix, environments: Sequence[Environment], names: Sequence[str], gpu: bool
) -> Waivers:
    """The name `gpu` means the GPU, unless a scenario has it."""
    known = dict.fromkeys(name for each in environments for name in covering(matrix, each.name))
    scenarios = [name for name in dict.fromkeys(names) if name != "gpu" or name in known]
    for name in scenarios:
        if name not in known:
            cause = f"--waive {name} names no scenario that runs in this environment."
            raise UsageError(cause, Names(known).remedy(name))
    return Waivers(scenarios=tuple(scenarios), gpu=gpu or ("gpu" in names and "gpu" not in known))


def qualify(shop: Workshop, matrix: Matrix, environment: Environment, asked: Waivers) -> Qualified:
    """Reuse the stored runs of its image, and make those that are missing. Raises `Refusal`."""
    scenarios = covering(matrix, environment.name)
    waived = Waivers(
        scenarios=tuple(name for name in scenarios if name in asked.scenarios),
        gpu=asked.gpu and environment.cuda is not None and shop.options.device != "gpu",
    )
    required = [name for name in scenarios if name not in waived.scenarios]
    _refuse_unbuilt(shop, environment, required, waived)
    digests = {name: portable_digest(matrix, matrix.scenarios[name]) for name in required}
    output = shop.options.output / environment.name
    device = "cpu" if waived.gpu else shop.options.device
    focused = focus(matrix, environment, required)
    experiments = shop.experiments(*focused, device=device, resume=True)
    results = run_matrix(shop, list(experiments.values()), output)
    cells = list(own_cells(results, environment.name, required).values())
    _refuse(environment, [each for cell in cells if (each := against_result(matrix, cell, output))])
    build = built(shop, environment)
    _refuse(environment, [each for c in cells if (each := against_pass(shop, matrix, build, c))])
    evidence = tuple(_evidence(cell, digests[cell.scenario]) for cell in cells)
    return Qualified(build, results, evidence, waived)


def qualify_newest(
    shop: Workshop, matrix: Matrix, environments: Sequence[Environment], asked: Waivers
) -> Qualified:
    locks: dict[str, Lock] = {}
    passed: dict[str, Qualified] = {}
    objections: list[Objection] = []

    def pass_over(name: str, error: HarnessError) -> None:
        found = error.objections if isinstance(error, Refusal) else [Objection(error.cause)]
        for objection in found:
            shop.listener(Event("warning", name, f"passed over: {objection.text}"))
            objections.append(replace(objection, text=f"{name}: {objection.text}"))

    def qualifies(name: str) -> bool:
        try:
            passed[name] = qualify(shop, matrix, matrix.environments[name], asked)
        except Refusal as error:
            if all(objection.is_undecided for objection in error.objections):
                subject = f"{name} could not be tested here, so the newest is not known"
                remedy = "Mend that and run again, or pin another environment by name."
                raise Refusal(subject, error.objections, remedy) from error
            pass_over(name, error)
        return name in passed

    for environment in environments:
        try:
            locks[environment.name] = shop.saved_lock(environment)
        except LockError as error:
            pass_over(environment.name, error)
    if (winner := newest(locks, qualifies)) is None:
        raise Refusal("No environment qualifies", objections, "Mend one, or use --waive SCENARIO.")
    return passed[winner]


def _refuse_unbuilt(
    shop: Workshop, environment: Environment, required: Sequence[str], waived: Waivers
) -> None:
    subject = f"{environment.name} cannot be pinned"
    if not required:
        objection = Objection("a pin needs at least one pass, and no scenario is left to give it")
        raise Refusal(subject, [objection], "List it under a scenario's `environments`.")
    if environment.cuda and not waived.gpu:
        on_cpu = shop.options.device == "cpu"
        if lack := "--device cpu gives it none." if on_cpu else shop.devices.host.absence:
            objection = Objection(
                f"a CUDA image needs evidence from a GPU: {lack}", is_undecided=True
            )
            raise Refusal(subject, [objection], _WAIVE_GPU)


def _refuse(environment: Environment, objections: Sequence[Objection]) -> None:
    if objections:
        remedy = "Mend that, or accept it by name with --waive SCENARIO."
        raise Refusal(f"{environment.name} cannot be pinned", objections, remedy)


def _evidence(cell: CellResult, scenario_digest: str) -> Evidence:
    """Pins are committed, so they quote no log."""
    fields = cell.model_dump(exclude={"packages", "log", "excerpt", "tests"})
    return Evidence(**fields, scenario_digest=scenario_digest, tests_passed=passed_tests(cell))
