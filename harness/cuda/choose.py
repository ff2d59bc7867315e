"""From what an environment asks for and its frameworks need, to one CUDA and one cuDNN."""

from collections.abc import Iterable, Iterator, Sequence

from packaging.version import InvalidVersion, Version

from harness.cuda.catalogue import Catalogue
from harness.cuda.needs import Need
from harness.cuda.tables import FIRST_FROM_WHEELS, Pair, series, within
from harness.errors import LockError


class Refusal(LockError):
    """This CUDA and cuDNN cannot work with these packages."""


def asked_version(key: str, request: str | None) -> Version | None:
    """The version under `cuda` or `cudnn`; None for `auto`, `none` or nothing."""
    if request is None or request in ("auto", "none"):
        return None
    try:
        return Version(request)
    except InvalidVersion:
        raise Refusal(f"`{key}: {request}` is no version.", "Write a version, or `auto`.") from None


def choose_cuda(request: str | None, needs: Sequence[Need], catalogue: Catalogue) -> Version:
    """A series, such as 11.6, unless the request names a release within one."""
    asked = asked_version("cuda", request)
    if asked is None and not needs:
        raise Refusal(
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
    raise Refusal(cause, f"These can work: {', '.join(same_series) or listed(usable)}.")


def choose_cudnn(
    request: str | None, cuda: Version, needs: Sequence[Need], catalogue: Catalogue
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
    raise Refusal(
        _wrong_cudnn(objector, asked) if objector and (asked or request == "none") else cause,
        f"With CUDA {cuda}, these can work: {choices}.",
    )


def check_brought(pair: Pair, needs: Sequence[Need], bringer: str) -> None:
    """Refuse a framework that cannot run on the CUDA that another package brings."""
    for need in needs:
        remedy = f"Choose releases that agree, or a CPU build of {need.framework.package}."
        if not need.accepts_cuda(pair.cuda):
            cause = _wrong_cuda(need, series(pair.cuda))
            raise Refusal(f"{cause} That CUDA comes with {bringer}.", remedy)
        if pair.cudnn and not need.accepts_cudnn(pair.cudnn):
            cause = _wrong_cudnn(need, series(pair.cudnn))
            raise Refusal(f"{cause} That cuDNN comes with {bringer}.", remedy)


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


def _no_cuda_serves(needs: Sequence[Need]) -> Refusal:
    builds = " and ".join(f"{n.framework} was built for CUDA {n.built_for.cuda}" for n in needs)
    if len(needs) > 1:
        return Refusal(f"{builds}.", "Choose releases that agree, or a CPU build of one.")
    return Refusal(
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
