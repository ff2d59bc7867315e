"""The host's GPUs, and which of them can run an environment."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from packaging.version import Version

from harness.cuda import tables
from harness.cuda.frameworks import Framework, gpu_frameworks
from harness.errors import UsageError

_FIELDS = "index,uuid,name,driver_version,memory.total"
# Drivers before 510 reject the whole query if it names compute_cap.
QUERY = f"""
echo "granted=$NVIDIA_VISIBLE_DEVICES"
ask() {{ nvidia-smi --query-gpu="$1" --format=csv,noheader,nounits; }}
ask {_FIELDS},compute_cap || ask {_FIELDS}
"""
# A value that the driver does not know is in brackets: `[N/A]`. A name may hold commas.
_ROW = re.compile(
    r"^(?P<index>\d+), (?P<uuid>[^,]+), (?P<name>.+?), (?P<driver>\d+(?:\.\d+)+), "
    r"(?:(?P<memory>\d+)|\[[^]]*\])(?:, (?:(?P<capability>\d+\.\d+)|\[[^]]*\]))? *\r?$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Gpu:
    """One GPU, as nvidia-smi lists it."""

    index: str
    uuid: str
    name: str
    capability: str | None = None
    """Its compute capability, such as `8.6`, where the driver tells."""
    memory_mb: int | None = None

    def __str__(self) -> str:
        return f"GPU {self.index} ({self.name})"


@dataclass(frozen=True)
class NoGpuReason:
    """Why a host offers no GPU."""

    part: Literal["toolkit", "driver", "cards"]
    """The check of `harness doctor` that reports it."""
    cause: str
    remedy: str


@dataclass(frozen=True)
class GpuHost:
    """The GPUs that a runtime can give to a container, or the reason why there are none."""

    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    missing: NoGpuReason | None = None
    cdi: bool = False
    """Whether they must be requested as CDI devices, rather than through NVIDIA's hook."""

    @property
    def absence(self) -> str | None:
        """Why there is no GPU, in a sentence."""
        return self.missing.cause if self.missing else None


# Reading the host's GPUs


_MAKE_SPEC = "run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
_KNOWN_ERRORS = {
    r"Driver/library version mismatch": NoGpuReason(
        "driver",
        "The NVIDIA kernel module and its libraries are of different versions.",
        "Reboot the host, to finish a driver upgrade.",
    ),
    r"libnvidia-ml\.so|driver not loaded|couldn't communicate with the NVIDIA driver": NoGpuReason(
        "driver",
        "The NVIDIA Container Toolkit finds no NVIDIA driver.",
        "Install the driver on the engine's host, and check it with `nvidia-smi`.",
    ),
    r"Failed to initialize NVML": NoGpuReason(
        "driver",
        "A container may not open the host's GPUs.",
        "Unless Docker is rootless, set `no-cgroups = false` in the toolkit's config.toml.",
    ),
    r"No devices were found": NoGpuReason(
        "cards",
        "The NVIDIA driver finds no GPU.",
        "Check the GPU with `nvidia-smi` on the engine's host.",
    ),
    r"invoking the NVIDIA Container Runtime Hook directly": NoGpuReason(
        "toolkit",
        "The NVIDIA Container Toolkit is set up for CDI, and the engine has no CDI device.",
        f"Turn on the engine's `cdi` feature and {_MAKE_SPEC}.",
    ),
    r"could not select device driver|failed to discover GPU vendor|unresolvable CDI": NoGpuReason(
        "toolkit",
        "Docker has no NVIDIA Container Toolkit, so it cannot give a container a GPU.",
        "On a host with an NVIDIA GPU, install nvidia-container-toolkit and restart Docker.",
    ),
    r"nvidia-smi: (command )?not found": NoGpuReason(
        "toolkit",
        "The engine ignored the request for a GPU, as Podman does unless it has a CDI device.",
        f"On a host with an NVIDIA GPU, install nvidia-container-toolkit and {_MAKE_SPEC}.",
    ),
}


def parse_gpus(output: str) -> GpuHost:
    """Read the output of `QUERY`."""
    rows = list(_ROW.finditer(output))
    if not rows:
        return GpuHost(missing=explain(output))
    gpus = []
    for row in rows:
        memory_mb = int(row["memory"] or 0) or None
        gpus.append(Gpu(row["index"], row["uuid"], row["name"], row["capability"], memory_mb))
    return GpuHost(tuple(gpus), rows[0]["driver"])


def explain(output: str) -> NoGpuReason:
    """Return why there is no GPU, given what the engine, toolkit or driver printed."""
    for pattern, reason in _KNOWN_ERRORS.items():
        if re.search(pattern, output):
            return reason
    text = " ".join(re.sub(r"(?m)^granted=.*", "", output).split())[-300:] or "no output"
    return NoGpuReason(
        "toolkit",
        f"A container that asked for a GPU got none: {text}",
        "Try `docker run --rm --gpus all IMAGE nvidia-smi` on the engine's host.",
    )


