"""How a run is to be made, as opposed to what it runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.results import Shard


@dataclass(frozen=True)
class Options:
    device: Literal["auto", "cpu", "gpu"] = "auto"
    gpus: tuple[str, ...] = ()
    """Cards by index or UUID; none means all."""
    jobs: int | None = None
    output: Path = Path("results")
    resume: bool = False
    upgrade: bool = False
    """Lock afresh, even where the saved lock still answers."""
    shard: Shard | None = None
    selector: tuple[str, ...] = ()
    """Only recorded, so that reports can print commands that find the same matrix."""
