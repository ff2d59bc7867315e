"""The CUDA that an environment's own packages bring, and requests that contradict it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from harness.cuda.choose import Refusal, asked_version
from harness.cuda.frameworks import LIBRARIES, Framework, component
from harness.cuda.tables import Pair, series, within


@dataclass(frozen=True)
class Brought:
    pair: Pair
    by: str
    remedy: str
    """How to get another CUDA; `{cuda}` and `{tag}` stand for it, as in 11.8 and cu118."""

    def check(self, cuda: str | None, cudnn: str | None) -> None:
        """What gets loaded is this pair, so the matrix must not name another."""
        asked_cuda, asked_cudnn = asked_version("cuda", cuda), asked_version("cudnn", cudnn)
        held = self.pair
        if asked_cuda and not (
            within(held.cuda, asked_cuda) or within(asked_cuda, series(held.cuda))
        ):
            tag = f"cu{asked_cuda.major}{asked_cuda.minor}"
            raise Refusal(
                f"CUDA {series(held.cuda)} comes with {self.by}, and would be loaded in place of "
                f"{asked_cuda}.",
                "Write `cuda: auto`, or " + self.remedy.format(cuda=series(asked_cuda), tag=tag),
            )
        if cudnn == "none" and held.cudnn:
            raise Refusal(f"cuDNN {held.cudnn} comes with {self.by}.", "Leave `cudnn` out.")
        if asked_cudnn and not (held.cudnn and within(held.cudnn, asked_cudnn)):
            which = f"cuDNN {held.cudnn}" if held.cudnn else "A cuDNN of unknown version, if any,"
            raise Refusal(
                f"{which} comes with {self.by}, and would be loaded in place of {asked_cudnn}.",
                "Leave `cudnn` out, or force NVIDIA's cuDNN wheel under `overrides` if the "
                "framework uses one.",
            )


def from_wheels(versions: Mapping[str, str], present: Sequence[Framework]) -> Brought | None:
    parts = {component(name): name for name in versions}
    if "cudart" not in parts:
        return None
    cudnn = Version(versions[parts["cudnn"]]) if "cudnn" in parts else None
    pair = Pair(Version(versions[parts["cudart"]]), cudnn)
    by_kind = {each.kind: each for each in present}
    if torch := by_kind.get("torch"):
        return inside_torch(torch, pair)
    if "jax" in by_kind:
        return Brought(pair, "JAX's CUDA extra", "ask for jax[cuda12-local], which brings none.")
    remedy = f"drop what requires {parts['cudart']}, such as TensorFlow's `and-cuda` extra."
    return Brought(pair, f"{parts['cudart']} {pair.cuda}", remedy)


def inside_torch(torch: Framework, pair: Pair) -> Brought:
    return Brought(
        pair,
        str(torch),
        "take a build for CUDA {cuda} if there is one: add PyTorch's own {tag} index under "
        "`indexes`, with `packages: [torch]`, or name conda-forge's pytorch under `conda`.",
    )


def from_conda(versions: Mapping[str, str]) -> Brought | None:
    cuda = versions.get("cudatoolkit") or versions.get("cuda-cudart")
    if cuda is None:
        return None
    cudnn = versions.get("cudnn")
    pin = "cudatoolkit" if "cudatoolkit" in versions else "cuda-version"
    return Brought(
        Pair(Version(cuda), Version(cudnn) if cudnn else None),
        "the packages under `conda`",
        f"add `{pin}={{cuda}}` there.",
    )


def check_no_rivals(packages: Mapping[str, str], ours: Mapping[str, str], pair: Pair) -> None:
    """Refuse a stray NVIDIA library among `packages`, beside the CUDA that the harness adds."""
    for name, version in packages.items():
        if component(name) in (*LIBRARIES, "cudnn") and ours.get(name) != version:
            raise Refusal(
                f"{name} {version} is among the packages, and could be loaded in place of the "
                f"library of CUDA {pair.cuda}.",
                "Choose versions with `cuda` and `cudnn` alone. If that package is a dependency, "
                "put it under `omit`.",
            )
