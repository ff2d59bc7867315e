"""Whether a cell gets a GPU, which cards would do, and what becomes of it when none would."""

import threading
from collections.abc import Callable

from harness.cuda.gpus import Gpu, GpuHost, caveat, incompatibility
from harness.errors import HarnessError, HostError
from harness.events import Event, Listener
from harness.lock.model import Lock
from harness.matrix.model import Environment, Scenario
from harness.pipeline.options import Options
from harness.results import Device


class Skipped(HarnessError):
    """The cell needs a GPU, and there is none that it may have."""


class Devices:
    def __init__(self, options: Options, find: Callable[[], GpuHost], listener: Listener) -> None:
        self.choice = options.device
        self._find = find
        self._listener = listener
        self._looking = threading.Lock()
        self.found: GpuHost | None = None

    @property
    def host(self) -> GpuHost:
        with self._looking:
            self.found = self.found or self._find()
            return self.found

    def device_of(self, environment: Environment) -> Device:
        return "gpu" if environment.cuda and self.choice != "cpu" else "cpu"

    def check(self, scenario: Scenario, environment: Environment) -> None:
        """Raise `Skipped`, or an error under `--device gpu`, if the host lacks the cards."""
        if self.device_of(environment) == "cpu":
            if scenario.gpus:
                raise Skipped("it needs a GPU, and --device cpu gives it none")
            return
        wanted, host = max(1, scenario.gpus), self.host
        if len(host.cards) >= wanted:
            return
        lack = host.absence or f"{len(host.cards)} of {wanted} cards are at hand."
        if self.choice == "gpu":
            remedy = host.missing.remedy if host.missing else "Run it on a host with more."
            raise HostError(f"--device gpu was asked for, but: {lack}", remedy)
        raise Skipped(f"it needs {wanted} GPUs" if wanted > 1 else "it needs a GPU", lack)

    def fitting_cards(self, lock: Lock, count: int) -> list[Gpu]:
        if lock.cuda is None:
            return list(self.host.cards)
        stack, driver = lock.cuda, self.host.driver
        objections = {
            card: incompatibility(stack.cuda, stack.cudnn, lock.versions, card, driver, stack.omit)
            for card in self.host.cards
        }
        cards = [card for card, objection in objections.items() if objection is None]
        if len(cards) < count:
            raise HostError(next(filter(None, objections.values()), "Too few GPUs are at hand."))
        return cards

    def check_fit(self, environment: Environment, lock: Lock) -> None:
        """Before the long build: refuse what no card can run, and warn of what may go wrong."""
        if lock.cuda and self.device_of(environment) == "gpu":
            cards = self.fitting_cards(lock, 1)
            for doubt in {caveat(lock.cuda.cuda, card, self.host.driver) for card in cards}:
                if doubt:
                    self._listener(Event("warning", environment.name, doubt))
