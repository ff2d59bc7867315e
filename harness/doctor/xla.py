"""Whether XLA will find libdevice, and a ptxas that is new enough."""

import re
from dataclasses import dataclass

from packaging.version import Version

from harness.cuda import tables
from harness.cuda.frameworks import Framework
from harness.cuda.needs import known_pair
from harness.doctor.findings import Finding, ok, problem, warning
from harness.doctor.survey import Ptxas, Survey
from harness.lock.model import CudaStack

_OLDEST_FOR_NEW_XLA = Version("11.8")
_MISCOMPILES = Version("12.3.103")


@dataclass(frozen=True)
class Xla:
    framework: Framework
    stack: CudaStack
    flags: str
    """The value of XLA_FLAGS."""

    @property
    def roots(self) -> list[str]:
        """The folders that it searches, in order. `{site}` stands for site-packages."""
        roots = [*self._flagged, f"/usr/local/cuda-{self._built_for}", "/usr/local/cuda"]
        wheels = ["{site}/nvidia/cuda_nvcc", f"{{site}}/nvidia/cu{self._built_for.major}"]
        return roots + (wheels if self._since(2, 14) else []) + ["/opt/env"] * self._since(2, 18)

    def libdevice(self, survey: Survey) -> Finding:
        if survey.libdevice:
            return ok("libdevice", survey.libdevice[0])
        return problem(
            "libdevice",
            f"XLA finds no nvvm/libdevice/libdevice.10.bc under {', '.join(survey.roots)}. On a "
            "GPU, compiled operations fail with `libdevice not found` or `JIT compilation failed`.",
            self._remedy("libdevice"),
        )

    def ptxas(self, survey: Survey) -> Finding:
        chosen = self._chosen(survey)
        if chosen is None or chosen.version is None:
            # Before TensorFlow 2.4 the driver compiles in its place, unasked.
            finding = problem if self._since(2, 4) else warning
            detail = f"XLA finds no ptxas that runs, on PATH or under {', '.join(survey.roots)}."
            return finding("ptxas", detail, self._remedy("ptxas"))
        version, this = Version(chosen.version), f"{chosen.path} is {chosen.version}"
        remedy = self._remedy("ptxas", chosen)
        if version < self._oldest_ptxas:
            return problem(
                "ptxas",
                f"{this}, too old for {self.framework}, which needs {self._oldest_ptxas} or newer. "
                f"On a GPU it can fail with `Unsupported .version {_ptx(self._oldest_ptxas)}; "
                f"current version is '{_ptx(version)}'`.",
                remedy,
            )
        if version == _MISCOMPILES:
            return problem("ptxas", f"{this}, which XLA rejects.", "Use `cuda: 12.3.2`.")
        if version < tables.series(Version(self.stack.cuda)):
            return warning("ptxas", f"{this}, older than CUDA {self.stack.cuda}.", remedy)
        return ok("ptxas", this)

    def _chosen(self, survey: Survey) -> Ptxas | None:
        """The one that XLA would take; failing that, the first that it would pass over."""
        roots, path = survey.ptxas_in_roots, survey.ptxas_on_path
        if self._since(2, 17):
            flagged = [each for each in roots if each.path.startswith(tuple(self._flagged))]
            order = sorted([*flagged, *path, *roots], key=lambda each: not _acceptable(each))
        else:
            order = [*path, *roots] if self._since(2, 5) else [*roots, *path]
        return next((each for each in order if each.version), None)

    def _remedy(self, part: str, found: Ptxas | None = None) -> str:
        if part in self.stack.omit:
            return f"Take `{part}` out of `omit`."
        if found:
            return (
                "Remove the package or the PATH or XLA_FLAGS setting that brings it. With none, "
                "the harness installs a ptxas that fits."
            )
        return f"Point XLA_FLAGS=--xla_gpu_cuda_data_dir at a CUDA folder that has {part}."

    def _since(self, *release: int) -> bool:
        """Whether its XLA is as new as that TensorFlow's. JAX's CUDA plugins all are."""
        return self.framework.kind == "jax" or self.framework.version.release >= release

    @property
    def _flagged(self) -> list[str]:
        folders: list[str] = re.findall(r"--xla_gpu_cuda_data_dir=['\"]?([^\s'\"]+)", self.flags)
        return folders[-1:]

    @property
    def _built_for(self) -> Version:
        pair = known_pair(self.framework)
        return tables.series(pair.cuda if pair else Version(self.stack.cuda))

    @property
    def _oldest_ptxas(self) -> Version:
        return min(self._built_for, _OLDEST_FOR_NEW_XLA)


def _acceptable(ptxas: Ptxas) -> bool:
    version = Version(ptxas.version or "0")
    return version >= _OLDEST_FOR_NEW_XLA and version != _MISCOMPILES


def _ptx(cuda: Version) -> str:
    toolkit = tables.toolkit(cuda)
    return str(toolkit.ptx) if toolkit else "..."
