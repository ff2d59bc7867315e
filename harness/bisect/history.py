"""The releases and the days that lie between two ends."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date

from packaging.version import InvalidVersion, Version

from harness.bisect.changes import Change
from harness.cuda import tables
from harness.lock.index import Release

_OLDEST_PYTHON_3 = 6
_FIRST_CUDNN_WHEEL = Version("8.5")


@dataclass(frozen=True)
class History:
    releases_of: Callable[[str], Sequence[Release]]
    prereleases: bool = False
    yanked: bool = False
    """Whether yanked releases are searched like any other, and not only between the final pair."""
    until: date = date.max
    """A search by date knows nothing of what came out after its later end."""
    nightlies: frozenset[str] = frozenset()
    """The packages whose pre-releases count in any case, because an end has one."""

    def with_ends(self, versions: Iterable[tuple[str, str | None]]) -> "History":
        """Count the pre-releases of each package that is at a pre-release in one of the ends."""
        names = {name for name, version in versions if version and _is_prerelease(version)}
        return replace(self, nightlies=self.nightlies | names)

    def between(self, change: Change) -> list[str]:
        """The versions to search, from the good side to the bad side, without either."""
        if change.kind == "package":
            inside = self._inside(change)
            return [str(each.version) for each in inside if not self._left_out(change.name, each)]
        if not change.has_releases:
            return []
        low, high = sorted((Version(change.good or ""), Version(change.bad or "")))
        versions = self._tool_versions(change.kind, low, high)
        return versions[::-1] if change.is_fix else versions

    def left_out(self, change: Change) -> list[str]:
        """The releases that `between` passes over, each with the reason."""
        reasons = ((r.version, self._left_out(change.name, r)) for r in self._inside(change))
        return [f"{version} ({reason})" for version, reason in reasons if reason]

    def is_yanked(self, change: Change, version: str | None) -> bool:
        if change.kind != "package" or version is None:
            return False
        releases = self.releases_of(change.name)
        return any(each.yanked for each in releases if str(each.version) == version)

    def for_pin(self, change: Change) -> Change | None:
        """The change, with the nearest release beyond a yanked `good` in its place, if any is."""
        if not self.is_yanked(change, change.good):
            return change
        good = Version(change.good or "")
        offered = [
            each.version
            for each in self.releases_of(change.name)
            if not each.yanked and not self._left_out(change.name, each)
        ]
        if change.is_fix:
            nearest = min((version for version in offered if version > good), default=None)
        else:
            nearest = max((version for version in offered if version < good), default=None)
        return change.model_copy(update={"good": str(nearest)}) if nearest else None

    def undated(self, names: Iterable[str]) -> tuple[str, ...]:
        """The packages that have a release with no upload date."""
        return tuple(
            name
            for name in sorted(names)
            if any(each.uploaded is None for each in self.releases_of(name))
        )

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
            if not release.yanked and not self._left_out(name, release)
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

    def _left_out(self, name: str, release: Release) -> str | None:
        if release.version.is_prerelease and not self.prereleases and name not in self.nightlies:
            return "pre-release"
        # No resolver picks a yanked release by itself, so it was on no day's install.
        by_days = self.until != date.max
        return "yanked" if release.yanked and by_days and not self.yanked else None

    def _tool_versions(self, kind: str, low: Version, high: Version) -> list[str]:
        """The series of Python, CUDA or cuDNN between two versions; in one series, its patches."""
        first, last = tables.series(low), tables.series(high)
        if first == last:
            return [f"{first}.{patch}" for patch in range(low.micro + 1, high.micro)]
        if kind == "python":
            return _pythons(low, high)
        known = [row.series for row in tables.toolkits()] if kind == "cuda" else self._cudnns(high)
        return [str(each) for each in sorted(set(map(tables.series, known))) if first < each < last]

    def _cudnns(self, newest: Version) -> list[Version]:
        cudas = [row.series for row in tables.toolkits()]
        known = [cudnn for cuda in cudas for cudnn in tables.conda_cudnns(cuda)]
        if newest > _FIRST_CUDNN_WHEEL:
            for major in sorted({cuda.major for cuda in cudas if cuda.major >= 11}):
                releases = self.releases_of(f"nvidia-cudnn-cu{major}")
                known += [each.version for each in releases]
        return known


def _is_prerelease(version: str) -> bool:
    try:
        return Version(version).is_prerelease
    except InvalidVersion:  # Locks for old Pythons may hold such versions as pytz 2013d.
        return False


def _day(release: Release) -> date | None:
    return release.uploaded.date() if release.uploaded else None


def _pythons(low: Version, high: Version) -> list[str]:
    first = low.minor + 1 if low.major == high.major else _OLDEST_PYTHON_3
    return [f"{high.major}.{minor}" for minor in range(first, high.minor)]
