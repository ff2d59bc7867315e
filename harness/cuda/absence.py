"""Why a host offers no GPU, read from what its engine, toolkit or driver said."""

import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Absence:
    part: Literal["toolkit", "driver", "cards"]
    cause: str
    remedy: str


_MAKE_SPEC = "run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
_KNOWN = {
    r"Driver/library version mismatch": Absence(
        "driver",
        "The NVIDIA kernel module and its libraries are of different versions.",
        "Reboot the host, to finish a driver upgrade.",
    ),
    r"libnvidia-ml\.so|driver not loaded|couldn't communicate with the NVIDIA driver": Absence(
        "driver",
        "The NVIDIA Container Toolkit finds no NVIDIA driver.",
        "Install the driver on the engine's host, and check it with `nvidia-smi`.",
    ),
    r"Failed to initialize NVML": Absence(
        "driver",
        "A container may not open the host's GPUs.",
        "Unless Docker is rootless, set `no-cgroups = false` in the toolkit's config.toml.",
    ),
    r"No devices were found": Absence(
        "cards",
        "The NVIDIA driver finds no GPU.",
        "Check the card with `nvidia-smi` on the engine's host.",
    ),
    r"invoking the NVIDIA Container Runtime Hook directly": Absence(
        "toolkit",
        "The NVIDIA Container Toolkit is set up for CDI, and the engine has no CDI device.",
        f"Turn on the engine's `cdi` feature and {_MAKE_SPEC}.",
    ),
    r"could not select device driver|failed to discover GPU vendor|unresolvable CDI": Absence(
        "toolkit",
        "Docker has no NVIDIA Container Toolkit, so it cannot give a container a GPU.",
        "On a host with an NVIDIA GPU, install nvidia-container-toolkit and restart Docker.",
    ),
    r"nvidia-smi: (command )?not found": Absence(
        "toolkit",
        "The engine ignored the request for a GPU, as Podman does unless it has a CDI device.",
        f"On a host with an NVIDIA GPU, install nvidia-container-toolkit and {_MAKE_SPEC}.",
    ),
}


def explain(output: str) -> Absence:
    for pattern, absence in _KNOWN.items():
        if re.search(pattern, output):
            return absence
    said = " ".join(re.sub(r"(?m)^granted=.*", "", output).split())[-300:] or "no output"
    return Absence(
        "toolkit",
        f"A container that asked for a GPU got none: {said}",
        "Try `docker run --rm --gpus all IMAGE nvidia-smi` on the engine's host.",
    )
