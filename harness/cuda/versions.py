"""Choosing CUDA and cuDNN versions, and the packages that provide them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from harness.cuda import tables
from harness.cuda.frameworks import LIBRARIES, Framework, component
from harness.cuda.tables import FIRST_FROM_WHEELS, Pair, series, within
from harness.errors import LockError
from harness.matrix.model import DEFAULT_PLATFORM, Environment

# The CUDA and cuDNN releases that can be installed.


@dataclass(frozen=True)
class CudaReleases:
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


# What a framework's build demands of CUDA and cuDNN.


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


# From what an environment asks for and its frameworks need, to one CUDA and one cuDNN.


class UnsupportedCuda(LockError):
    """This CUDA and cuDNN cannot work with these packages."""


def asked_version(key: str, request: str | None) -> Version | None:
    """The version under `cuda` or `cudnn`; None for `auto`, `none` or nothing."""
    if request is None or request in ("auto", "none"):
        return None
    try:
        return Version(request)
    except InvalidVersion:
        raise UnsupportedCuda(
            f"`{key}: {request}` is no version.", "Write a version, or `auto`."
        ) from None


def choose_cuda(request: str | None, needs: Sequence[Need], catalogue: CudaReleases) -> Version:
    """A series, such as 11.6, unless the request names a release within one."""
    asked = asked_version("cuda", request)
    if asked is None and not needs:
        raise UnsupportedCuda(
            "`cuda: auto` follows TensorFlow, torch, JAX or Theano, and none of them is here.",
            f"Name a version: {listed(catalogue.cudas())}.",
        )
    offered = catalogue.cudas()
    usable = [cuda for cuda in offered if all(need.accepts_cuda(cuda) for need in needs)]
    if not usable:
        raise _no_cuda_serves(needs)
    matching = [cuda for cuda in usable if asked is None or _offers(cuda, asked)]
    if asked is None or (matching and len(asked.release) == 1):
        return _nearest(map(series, matching), max((n.built_for.cuda for n in needs), default=None))
    if matching:
        return asked
    objector = next((need for need in needs if not need.accepts_cuda(asked)), None)
    cause = _wrong_cuda(objector, asked) if objector else f"CUDA {asked} cannot be installed."
    same_series = [str(cuda) for cuda in usable if series(cuda) == series(asked)]
    raise UnsupportedCuda(cause, f"These can work: {', '.join(same_series) or listed(usable)}.")


def choose_cudnn(
    request: str | None, cuda: Version, needs: Sequence[Need], catalogue: CudaReleases
) -> Version | None:
    """A whole release, such as 8.9.7.29. Left out, `cudnn` is `auto` if a framework can use it."""
    optional = all(need.accepts_cudnn(None) for need in needs)
    if optional and (request == "none" or (request is None and not needs)):
        return None
    asked = asked_version("cudnn", request)
    offered = catalogue.cudnns(cuda)
    usable = [cudnn for cudnn in offered if all(need.accepts_cudnn(cudnn) for need in needs)]
    matching = [cudnn for cudnn in usable if asked is None or within(cudnn, asked)]
    if matching and request != "none":
        built = [need.built_for.cudnn for need in needs if need.built_for.cudnn]
        chosen = _nearest(map(series, matching), max(built, default=None))
        return max(cudnn for cudnn in matching if series(cudnn) == chosen)
    if optional and request is None:
        return None
    objector = next((need for need in needs if not need.accepts_cudnn(asked)), None)
    wanted = f"cuDNN {asked}" if asked else "cuDNN that fits"
    cause = f"No {wanted} can be installed for CUDA {cuda}."
    choices = listed(usable) or ("`cudnn: none`" if optional else "none; choose another `cuda`")
    raise UnsupportedCuda(
        _wrong_cudnn(objector, asked) if objector and (asked or request == "none") else cause,
        f"With CUDA {cuda}, these can work: {choices}.",
    )


def check_brought(pair: Pair, needs: Sequence[Need], bringer: str) -> None:
    """Refuse a framework that cannot run on the CUDA that another package brings."""
    for need in needs:
        remedy = f"Choose releases that agree, or a CPU build of {need.framework.package}."
        if not need.accepts_cuda(pair.cuda):
            cause = _wrong_cuda(need, series(pair.cuda))
            raise UnsupportedCuda(f"{cause} That CUDA comes with {bringer}.", remedy)
        if pair.cudnn and not need.accepts_cudnn(pair.cudnn):
            cause = _wrong_cudnn(need, series(pair.cudnn))
            raise UnsupportedCuda(f"{cause} That cuDNN comes with {bringer}.", remedy)


def doubts(pair: Pair, needs: Sequence[Need]) -> Iterator[str]:
    """What to know of each framework on a `pair` that it accepts."""
    for need in needs:
        framework, untested = need.framework, f"{_described(pair)} may work, but is untested."
        if framework.kind == "theano":
            yield f"{framework} dates from CUDA 9 and cuDNN 7.1. {untested}"
        elif _described(pair) != _described(need.built_for):
            yield f"{framework} was built for {_described(need.built_for)}. {untested}"
        if framework.kind == "tensorflow" and framework.version.release < (1, 14):
            yield f"{framework} imports only where there is a driver: `--device cpu` cannot run it."


def listed(versions: Iterable[Version]) -> str:
    return ", ".join(map(str, sorted(set(map(series, versions)))))


def _offers(release: Version, asked: Version) -> bool:
    # Only the solver knows which patch releases conda-forge has of a series.
    return within(release, asked) or (release < FIRST_FROM_WHEELS and within(asked, release))


def _nearest(choices: Iterable[Version], built_for: Version | None) -> Version:
    """The oldest that is no older than `built_for`, or else the newest."""
    ordered = sorted(choices)
    return next((each for each in ordered if built_for and each >= built_for), ordered[-1])


def _described(pair: Pair) -> str:
    cudnn = f"cuDNN {series(pair.cudnn)}" if pair.cudnn else "no cuDNN"
    return f"CUDA {series(pair.cuda)} with {cudnn}"


def _no_cuda_serves(needs: Sequence[Need]) -> UnsupportedCuda:
    builds = " and ".join(f"{n.framework} was built for CUDA {n.built_for.cuda}" for n in needs)
    if len(needs) > 1:
        return UnsupportedCuda(f"{builds}.", "Choose releases that agree, or a CPU build of one.")
    return UnsupportedCuda(
        f"{builds}, which neither conda-forge nor NVIDIA's wheels offer.",
        "The oldest TensorFlow that can have a GPU is tensorflow-gpu 1.13, on CUDA 10.0. "
        "Choose another release, or leave `cuda` out to run on the CPU.",
    )


def _wrong_cuda(need: Need, cuda: Version) -> str:
    return (
        f"{need.framework} was built for CUDA {need.built_for.cuda}, "
        f"and opens libraries that CUDA {cuda} does not have."
    )


def _wrong_cudnn(need: Need, cudnn: Version | None) -> str:
    built = need.built_for.cudnn
    assert built is not None
    instead = f"not {cudnn}" if cudnn else "and finds no GPU without it"
    return f"{need.framework} needs cuDNN {built} or a later {built.major}.x, {instead}."


# The CUDA that an environment's own packages bring, and requests that contradict it.


@dataclass(frozen=True)
class BundledCuda:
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
            raise UnsupportedCuda(
                f"CUDA {series(held.cuda)} comes with {self.by}, and would be loaded in place of "
                f"{asked_cuda}.",
                "Write `cuda: auto`, or " + self.remedy.format(cuda=series(asked_cuda), tag=tag),
            )
        if cudnn == "none" and held.cudnn:
            raise UnsupportedCuda(f"cuDNN {held.cudnn} comes with {self.by}.", "Leave `cudnn` out.")
        if asked_cudnn and not (held.cudnn and within(held.cudnn, asked_cudnn)):
            which = f"cuDNN {held.cudnn}" if held.cudnn else "A cuDNN of unknown version, if any,"
            raise UnsupportedCuda(
                f"{which} comes with {self.by}, and would be loaded in place of {asked_cudnn}.",
                "Leave `cudnn` out, or force NVIDIA's cuDNN wheel under `overrides` if the "
                "framework uses one.",
            )


def from_wheels(versions: Mapping[str, str], present: Sequence[Framework]) -> BundledCuda | None:
    parts = {component(name): name for name in versions}
    if "cudart" not in parts:
        return None
    cudnn = Version(versions[parts["cudnn"]]) if "cudnn" in parts else None
    pair = Pair(Version(versions[parts["cudart"]]), cudnn)
    by_kind = {each.kind: each for each in present}
    if torch := by_kind.get("torch"):
        return inside_torch(torch, pair)
    if "jax" in by_kind:
        return BundledCuda(
            pair, "JAX's CUDA extra", "ask for jax[cuda12-local], which brings none."
        )
    remedy = f"drop what requires {parts['cudart']}, such as TensorFlow's `and-cuda` extra."
    return BundledCuda(pair, f"{parts['cudart']} {pair.cuda}", remedy)


def inside_torch(torch: Framework, pair: Pair) -> BundledCuda:
    return BundledCuda(
        pair,
        str(torch),
        "take a build for CUDA {cuda} if there is one: add PyTorch's own {tag} index under "
        "`indexes`, with `packages: [torch]`, or name conda-forge's pytorch under `conda`.",
    )


def from_conda(versions: Mapping[str, str]) -> BundledCuda | None:
    cuda = versions.get("cudatoolkit") or versions.get("cuda-cudart")
    if cuda is None:
        return None
    cudnn = versions.get("cudnn")
    pin = "cudatoolkit" if "cudatoolkit" in versions else "cuda-version"
    return BundledCuda(
        Pair(Version(cuda), Version(cudnn) if cudnn else None),
        "the packages under `conda`",
        f"add `{pin}={{cuda}}` there.",
    )


def check_no_rivals(packages: Mapping[str, str], ours: Mapping[str, str], pair: Pair) -> None:
    """Refuse a stray NVIDIA library among `packages`, beside the CUDA that the harness adds."""
    for name, version in packages.items():
        if component(name) in (*LIBRARIES, "cudnn") and ours.get(name) != version:
            raise UnsupportedCuda(
                f"{name} {version} is among the packages, and could be loaded in place of the "
                f"library of CUDA {pair.cuda}.",
                "Choose versions with `cuda` and `cudnn` alone. If that package is a dependency, "
                "put it under `omit`.",
            )


# The conda-forge specs and PyPI requirements that make up one CUDA and cuDNN.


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
        raise UnsupportedCuda(
            f"CUDA {cuda} can be installed only for {DEFAULT_PLATFORM}.",
            f"Leave `platform` out, or use CUDA {FIRST_FROM_WHEELS} or later.",
        )


def check_theano(present: Sequence[Framework], environment: Environment) -> None:
    theano = next((each for each in present if each.kind == "theano"), None)
    if theano and theano.version.major < 1:
        raise UnsupportedCuda(
            f"{theano} reaches a GPU through nvcc or pygpu 0.6, and conda-forge has neither.",
            "Use Theano 1.0, or leave `cuda` out to run on the CPU.",
        )
    compilers = r"g\+\+|build-essential|gxx|cxx-compiler"
    if theano and not any(re.match(compilers, n) for n in (*environment.apt, *environment.conda)):
        raise UnsupportedCuda(
            f"{theano} compiles its GPU operations with g++, and without it stays on the CPU.",
            "Add `apt: [g++]`.",
        )
