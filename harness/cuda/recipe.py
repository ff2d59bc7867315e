"""The conda-forge specs and PyPI requirements that make up one CUDA and cuDNN."""

import re
from collections.abc import Iterable, Sequence

from packaging.version import Version

from harness.cuda import tables
from harness.cuda.catalogue import cudnn_wheel
from harness.cuda.choose import Refusal
from harness.cuda.fit import LENT_PTXAS
from harness.cuda.frameworks import LIBRARIES, Framework
from harness.cuda.tables import FIRST_FROM_WHEELS, Pair
from harness.matrix.model import Environment

PTXAS_WHEEL = f"nvidia-cuda-nvcc-cu11=={LENT_PTXAS}.*"
HEADERS_WHEEL = f"nvidia-cuda-runtime-cu11=={LENT_PTXAS}.*"
"""conda-forge's toolkits have no headers either. Theano needs only opaque types from them."""
PYGPU = "pygpu=0.7"


def conda_specs(pair: Pair) -> list[str]:
    if pair.cuda >= FIRST_FROM_WHEELS:
        return []
    cudnn = [f"cudnn={pair.cudnn}"] if pair.cudnn in tables.conda_cudnns(pair.cuda) else []
    return [f"cudatoolkit={pair.cuda}", *cudnn]


def wheel_requirements(pair: Pair) -> list[str]:
    from_conda = pair.cudnn is None or pair.cudnn in tables.conda_cudnns(pair.cuda)
    cudnn = [] if from_conda else [f"{cudnn_wheel(pair.cuda)}=={pair.cudnn}"]
    if pair.cuda < FIRST_FROM_WHEELS:
        return [PTXAS_WHEEL, *cudnn]
    return [toolkit_requirement(pair.cuda, [*LIBRARIES, "nvjitlink", *compiler(pair.cuda)]), *cudnn]


def toolkit_requirement(cuda: Version, parts: Iterable[str]) -> str:
    """NVIDIA's `cuda-toolkit` holds nothing, but pins each part of a release under an extra."""
    return f"cuda-toolkit[{','.join(parts)}]=={cuda}.*"


def compiler(cuda: Version) -> list[str]:
    """The parts that hold ptxas and libdevice."""
    return ["nvcc", "nvvm"] if cuda.major >= 13 else ["nvcc"]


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
