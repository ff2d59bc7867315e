"""Checking the host, and then an environment on it."""

from collections.abc import Iterator

from harness.cuda.gpus import GpuHost, caveat, incompatibility
from harness.doctor.findings import Check, Diagnosis, ok, problem, warning
from harness.doctor.image import examine_image
from harness.errors import BuildError, HostError, LockError
from harness.events import activity
from harness.image.model import Build
from harness.lock.model import CudaStack
from harness.matrix.model import Environment, Scenario
from harness.pipeline import Experiment, HostFacts, Workshop

# The engine, its disk, and the way from a container to the GPUs.


_GB = 10**9
_ROOM_FOR_CUDA = 15 * _GB
_ROOM_FOR_ANY = 2 * _GB


def engine_finding(facts: HostFacts) -> Check:
    detail = (
        f"Docker {facts.version} on {facts.architecture}, with {facts.cores} cores and "
        f"{facts.memory / _GB:.0f} GB of memory; storage driver {facts.storage_driver}."
    )
    if facts.storage_driver == "vfs":
        return warning("engine", detail, "vfs copies the whole image for each layer: use overlay2.")
    if facts.architecture != "amd64":
        return warning(
            "engine",
            detail,
            "Images are amd64 by default, so they run emulated here, with no timings and no GPU. "
            "Set `platform`, or point DOCKER_HOST at an amd64 engine.",
        )
    return ok("engine", detail)


def disk_finding(free: int) -> Check:
    detail = f"{free / _GB:.1f} GB are free for images."
    if free >= _ROOM_FOR_CUDA:
        return ok("disk", detail)
    finding = problem if free < _ROOM_FOR_ANY else warning
    return finding("disk", detail, "A CUDA image takes 5 GB or more. Run `harness clean`.")


def gpu_findings(gpus: GpuHost) -> Iterator[Check]:
    """Having no GPU is a warning: such a host still builds every image, and runs it on the CPU."""
    if missing := gpus.missing:
        if missing.part != "toolkit":
            yield ok("toolkit", "The engine hands GPU requests to NVIDIA's toolkit.")
        yield warning(missing.part, f"{missing.cause} GPU cells are skipped.", missing.remedy)
        return
    yield ok("toolkit", f"Containers get GPUs through {'CDI' if gpus.cdi else '`--gpus`'}.")
    if gpus.driver is None:
        yield warning(
            "driver",
            "The toolkit brings no nvidia-smi, so neither driver nor cards can be checked.",
            "Install the driver's utilities on the engine's host.",
        )
        return
    yield ok("driver", gpus.driver)
    for card in gpus.cards:
        capability = f", compute capability {card.capability}" if card.capability else ""
        memory = f", {card.memory_mb} MiB" if card.memory_mb else ""
        yield ok("cards", f"{card}{capability}{memory}")


# The host first; then, if one is named, an environment on that host.


def diagnose(shop: Workshop, environment: Environment | None) -> Diagnosis:
    """Locks and builds the environment if it must, GPU or no GPU."""
    host = Diagnosis(host=tuple(_host_findings(shop)))
    if environment is None or not host.sound:
        return host
    image = None
    try:
        build = shop.build(environment, shop.saved_lock(environment))
        image = build.image.id
        with activity(shop.listener, environment.name, "examining"):
            findings = tuple(_environment_findings(shop, build))
    except (LockError, BuildError) as error:
        check = "lock" if isinstance(error, LockError) else "image"
        findings = (
            problem(check, error.cause, error.remedy or "Run `harness build` for its log."),
        )
    return Diagnosis(host=host.host, environment=environment.name, image=image, findings=findings)


def _host_findings(shop: Workshop) -> Iterator[Check]:
    check = "engine"
    try:
        yield engine_finding(shop.runtime.connect())
        check = "base"
        yield ok(check, shop.runtime.describe_base())
        check = "containers"
        yield disk_finding(shop.runtime.free_bytes())
        yield from gpu_findings(shop.devices.host)
    except HostError as error:
        # The usual remedy is to run this very command.
        is_circular = "harness doctor" in error.remedy or not error.remedy
        yield problem(check, error.cause, "Read the engine's log." if is_circular else error.remedy)


def _environment_findings(shop: Workshop, build: Build) -> Iterator[Check]:
    for doubt in build.lock.warnings:
        yield warning("lock", doubt, "If a result surprises you, rule this out first.")
    yield from examine_image(shop, build)
    if build.lock.cuda:
        yield from _on_cards(shop, build, build.lock.cuda, shop.devices.host)


def _on_cards(shop: Workshop, build: Build, stack: CudaStack, gpus: GpuHost) -> Iterator[Check]:
    versions = build.lock.versions
    objections = {
        card: incompatibility(stack.cuda, stack.cudnn, versions, card, gpus.driver, stack.omit)
        for card in gpus.cards
    }
    fitting = [card for card, objection in objections.items() if objection is None]
    for objection in dict.fromkeys(filter(None, objections.values())):
        cause, _, remedy = objection.rpartition(". ")
        yield (warning if fitting else problem)("fit", f"{cause}.", remedy)
    for doubt in dict.fromkeys(filter(None, (caveat(stack.cuda, c, gpus.driver) for c in fitting))):
        yield warning("fit", doubt, "A CUDA of the card's and the driver's age avoids this.")
    if fitting:
        # Every run on a GPU begins with the probe, so the scenario itself need do nothing.
        scenario = Scenario("probe", ("true",))
        experiment = Experiment(scenario, build.environment, device_choice="gpu", build=build)
        result = shop.evaluate(experiment).result
        if result.status == "pass" and result.gpu:
            gpu, count = result.gpu.cards[0], len(result.gpu.libraries)
            yield ok("probe", f"An operation ran on {gpu}, with {count} CUDA libraries loaded.")
        else:
            remedy = "Mend the findings above, or read the framework's log in `harness shell`."
            yield problem("probe", result.reason, remedy)
