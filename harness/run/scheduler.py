"""Who may use the cores, the memory and the cards, and when a timed cell has them alone."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from filelock import Timeout

from harness.cuda.gpus import Gpu
from harness.mutex import host_lock
from harness.stored import digest

TYPICAL_CELL_BYTES = 2 << 30
"""What a cell with no `memory` of its own is reckoned to use."""


def jobs_that_fit(cores: int, memory: int) -> int:
    return max(1, min(cores, memory // TYPICAL_CELL_BYTES))


class Scheduler:
    def __init__(self, jobs: int, memory: int, check_interrupted: Callable[[], None]) -> None:
        self.jobs = jobs
        self._memory = memory
        self._check_interrupted = check_interrupted
        self._changed = threading.Condition()
        self._cells: list[int] = []
        self._sharers = 0
        self._wanting_alone = 0
        self._owner: int | None = None

    @contextmanager
    def beside_others(self) -> Iterator[None]:
        """Around any work, to keep it out of a timed cell's way. It does not nest."""
        if self._owner == threading.get_ident():
            yield
            return
        with self._changed:
            self._changed.wait_for(lambda: not self._wanting_alone)
            self._sharers += 1
        try:
            yield
        finally:
            with self._changed:
                self._sharers -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._changed:
            self._wanting_alone += 1
            self._changed.wait_for(lambda: not self._sharers and self._owner is None)
            self._owner = threading.get_ident()
        try:
            yield
        finally:
            with self._changed:
                self._wanting_alone -= 1
                self._owner = None
                self._changed.notify_all()

    @contextmanager
    def cell(self, memory: int | None) -> Iterator[None]:
        need = memory or TYPICAL_CELL_BYTES

        def has_room() -> bool:
            fits = len(self._cells) < self.jobs and sum(self._cells) + need <= self._memory
            return fits or not self._cells

        with self._changed:
            self._changed.wait_for(has_room)
            self._cells.append(need)
        try:
            yield
        finally:
            with self._changed:
                self._cells.remove(need)
                self._changed.notify_all()

    @contextmanager
    def cards(self, candidates: Sequence[Gpu], count: int) -> Iterator[list[Gpu]]:
        """Hold `count` cards against every other cell and process. All or none: no deadlock."""
        while True:
            with ExitStack() as held:
                free = (card for card in candidates if _try_to_hold(card, held))
                taken = [card for _, card in zip(range(count), free, strict=False)]
                if len(taken) == count:
                    yield taken
                    return
            self._check_interrupted()
            time.sleep(0.2)


def _try_to_hold(card: Gpu, held: ExitStack) -> bool:
    try:
        held.enter_context(host_lock(f"card-{digest(card.uuid)[:16]}").acquire(blocking=False))
    except Timeout:
        return False
    return True
