"""Recognising frameworks and NVIDIA's components among an environment's packages."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from packaging.version import Version

Kind = Literal["tensorflow", "torch", "jax", "theano"]

OPENED_BY_XLA = ("cudart", "cublas", "cufft", "cusolver", "cusparse")
LIBRARIES = (*OPENED_BY_XLA, "curand", "nvrtc", "cupti")
PARTS = ("libdevice", "ptxas", "cudnn", "nccl", *LIBRARIES)
"""What `omit` can take out of an image's CUDA."""

_PACKAGES: dict[Kind, str] = {
    "tensorflow": r"(tensorflow|tf-nightly)(-gpu|-cpu)?",
    "torch": r"torch",
    "jax": r"jax-cuda\d+-plugin|jaxlib",
    "theano": r"theano(-pymc)?",
}


@dataclass(frozen=True)
class Framework:
    kind: Kind
    package: str
    version: Version

    def __str__(self) -> str:
        return f"{self.package} {self.version}"

    @property
    def uses_xla(self) -> bool:
        return self.kind in ("tensorflow", "jax")

    @property
    def gpu_build(self) -> str | None:
        """What to install in its place if this build has no CUDA support; None if it has."""
        local = self.version.local or ""
        if self.kind == "tensorflow" and not self.package.endswith("-gpu"):
            if self.version.release < (2, 1):
                return "tensorflow-gpu"
            return self.package.removesuffix("-cpu") if self.package.endswith("-cpu") else None
        if self.kind == "torch" and local.startswith(("cpu", "rocm", "xpu")):
            return "a CUDA build of torch"
        if self.package == "jaxlib" and "cuda" not in local:
            return "jax[cuda12], or jax[cuda12-local] to choose the CUDA version yourself"
        return None


def frameworks(versions: Mapping[str, str]) -> list[Framework]:
    """One of each kind, GPU builds preferred."""
    found = [
        Framework(kind, name, Version(version))
        for kind, pattern in _PACKAGES.items()
        for name, version in versions.items()
        if re.fullmatch(pattern, name)
    ]
    by_kind = {each.kind: each for each in sorted(found, key=lambda each: not each.gpu_build)}
    return list(by_kind.values())


def gpu_frameworks(versions: Mapping[str, str]) -> list[Framework]:
    return [each for each in frameworks(versions) if not each.gpu_build]


def component(package: str) -> str | None:
    """The part of CUDA that a wheel holds: `cudart` for `nvidia-cuda-runtime-cu12`."""
    match = re.fullmatch(r"nvidia-(?:cuda-)?([a-z]+)(?:-cu\d+)?", package)
    name = match[1].replace("runtime", "cudart") if match else None
    others = ("cudnn", "nccl", "nvshmem", "nvcc", "nvvm", "crt", "nvjitlink", "nvtx", "cufile")
    return name if name in (*LIBRARIES, *others, "cusparselt") else None
