"""`images/<env>/`, where an environment's lock and Dockerfile are kept."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness.errors import BadFile, Location
from harness.files import write_text
from harness.lock.model import Lock
from harness.lock.request import answers
from harness.matrix.model import Environment


def locks_to_share_with(images: Path, environments: Iterable[Environment]) -> list[Lock]:
    """The current locks whose Python was the newest of its series, not a patch named on purpose."""
    locks = []
    for environment in environments:
        if (environment.python or "").count(".") < 2:
            with suppress(BadFile):  # its own environment reports it
                locks.append(LockFolder(images, environment).read_current())
    return [lock for lock in locks if lock]


class LockFolder:
    def __init__(self, images: Path, environment: Environment) -> None:
        self.path = images / environment.name
        self._environment = environment
        if not self.path.resolve().is_relative_to(images.parent.resolve()):
            where = Location(str(self.path))
            raise BadFile.at(where, "This link leads out of the project.", "Remove the link.")

    def read(self) -> Lock | None:
        file = self.path / "lock.json"
        return Lock.read(file) if file.exists() else None

    def read_current(self) -> Lock | None:
        """The lock, unless the environment has changed since it was made."""
        lock = self.read()
        return lock if lock and answers(lock, self._environment) else None

    def outdated_files(self, lock: Lock, dockerfile: str) -> dict[str, str]:
        wanted = {"lock.json": lock.to_json(), "Dockerfile": dockerfile}
        return {name: text for name, text in wanted.items() if not self._holds(name, text)}

    def save(self, lock: Lock, dockerfile: str) -> None:
        for name, text in self.outdated_files(lock, dockerfile).items():
            write_text(self.path / name, text)

    def _holds(self, name: str, text: str) -> bool:
        file = self.path / name
        return file.is_file() and file.read_text("utf-8", "replace") == text
