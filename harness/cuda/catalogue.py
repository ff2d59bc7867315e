"""The CUDA and cuDNN releases that can be installed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from packaging.version import Version

from harness.cuda import tables


@dataclass(frozen=True)
class Catalogue:
    releases: Callable[[str], Sequence[Version]]
    """The final, unyanked releases of a PyPI project."""

    def cudas(self) -> list[Version]:
        old = [row.series for row in tables.toolkits() if row.series < tables.FIRST_FROM_WHEELS]
        new = [cuda for cuda in self.releases("cuda-toolkit") if cuda >= tables.FIRST_FROM_WHEELS]
        return old + sorted(new)

    def cudnns(self, cuda: Version) -> list[Version]:
        wheels = self.releases(cudnn_wheel(cuda)) if cuda.major >= 11 else ()
        # NVIDIA reserved each name with a release 0.0.
        return sorted([*tables.conda_cudnns(cuda), *(each for each in wheels if each.major)])


def cudnn_wheel(cuda: Version) -> str:
    return f"nvidia-cudnn-cu{cuda.major}"
