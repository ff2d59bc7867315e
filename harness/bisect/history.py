"""The releases and the days that lie between two ends."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from packaging.version import Version

from harness.bisect.changes import Change
from harness.lock.index import Release

_OLDEST_PYTHON_3 = 6


@dataclass(frozen=True)
class History:
    releases_of: Callable[[str], Sequence[Release]]
    prereleases: bool = False
    yanked: bool = False
    until: date = date.max
    """A search by date knows nothing of what came out after its later end."""

    def between(self, change: Change) -> list[str]:
        """The versions to search, from the good side to the bad side, without either."""
        if change.kind == "python" and change.has_releases:
            pythons = _pythons(*sorted((Version(change.good or ""), Version(change.bad or ""))))
            return pythons[::-1] if change.is_fix else pythons
        return [str(each.version) for each in self._inside(change) if not self._left_out(each)]

    def left_out(self, change: Change) -> list[str]:
        """The releases that `between` passes over, each with the reason."""
        reasons = ((each.version, self._left_out(each)) for each in self._inside(change))
        return [f"{version} ({reason})" for version, reason in reasons if reason]

    def released(self, name: str, version: str) -> date | None:
        days = (_day(each) for each in self.releases_of(name) if each.version == Version(version))
        return next(days, None)

    def days(self, names: Iterable[str], good: date, bad: date) -> list[date]:
        """Both ends, and each day between on which one of the packages got a new file."""
        first, last = sorted((good, bad))
        uploads = {
            file.upload_time.date()
            for name in names
            for release in self.releases_of(name)
            if not release.yanked and not release.version.is_prerelease
            for file in release.files
            if file.upload_time and first < file.upload_time.date() < last
        }
        return sorted({good, bad, *uploads}, reverse=good > bad)

    def steps(self, group: Sequence[Change]) -> list[dict[Change, str | None]]:
        """The way from good to bad. Changes that only work together advance together, by date."""
        good = {change: change.good for change in group}
        bad = {change: change.bad for change in group}
        inner: list[dict[Change, str | None]] = []
        if len(group) == 1:
            inner = [{group[0]: version} for version in self.between(group[0])]
        elif all(each.kind == "package" and each.has_releases for each in group):
            inner = self._side_by_side(group) if len({c.is_fix for c in group}) == 1 else []
        return [good, *(values for values in inner if values not in (good, bad)), bad]

    def _side_by_side(self, group: Sequence[Change]) -> list[dict[Change, str | None]]:
        is_fix = group[0].is_fix
        arrivals = sorted(
            (day, Version(version), number)
            for number, change in enumerate(group)
            for version in (*self.between(change), change.good if is_fix else change.bad)
            if version and (day := self.released(change.name, version))
        )
        current = {change: change.bad if is_fix else change.good for change in group}
        by_day = {}
        for day, version, number in arrivals:
            if version > Version(current[group[number]] or ""):
                by_day[day] = current = current | {group[number]: str(version)}
        return list(by_day.values())[:: -1 if is_fix else 1]

    def _inside(self, change: Change) -> list[Release]:
        if change.kind != "package" or not change.has_releases:
            return []
        low, high = sorted((Version(change.good or ""), Version(change.bad or "")))
        inside = [
            release
            for release in self.releases_of(change.name)
            if low < release.version < high and (_day(release) or date.min) <= self.until
        ]
        return inside[::-1] if change.is_fix else inside

    def _left_out(self, release: Release) -> str | None:
        if release.yanked and not self.yanked:
            return "yanked"
        return "pre-release" if release.version.is_prerelease and not self.prereleases else None


def _day(release: Release) -> date | None:
    return release.uploaded.date() if release.uploaded else None


def _pythons(low: Version, high: Version) -> list[str]:
    first = low.minor + 1 if low.major == high.major else _OLDEST_PYTHON_3
    return [f"{high.major}.{minor}" for minor in range(first, high.minor)]
