"""Which GPUs the engine can hand to a container, found by asking it for them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.cuda.absence import Absence, explain
from harness.engine.client import Engine
from harness.engine.container import ContainerSpec, GpuRequest, run_once
from harness.errors import EngineError, UsageError

_CDI_KIND = "nvidia.com/gpu"
_NOT_FOUND = 127
_FIELDS = "index,uuid,name,driver_version,memory.total"
# Drivers before 510 reject the whole query if it names compute_cap.
_QUERY = f"""
echo "granted=$NVIDIA_VISIBLE_DEVICES"
ask() {{ nvidia-smi --query-gpu="$1" --format=csv,noheader,nounits; }}
ask {_FIELDS},compute_cap || ask {_FIELDS}
"""
_ROW = re.compile(
    r"^(?P<index>\d+), (?P<uuid>[^,]+), (?P<name>.+?), (?P<driver>\d+(?:\.\d+)+), "
    r"(?:(?P<memory>\d+)|\[[^]]*\])(?:, (?:(?P<capability>\d+\.\d+)|\[[^]]*\]))? *\r?$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Card:
    index: str
    uuid: str
    name: str
    capability: str | None = None
    """Its compute capability, such as `8.6`, where the driver tells."""
    memory_mb: int | None = None

    def __str__(self) -> str:
        return f"GPU {self.index} ({self.name})"


@dataclass(frozen=True)
class GpuHost:
    cards: tuple[Card, ...] = ()
    driver: str | None = None
    missing: Absence | None = None
    cdi: bool = False

    @property
    def absence(self) -> str | None:
        """Why there is no card, in a sentence."""
        return self.missing.cause if self.missing else None

    def request(self, cards: Sequence[Card]) -> GpuRequest:
        if not cards:
            raise ValueError("A request with no card would ask for all of them.")
        prefix = f"{_CDI_KIND}=" if self.cdi else ""
        return GpuRequest(tuple(prefix + card.index for card in cards), self.cdi)


def find_gpus(engine: Engine, image_id: str, wanted: Sequence[str] = ()) -> GpuHost:
    """The cards that `wanted` names by index or UUID, or all of them."""
    by_hook = _ask(engine, image_id, GpuRequest(), wanted)
    if by_hook.cards:
        return pick(by_hook, wanted)
    by_cdi = _ask(engine, image_id, GpuRequest((f"{_CDI_KIND}=all",), cdi=True), wanted)
    if by_cdi.cards:
        return pick(replace(by_cdi, cdi=True), wanted)
    # Whichever route got past the toolkit has more to say.
    return by_cdi if by_cdi.missing and by_cdi.missing.part != "toolkit" else by_hook


def parse_cards(output: str) -> GpuHost:
    rows = list(_ROW.finditer(output))
    cards = tuple(
        Card(
            row["index"],
            row["uuid"],
            row["name"],
            row["capability"],
            int(row["memory"] or 0) or None,
        )
        for row in rows
    )
    return GpuHost(cards, rows[0]["driver"]) if rows else GpuHost(missing=explain(output))


def pick(host: GpuHost, wanted: Sequence[str]) -> GpuHost:
    chosen = []
    for name in wanted:
        card = next((card for card in host.cards if name in (card.index, card.uuid)), None)
        if card is None:
            raise UsageError(
                f"--gpus names {name}, which is no card of this host.",
                f"Choose among {', '.join(map(str, host.cards))}.",
            )
        chosen.append(card)
    return replace(host, cards=tuple(dict.fromkeys(chosen)) or host.cards)


def _ask(engine: Engine, image_id: str, request: GpuRequest, wanted: Sequence[str]) -> GpuHost:
    spec = ContainerSpec(image_id, ["sh", "-c", _QUERY], gpus=request, lifetime=120)
    try:
        done = run_once(engine, spec)
    except EngineError as error:
        # An engine that fails whatever it is asked must not pass for a host with no GPU.
        if not re.search(r"nvidia|gpu|\bcdi\b|hook|device driver", error.cause, re.IGNORECASE):
            raise
        return GpuHost(missing=explain(error.cause))
    if done.exit_code == _NOT_FOUND and "granted=all" in done.output:
        # The toolkit took the request but brought no nvidia-smi. The probe will tell the rest.
        names = dict.fromkeys(wanted or ["0"])
        return GpuHost(tuple(Card(name, f"unlisted-{name}", "not listed") for name in names))
    return parse_cards(done.output)
