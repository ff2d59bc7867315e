"""The host's GPUs, and which of them can run an environment."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from packaging.version import Version

from harness.cuda import tables
from harness.cuda.frameworks import Framework, gpu_frameworks
from harness.errors import UsageError

# Why a host offers no GPU, read from what its engine, toolkit or driver said.


@dataclass(frozen=True)
class NoGpuReason:
    part: Literal["toolkit", "driver", "cards"]
    cause: str
    remedy: str


_MAKE_SPEC = "run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
_KNOWN = {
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
        "Check the card with `nvidia-smi` on the engine's host.",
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


def explain(output: str) -> NoGpuReason:
    for pattern, absence in _KNOWN.items():
        if re.search(pattern, output):
            return absence
    said = " ".join(re.sub(r"(?m)^granted=.*", "", output).split())[-300:] or "no output"
    return NoGpuReason(
        "toolkit",
        f"A container that asked for a GPU got none: {said}",
        "Try `docker run --rm --gpus all IMAGE nvidia-smi` on the engine's host.",
    )


# Which GPUs the engine can hand to a container, found by asking it for them.


_FIELDS = "index,uuid,name,driver_version,memory.total"
# Drivers before 510 reject the whole query if it names compute_cap.
QUERY = f"""
echo "granted=$NVIDIA_VISIBLE_DEVICES"
ask() {{ nvidia-smi --query-gpu="$1" --format=csv,noheader,nounits; }}
ask {_FIELDS},compute_cap || ask {_FIELDS}
"""
_ROW = re.compile(
    r"^(?P<index>\d+), (?P<uuid>[^,]+), (?P<name>.+?), (?P<driver>\d+(?:\.\d+)+), "
    r"(?:(?P<memory>\d+)|\[[^]]*\])(?:, (?:(?P<capability>\d+\.\d+)|\[[^]]*\]))? *\r?$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Gpu:
    index: str
    uuid: str
    name: str
    capability: str | None = None
    """Its compute capability, such as `8.6`, where the driver tells."""
    memory_mb: int | None = None

    def __str__(self) -> str:
        return f"GPU {self.index} ({self.name})"


@dataclass(frozen=True)
class GpuHost:
    cards: tuple[Gpu, ...] = ()
    driver: str | None = None
    missing: NoGpuReason | None = None
    cdi: bool = False

    @property
    def absence(self) -> str | None:
        """Why there is no card, in a sentence."""
        return self.missing.cause if self.missing else None


def parse_gpus(output: str) -> GpuHost:
    rows = list(_ROW.finditer(output))
    cards = tuple(
        Gpu(
            row["index"],
            row["uuid"],
            row["name"],
            row["capability"],
            int(row["memory"] or 0) or None,
        )
        for row in rows
    )
    return GpuHost(cards, rows[0]["driver"]) if rows else GpuHost(missing=explain(output))


def pick(host: GpuHost, wanted: Sequence[str]) -> GpuHost:
    chosen = []
    for name in wanted:
        card = next((card for card in host.cards if name in (card.index, card.uuid)), None)
        if card is None:
            raise UsageError(
                f"--gpus names {name}, which is no card of this host.",
                f"Choose among {', '.join(map(str, host.cards))}.",
            )
        chosen.append(card)
    return replace(host, cards=tuple(dict.fromkeys(chosen)) or host.cards)


# Whether a card and its driver can run an environment, told before anything is built.


def incompatibility(
    cuda: str,
    cudnn: str | None,
    versions: Mapping[str, str],
    card: Gpu,
    driver: str | None,
    omit: Collection[str] = (),
) -> str | None:
    """Why this cannot work, with the remedy. What is unknown is left for the probe to find."""
    toolkit = tables.toolkit(Version(cuda))
    if toolkit is None:
        return None
    present = gpu_frameworks(versions)
    compiles = "ptxas" not in omit and any(each.uses_xla for each in present)
    reason = _old_driver(cuda, toolkit, driver, compiles) if driver else None
    if reason or card.capability is None:
        return reason
    capability = Version(card.capability)
    this = f"{card} has compute capability {capability}"
    cause = _wrong_toolkit(Version(cuda), toolkit, capability, present)
    if cause is None and cudnn:
        cause = _wrong_cudnn(Version(cudnn), capability)
    return cause and f"{this}, and {cause}"


def caveat(cuda: str, card: Gpu, driver: str | None) -> str | None:
    """What may go wrong, or slowly, in a combination that `misfit` lets through."""
    toolkit = tables.toolkit(Version(cuda))
    if toolkit is None or toolkit.series != tables.series(Version(cuda)):
        return f"CUDA {cuda} is newer than the harness's tables; only a run can tell if it fits."
    if driver and Version(driver) < toolkit.driver:
        return (
            f"Driver {driver} runs CUDA {cuda} by minor-version compatibility only, which "
            f"fails where the driver has to compile PTX. Driver {toolkit.driver} covers that."
        )
    if card.capability and Version(card.capability).major > toolkit.cards.highest.major:
        return (
            f"{card} is newer than CUDA {cuda}: the driver has to compile every kernel, which "
            "can take many minutes in each run. Raise the scenario's `timeout`."
        )
    return None


def _old_driver(cuda: str, toolkit: tables.Toolkit, driver: str, compiles: bool) -> str | None:
    if Version(driver) < toolkit.floor:
        runs = [row.series for row in tables.toolkits() if row.floor <= Version(driver)]
        other = f", or use CUDA {runs[-1]} or older" if runs else ""
        return (
            f"CUDA {cuda} needs driver {toolkit.floor} or newer, and this host has {driver}. "
            f"Upgrade the driver{other}."
        )
    lent = tables.toolkit(tables.lent_release())
    if compiles and lent and Version(driver) < lent.floor:
        return (
            f"The image's ptxas, from CUDA {lent.series}, makes code that driver {driver} cannot "
            f"load. Upgrade to driver {lent.floor}, or add `omit: [ptxas]` to let it compile."
        )
    return None


def _wrong_toolkit(
    cuda: Version, toolkit: tables.Toolkit, capability: Version, present: list[Framework]
) -> str | None:
    knowing = [
        row.series
        for row in tables.toolkits()
        if row.cards.lowest <= capability <= row.cards.highest
    ]
    remedy = f"Use CUDA {knowing[0]} to {knowing[-1]}, or" if knowing else "Use"
    if capability < toolkit.cards.lowest:
        return f"CUDA {cuda} starts at {toolkit.cards.lowest}. {remedy} another card."
    if toolkit.series != tables.series(cuda):
        return None
    highest = toolkit.cards.highest
    for each in present:
        # torch ships machine code, good within a major capability; Theano compiles for the card.
        if (each.kind == "torch" and capability.major > highest.major) or (
            each.kind == "theano" and capability > highest
        ):
            return f"{each} on CUDA {cuda} has no code for it. {remedy} another card."
    return None


def _wrong_cudnn(cudnn: Version, capability: Version) -> str | None:
    cards = tables.cudnn_cards(cudnn)
    if cards and capability < cards.lowest:
        return f"cuDNN {cudnn} starts at {cards.lowest}. Use an older `cudnn`, or another card."
    if cards and capability > cards.highest:
        return (
            f"cuDNN {cudnn} supports none above {cards.highest}, so its results could not be "
            "trusted. Use a framework release for cuDNN 8 or later, or an older card."
        )
    return None
