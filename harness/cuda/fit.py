"""Whether a card and its driver can run an environment, told before anything is built."""

from collections.abc import Collection, Mapping

from packaging.version import Version

from harness.cuda import tables
from harness.cuda.cards import Card
from harness.cuda.frameworks import Framework, gpu_frameworks


def misfit(
    cuda: str,
    cudnn: str | None,
    versions: Mapping[str, str],
    card: Card,
    driver: str | None,
    omit: Collection[str] = (),
) -> str | None:
    """Why this cannot work, with the remedy. What is unknown is left for the probe to find."""
    toolkit = tables.toolkit(Version(cuda))
    if toolkit is None:
        return None
    present = gpu_frameworks(versions)
    compiles = "ptxas" not in omit and any(each.uses_xla for each in present)
    reason = _old_driver(cuda, toolkit, driver, compiles) if driver else None
    if reason or card.capability is None:
        return reason
    capability = Version(card.capability)
    this = f"{card} has compute capability {capability}"
    cause = _wrong_toolkit(Version(cuda), toolkit, capability, present)
    if cause is None and cudnn:
        cause = _wrong_cudnn(Version(cudnn), capability)
    return cause and f"{this}, and {cause}"


def caveat(cuda: str, card: Card, driver: str | None) -> str | None:
    """What may go wrong, or slowly, in a combination that `misfit` lets through."""
    toolkit = tables.toolkit(Version(cuda))
    if toolkit is None or toolkit.series != tables.series(Version(cuda)):
        return f"CUDA {cuda} is newer than the harness's tables; only a run can tell if it fits."
    if driver and Version(driver) < toolkit.driver:
        return (
            f"Driver {driver} runs CUDA {cuda} by minor-version compatibility only, which "
            f"fails where the driver has to compile PTX. Driver {toolkit.driver} covers that."
        )
    if card.capability and Version(card.capability).major > toolkit.cards.highest.major:
        return (
            f"{card} is newer than CUDA {cuda}: the driver has to compile every kernel, which "
            "can take many minutes in each run. Raise the scenario's `timeout`."
        )
    return None


def _old_driver(cuda: str, toolkit: tables.Toolkit, driver: str, compiles: bool) -> str | None:
    if Version(driver) < toolkit.floor:
        runs = [row.series for row in tables.toolkits() if row.floor <= Version(driver)]
        other = f", or use CUDA {runs[-1]} or older" if runs else ""
        return (
            f"CUDA {cuda} needs driver {toolkit.floor} or newer, and this host has {driver}. "
            f"Upgrade the driver{other}."
        )
    lent = tables.toolkit(tables.lent_release())
    if compiles and lent and Version(driver) < lent.floor:
        return (
            f"The image's ptxas, from CUDA {lent.series}, makes code that driver {driver} cannot "
            f"load. Upgrade to driver {lent.floor}, or add `omit: [ptxas]` to let it compile."
        )
    return None


def _wrong_toolkit(
    cuda: Version, toolkit: tables.Toolkit, capability: Version, present: list[Framework]
) -> str | None:
    knowing = [
        row.series
        for row in tables.toolkits()
        if row.cards.lowest <= capability <= row.cards.highest
    ]
    remedy = f"Use CUDA {knowing[0]} to {knowing[-1]}, or" if knowing else "Use"
    if capability < toolkit.cards.lowest:
        return f"CUDA {cuda} starts at {toolkit.cards.lowest}. {remedy} another card."
    if toolkit.series != tables.series(cuda):
        return None
    highest = toolkit.cards.highest
    for each in present:
        # torch ships machine code, good within a major capability; Theano compiles for the card.
        if (each.kind == "torch" and capability.major > highest.major) or (
            each.kind == "theano" and capability > highest
        ):
            return f"{each} on CUDA {cuda} has no code for it. {remedy} another card."
    return None


def _wrong_cudnn(cudnn: Version, capability: Version) -> str | None:
    cards = tables.cudnn_cards(cudnn)
    if cards and capability < cards.lowest:
        return f"cuDNN {cudnn} starts at {cards.lowest}. Use an older `cudnn`, or another card."
    if cards and capability > cards.highest:
        return (
            f"cuDNN {cudnn} supports none above {cards.highest}, so its results could not be "
            "trusted. Use a framework release for cuDNN 8 or later, or an older card."
        )
    return None
