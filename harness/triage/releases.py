"""The lines of stacks that lead away from the reported one: back in time, and on to the fix."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

from packaging.version import Version

from harness.frameworks import family
from harness.intake.environments import freed, named
from harness.intake.packages import series
from harness.lock.index import Release, ReleaseHistory
from harness.model import Environment
from harness.search.candidates import DEPENDENCIES_MAY_LAG, Candidate, Locked, pinned
from harness.triage.lost import LostReleases, with_followers_freed
from harness.triage.stacks import from_conda, in_main_build, label_of, version_in, with_release

_SOON_AFTER = timedelta(days=14)


@dataclass(frozen=True)
class Releases:
    """Looks up a package's older and newer releases, and makes environments to test them."""

    of: Callable[[str], ReleaseHistory]
    today: date
    lost: LostReleases

    def offered(self, name: str) -> ReleaseHistory:
        """Return a package's unyanked final releases, or all builds of a `-nightly` package."""
        history = self.of(name).released_by(self.today)
        return history if name.endswith("-nightly") else history.offered_on(self.today)

    def newer(self, name: str, version: str) -> list[Release]:
        """Return the package's final, unyanked releases above `version`, oldest first."""
        return [each for each in self.offered(name) if each.version > Version(version)]

    def older(self, name: str, version: str) -> list[Release]:
        """Return the package's releases below `version`, newest first.

        Backports (releases uploaded after a higher version) are left out. So is all that comes
        before a series which only the main build has, as `tensorflow` alone has 2.0.
        """
        own = self.of(name).get(version)
        day = own.upload_date if own and own.upload_date else self.today
        found, gap = [], self.missing_series(name, version)
        for release in reversed(self.offered(name).before(Version(version))):
            if not release.is_later_than(day) and release.version.release[:2] > gap:
                found.append(release)
                day = release.upload_date or day
        return found

    def missing_series(self, name: str, version: str) -> tuple[int, ...]:
        """Return the last series before `version` that a CPU build lacks, if any."""
        if name != f"{family(name)}-cpu":
            return ()
        ours, theirs = (
            {each.version.release[:2] for each in self.offered(build).before(Version(version))}
            for build in (name, family(name))
        )
        return max(theirs - ours - {Version(version).release[:2]}, default=())

    def soon_after(self, release: Release) -> date:
        """Return the date two weeks after a release, when its dependencies should be available."""
        return min((release.upload_date or self.today) + _SOON_AFTER, self.today)

    def with_dependencies_of_date(
        self, reported: Locked, name: str, release: Release
    ) -> Iterator[Candidate]:
        """Yield environments that install `release` with dependencies as of its release date."""
        as_of = self.soon_after(release)
        if release.version <= Version(version_in(reported, name)):
            as_of = min(as_of, reported.lock.as_of)
        elif release.version == self.offered(name)[-1].version:
            as_of = self.today
        free = replace(freed(reported.environment, named(reported.environment)), as_of=as_of)
        free = with_release(with_followers_freed(free), name, str(release.version))
        for build in named(free).keys() - {name}:  # `tensorflow-cpu` came only in 2019.
            if build != family(build) and not self.offered(build).released_by(as_of):
                free = in_main_build(free, build)
        label, python = label_of(name, str(release.version)), series(reported.lock.python)
        if _suits(release, python):
            yield Candidate(label, self.lost.matched(replace(free, python=python)))
        for environment in self.on_any_python(free, name, release):
            yield Candidate(label, self.lost.matched(environment))

    def on_earlier_dates(self, reported: Locked, name: str, months: int) -> Iterator[Candidate]:
        """Yield the reported environment with ever older dependencies, one month at a time."""
        version = version_in(reported, name)
        free = freed(pinned(reported), named(reported.environment).keys() - {name})
        if name in reported.lock.versions:
            free = with_release(free, name, version)
        for month in range(1, months + 1):
            day = reported.lock.as_of - timedelta(days=30 * month)
            earlier = self.lost.matched(replace(free, as_of=day))
            yield Candidate(f"{label_of(name, version)} as of {day}", earlier)

    def with_only_release(
        self, reported: Locked, name: str, release: Release
    ) -> Iterator[Candidate]:
        """Yield the reported environment with only package `name` changed to `release`."""
        if not _suits(release, series(reported.lock.python)):
            return
        version = str(release.version)
        # What a newer release needs afresh is taken from its own day. `prefer` holds the rest.
        day = max(release.upload_date or self.today, reported.lock.as_of)
        environment = replace(with_release(pinned(reported), name, version), as_of=day)
        later_dates = (min(day + DEPENDENCIES_MAY_LAG, self.today),)
        yield Candidate(label_of(name, version), environment, reported.lock, later_dates)

    def on_any_python(
        self, environment: Environment, name: str, release: Release | None
    ) -> Iterator[Environment]:
        """Yield the environment with Python unpinned, then with `release` from conda-forge.

        The second is yielded only if `release` has no wheels.
        """
        yield replace(environment, python=None)
        if release and not release.has_wheels:
            yield from_conda(environment, name, str(release.version))


def first_of(*ways: Iterable[Candidate]) -> Candidate:
    """Return the first candidate, with the others attached as fallbacks."""
    first, *others = dict.fromkeys(way for each in ways for way in each)
    return replace(first, otherwise=tuple(others))


def _suits(release: Release, python: str) -> bool:
    return release.admits(f"{python}.99") and not ReleaseHistory([release]).lacks_wheel_for(python)
