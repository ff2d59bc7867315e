"""What a framework's build demands of CUDA and cuDNN."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import Version

from harness.cuda import tables
from harness.cuda.frameworks import Framework, component
from harness.cuda.tables import Pair

# Theano compiles against whatever it finds, but cuDNN 8 removed calls that it makes.
_THEANO = Pair(Version("9.2"), Version("7.0"))


@dataclass(frozen=True)
class Need:
    framework: Framework
    built_for: Pair

    def accepts_cuda(self, cuda: Version) -> bool:
        built = self.built_for.cuda
        if self.framework.kind == "theano":
            return True
        return cuda.major == built.major and tables.sonames(cuda) == tables.sonames(built)

    def accepts_cudnn(self, cudnn: Version | None) -> bool:
        built = self.built_for.cudnn
        if built is None or cudnn is None:
            return built is None or self.framework.kind == "theano"
        return cudnn.major == built.major and cudnn.minor >= built.minor


def known_pair(framework: Framework) -> Pair | None:
    """What it was built for, where its name and version are enough to tell."""
    local = framework.version.local or ""
    if framework.kind == "theano":
        return _THEANO
    if framework.kind == "tensorflow":
        return tables.tensorflow_pair(framework.version)
    if torch := re.match(r"cu(\d+)(\d)\b", local):
        return _torch_pair(f"{torch[1]}.{torch[2]}")
    if jaxlib := re.match(r"cuda(\d\d)\.cudnn(\d)(\d)", local):
        cuda = "11.8" if jaxlib[1] == "11" else f"{jaxlib[1]}.2"
        return Pair(Version(cuda), Version(f"{jaxlib[2]}.{jaxlib[3]}"))
    return None


def declared_pair(requirements: Iterable[Requirement]) -> Pair | None:
    """The oldest CUDA and cuDNN that a wheel's requirements admit, extras included."""
    floors: dict[str | None, Version] = {}
    for requirement in requirements:
        part = "cudart" if requirement.name == "cuda-toolkit" else component(requirement.name)
        for bound in requirement.specifier:
            if bound.operator in ("==", ">=", "~="):
                floors.setdefault(part, tables.series(Version(bound.version.removesuffix(".*"))))
    return Pair(floors["cudart"], floors.get("cudnn")) if "cudart" in floors else None


def bundled_pair(version_py: str) -> Pair | None:
    """What a torch wheel holds, from its `torch/version.py`; None for a CPU build."""
    cuda = re.search(r"^cuda\b.*= *['\"](\d+\.\d+)", version_py, re.MULTILINE)
    return _torch_pair(cuda[1]) if cuda else None


def _torch_pair(cuda: str) -> Pair:
    return Pair(Version(cuda), tables.torch_cudnn(Version(cuda)))
