"""Whether an environment's image has earned a pin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.errors import HarnessError, LockError, UsageError
from harness.events import Event
from harness.image.builder import Build
from harness.lock.model import Lock
from harness.matrix.model import Environment, Matrix
from harness.matrix.names import Names
from harness.pin.history import built
from harness.pin.model import Evidence, Waivers
from harness.pin.newest import newest
from harness.pin.objections import Objection, Refusal, against_pass, against_result
from harness.pin.scenarios import covering, focus, own_cells, passed_tests, portable_digest
from harness.pipeline import Workshop, build_and_run
from harness.results import CellResult, Results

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
    options = replace(shop.options, device=device, output=output, resume=True)
    results = build_and_run(*focus(matrix, environment, required), options, shop.listener)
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
