"""What the package index knows of the reported releases, where it can be asked."""

import re
from collections.abc import Callable, Sequence
from datetime import date

from packaging.version import Version

from harness.errors import HostError
from harness.intake.claims import covers, numbers
from harness.lock.index import Release

Releases = Callable[[str], Sequence[Release]]


class History:
    """Without `releases`, or once the index has failed, every answer is "not known"."""

    def __init__(self, releases: Releases | None = None) -> None:
        self._releases = releases
        self.has_failed = False

    @property
    def is_online(self) -> bool:
        return self._releases is not None and not self.has_failed

    def lacks(self, name: str, version: str) -> bool:
        """Whether the index was asked, and has no such release."""
        return self._of(name) is not None and not self._matching(name, version)

    def first_day(self, name: str, version: str) -> date | None:
        """When a release came out, or a series began."""
        times = [release.uploaded for release in self._matching(name, version) if release.uploaded]
        return min(times).date() if times else None

    def series_before(self, name: str, version: str, day: date) -> str | None:
        """The last release, on `day`, of the series before that of `version`."""
        start = Version(".".join(map(str, numbers(version)[:2])))
        earlier = [x for x in self._of(name) or () if x.version < start and x.is_offered_on(day)]
        return str(earlier[-1].version) if earlier else None

    def rules_out(self, name: str, version: str, python: str) -> bool:
        """Whether its wheels are all for other Pythons."""
        files = [file.filename for x in self._matching(name, version) for file in x.files]
        wheels = [file for file in files if file.endswith(".whl")]
        fitting = re.compile(rf"-cp{python.replace('.', '')}\d*-|-abi3-|-py[\d.py]+-none-")
        return bool(wheels) and not any(map(fitting.search, wheels))

    def _matching(self, name: str, version: str) -> list[Release]:
        releases = self._of(name) or ()
        if not re.fullmatch(r"\d+(?:\.\d+)?", version):
            return [release for release in releases if release.version == Version(version)]
        final = [release for release in releases if not release.version.is_prerelease]
        return [release for release in final if covers(version, release.version.base_version)]

    def _of(self, name: str) -> Sequence[Release] | None:
        if self._releases is None or self.has_failed:
            return None
        try:
            return self._releases(name)
        except HostError:
            self.has_failed = True
            return None
