"""Every observation, under a fingerprint of what was run. Nothing is ever overwritten."""

import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from harness.errors import BadFile
from harness.files import write_text
from harness.run.observation import Observation
from harness.stored import Document

STATE_FOLDER = ".harness"
STORE_VERSION = 2
"""Part of every fingerprint. Raise it when stored passes can no longer be trusted."""


class Series(Document):
    """The runs that one verdict rests on, by their ids."""

    context: str
    """A digest of the baseline and the input that they were run with."""
    runs: tuple[str, ...] = ()
    baseline_runs: tuple[str, ...] = ()


class Store:
    def __init__(self, root: Path) -> None:
        self._state = root / STATE_FOLDER
        self.path = self._state / "runs"

    def new_id(self, fingerprint: str) -> str:
        """Ids sort by time."""
        if not (self._state / ".gitignore").exists():
            write_text(self._state / ".gitignore", "*\n")
        return f"{fingerprint}/{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(2)}"

    def add(self, observation: Observation) -> None:
        observation.write(self.path / observation.id / "observation.json")

    def add_series(self, series_id: str, series: Series) -> None:
        series.write(self.path / f"{series_id}.json")

    def log(self, observation: Observation) -> Path:
        return self.path / observation.id / "log.txt"

    def output(self, observation: Observation) -> Path:
        return self.path / observation.id / "output"

    def observations(self, fingerprint: str) -> list[Observation]:
        files = sorted((self.path / fingerprint).glob("*/observation.json"))
        return [Observation.read(file) for file in files]

    def series(self, fingerprint: str) -> list[tuple[str, list[Observation], list[Observation]]]:
        """Each context, with its runs and baseline runs, oldest first. Broken ones are left out."""
        found = []
        for file in sorted((self.path / fingerprint).glob("*.json")):
            with suppress(BadFile):
                series = Series.read(file)
                runs, baseline_runs = (
                    [Observation.read(self.path / id_ / "observation.json") for id_ in ids]
                    for ids in (series.runs, series.baseline_runs)
                )
                found.append((series.context, runs, baseline_runs))
        return found