def pick(host: GpuHost, wanted: Sequence[str]) -> GpuHost:
    """Keep only the GPUs that `wanted` names by index or UUID, or all if it names none."""
    chosen = []
    for name in wanted:
        gpu = next((gpu for gpu in host.gpus if name in (gpu.index, gpu.uuid)), None)
        if gpu is None:
            raise UsageError(
                f"--gpus names {name}, which is not a GPU of this host.",
                f"Choose among {', '.join(map(str, host.gpus))}.",
            )
        if gpu not in chosen:
            chosen.append(gpu)
    return replace(host, gpus=tuple(chosen) or host.gpus)


# Checking a GPU and its driver against an environment, before anything is built


def incompatibility(
    cuda: str,
    cudnn: str | None,
    versions: Mapping[str, str],
    gpu: Gpu,
    driver: str | None,
    omit: Collection[str] = (),
) -> str | None:
    """Return why this cannot work, with a remedy, or None. The probe finds what is unknown."""
    toolkit = tables.toolkit(Version(cuda))
    if toolkit is None:
        return None
    present = gpu_frameworks(versions)
    uses_ptxas = "ptxas" not in omit and any(each.uses_xla for each in present)
    reason = _old_driver(cuda, toolkit, driver, uses_ptxas) if driver else None
    if reason or gpu.capability is None:
        return reason
    capability = Version(gpu.capability)
    cause = _wrong_toolkit(Version(cuda), toolkit, capability, present)
    if cause is None and cudnn:
        cause = _wrong_cudnn(Version(cudnn), capability)
    return f"{gpu} has compute capability {capability}, and {cause}" if cause else None


def caveat(cuda: str, gpu: Gpu, driver: str | None) -> str | None:
    """Return what may fail or be slow in a combination that `incompatibility` accepts."""
    toolkit = tables.toolkit(Version(cuda))
    if toolkit is None or toolkit.series != tables.series(Version(cuda)):
        return f"CUDA {cuda} is newer than the harness's tables; only a run can tell if it fits."
    if driver and Version(driver) < toolkit.driver:
        return (
            f"Driver {driver} runs CUDA {cuda} by minor-version compatibility only, which "
            f"fails where the driver has to compile PTX. Driver {toolkit.driver} covers that."
        )
    if gpu.capability and Version(gpu.capability).major > toolkit.capabilities.highest.major:
        return (
            f"{gpu} is newer than CUDA {cuda}: the driver has to compile every kernel, which "
            "can take many minutes in each run. Raise the scenario's `timeout`."
        )
    return None


def _old_driver(cuda: str, toolkit: tables.Toolkit, driver: str, uses_ptxas: bool) -> str | None:
    if Version(driver) < toolkit.floor:
        runs = [row.series for row in tables.toolkits() if row.floor <= Version(driver)]
        other = f", or use CUDA {runs[-1]} or older" if runs else ""
        return (
            f"CUDA {cuda} needs driver {toolkit.floor} or newer, and this host has {driver}. "
            f"Upgrade the driver{other}."
        )
    lent = tables.toolkit(tables.lent_release())
    if uses_ptxas and lent and Version(driver) < lent.floor:
        return (
            f"The image's ptxas, from CUDA {lent.series}, makes code that driver {driver} cannot "
            f"load. Upgrade to driver {lent.floor}, or add `omit: [ptxas]` to let it compile."
        )
    return None


def _wrong_toolkit(
    cuda: Version, toolkit: tables.Toolkit, capability: Version, present: list[Framework]
) -> str | None:
    supporting = [
        row.series
        for row in tables.toolkits()
        if row.capabilities.lowest <= capability <= row.capabilities.highest
    ]
    remedy = f"Use CUDA {supporting[0]} to {supporting[-1]}, or" if supporting else "Use"
    if capability < toolkit.capabilities.lowest:
        return f"CUDA {cuda} starts at {toolkit.capabilities.lowest}. {remedy} another GPU."
    if toolkit.series != tables.series(cuda):
        return None  # It is newer than the tables, so its upper limit is unknown.
    highest = toolkit.capabilities.highest
    for each in present:
        # Machine code runs within its major capability. Source is compiled for this very GPU.
        if (each.gpu.kernels == "prebuilt" and capability.major > highest.major) or (
            each.compiles_source and capability > highest
        ):
            return f"{each} on CUDA {cuda} has no code for it. {remedy} another GPU."
    return None


def _wrong_cudnn(cudnn: Version, capability: Version) -> str | None:
    supported = tables.cudnn_capabilities(cudnn)
    if supported and capability < supported.lowest:
        lowest = supported.lowest
        return f"cuDNN {cudnn} starts at {lowest}. Use an older `cudnn`, or another GPU."
    if supported and capability > supported.highest:
        return (
            f"cuDNN {cudnn} supports none above {supported.highest}, so its results could not be "
            "trusted. Use a framework release for cuDNN 8 or later, or an older GPU."
        )
    return None
