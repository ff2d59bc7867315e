"""The engine, its disk, and the way from a container to the GPUs."""

from collections.abc import Iterator

from harness.cuda.cards import GpuHost
from harness.doctor.findings import Finding, ok, problem, warning
from harness.engine.client import EngineFacts

_GB = 10**9
_ROOM_FOR_CUDA = 15 * _GB
_ROOM_FOR_ANY = 2 * _GB


def engine_finding(facts: EngineFacts) -> Finding:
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


def disk_finding(free: int) -> Finding:
    detail = f"{free / _GB:.1f} GB are free for images."
    if free >= _ROOM_FOR_CUDA:
        return ok("disk", detail)
    finding = problem if free < _ROOM_FOR_ANY else warning
    return finding("disk", detail, "A CUDA image takes 5 GB or more. Run `harness clean`.")


def gpu_findings(gpus: GpuHost) -> Iterator[Finding]:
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
