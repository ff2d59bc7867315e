"""The conda-forge specs and PyPI requirements that make up one CUDA and cuDNN."""

import re
from collections.abc import Iterable, Sequence

from packaging.version import Version

from harness.cuda import tables
from harness.cuda.catalogue import cudnn_wheel
from harness.cuda.choose import Refusal
from harness.cuda.frameworks import LIBRARIES, Framework
from harness.cuda.tables import FIRST_FROM_WHEELS, Pair
from harness.matrix.model import DEFAULT_PLATFORM, Environment

PYGPU = "pygpu=0.7"


def conda_specs(pair: Pair) -> list[str]:
    if pair.cuda >= FIRST_FROM_WHEELS:
        return []
    cudnn = [f"cudnn={pair.cudnn}"] if pair.cudnn in tables.conda_cudnns(pair.cuda) else []
    return [f"cudatoolkit={pair.cuda}", *cudnn]


def cudnn_requirements(pair: Pair) -> list[str]:
    if pair.cudnn is None or pair.cudnn in tables.conda_cudnns(pair.cuda):
        return []
    return [f"{cudnn_wheel(pair.cuda)}=={pair.cudnn}"]


def wheel_requirements(pair: Pair) -> list[str]:
    parts = [*LIBRARIES, "nvjitlink", *compiler(pair.cuda)]
    return [toolkit_requirement(pair.cuda, parts), *cudnn_requirements(pair)]


def lent_wheels(cuda: Version, present: Sequence[Framework]) -> list[str]:
    """ptxas, and for Theano the headers too: it takes only opaque types from them."""
    if cuda >= FIRST_FROM_WHEELS:
        return []
    has_theano = any(each.kind == "theano" for each in present)
    return ["nvidia-cuda-nvcc-cu11", *["nvidia-cuda-runtime-cu11"] * has_theano]


def toolkit_requirement(cuda: Version, parts: Iterable[str]) -> str:
    """NVIDIA's `cuda-toolkit` holds nothing, but pins each part of a release under an extra."""
    return f"cuda-toolkit[{','.join(parts)}]=={cuda}.*"


def compiler(cuda: Version) -> list[str]:
    """The parts that hold ptxas and libdevice."""
    return ["nvcc", "nvvm"] if cuda.major >= 13 else ["nvcc"]


def check_platform(cuda: Version, platform: str) -> None:
    if cuda < FIRST_FROM_WHEELS and platform != DEFAULT_PLATFORM:
        raise Refusal(
            f"CUDA {cuda} can be installed only for {DEFAULT_PLATFORM}.",
            f"Leave `platform` out, or use CUDA {FIRST_FROM_WHEELS} or later.",
        )


def check_theano(present: Sequence[Framework], environment: Environment) -> None:
    theano = next((each for each in present if each.kind == "theano"), None)
    if theano and theano.version.major < 1:
        raise Refusal(
            f"{theano} reaches a GPU through nvcc or pygpu 0.6, and conda-forge has neither.",
            "Use Theano 1.0, or leave `cuda` out to run on the CPU.",
        )
    compilers = r"g\+\+|build-essential|gxx|cxx-compiler"
    if theano and not any(re.match(compilers, n) for n in (*environment.apt, *environment.conda)):
        raise Refusal(
            f"{theano} compiles its GPU operations with g++, and without it stays on the CPU.",
            "Add `apt: [g++]`.",
        )
