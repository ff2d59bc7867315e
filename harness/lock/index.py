"""The release history of packages, as a Python package index gives it.

`PackageIndex` fetches a `ReleaseHistory`, which answers every question about one package's
releases with no further request. Locking, `bisect` and `new` all ask through it.
"""

import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property

import requests
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_version
from packaging.version import InvalidVersion, Version
from pypi_simple import (
    PYPI_SIMPLE_ENDPOINT,
    DistributionPackage,
    NoSuchProjectError,
    PyPISimple,
    UnsupportedContentTypeError,
)
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from harness.errors import index_error
from harness.matrix.model import Environment
from harness.network import HostNetwork
from harness.text import without_logins

_RETRY = Retry(total=4, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
_TIMEOUT_SECONDS = 30
# A wheel's name ends with its platform: manylinux2014_x86_64, linux_aarch64, any and so on.
_LINUX_WHEEL = re.compile(r"(linux[^-]*|-any)\.whl$")


@dataclass(frozen=True)
class Release:
    """One version of a package, with its wheels and source archives."""

    version: Version
    files: tuple[DistributionPackage, ...]

    @property
    def uploaded(self) -> datetime | None:
        """When its first file was uploaded, in UTC. None if the index gives no dates."""
        times = [file.upload_time.astimezone(UTC) for file in self.files if file.upload_time]
        return min(times, default=None)

    @property
    def upload_date(self) -> date | None:
        return self.uploaded.date() if self.uploaded else None

    @property
    def yanked(self) -> bool:
        return all(file.is_yanked for file in self.files)

    @property
    def has_wheels(self) -> bool:
        """Whether it has a wheel that installs on Linux."""
        return any(_LINUX_WHEEL.search(file.filename) for file in self.files)

    def admits(self, python: str) -> bool:
        """Return whether this Python meets the `Requires-Python` of any of its files."""
        try:
            bounds = [SpecifierSet(file.requires_python or "") for file in self.files]
        except InvalidSpecifier:  # installers ignore a malformed one
            return True
        return any(bound.contains(python, prereleases=True) for bound in bounds)

    def is_later_than(self, day: date) -> bool:
        """Return whether it is known to have come out after that day."""
        return self.upload_date is not None and self.upload_date > day

    def is_offered_on(self, day: date) -> bool:
        """Return whether a resolver could choose it on that day, without an exact pin."""
        return not (self.is_later_than(day) or self.yanked or self.version.is_prerelease)


class ReleaseHistory(tuple[Release, ...]):
    """Releases of one package, lowest version first. Filters return a history, so they chain."""

    def get(self, version: str | Version) -> Release | None:
        """Return exactly that release: 1.1 is 1.1.0, but not 1.1+cpu."""
        wanted = canonicalize_version(version)
        for release in self:
            if canonicalize_version(release.version) == wanted:
                return release
        return None

    def matching(self, specifier: str) -> "ReleaseHistory":
        """Keep the releases that a specifier such as `==2.9.*` allows, pre-releases included."""
        allowed = SpecifierSet(specifier)
        return ReleaseHistory(r for r in self if allowed.contains(r.version, prereleases=True))

    def between(self, low: Version, high: Version) -> "ReleaseHistory":
        """Keep the releases above `low` and below `high`."""
        return ReleaseHistory(r for r in self if low < r.version < high)

    def before(self, version: Version) -> "ReleaseHistory":
        """Keep the releases below `version`."""
        return ReleaseHistory(r for r in self if r.version < version)

    def without_prereleases(self) -> "ReleaseHistory":
        return ReleaseHistory(r for r in self if not r.version.is_prerelease)

    def released_by(self, day: date) -> "ReleaseHistory":
        """Drop the releases that came out after that day. Those with no date stay."""
        return ReleaseHistory(r for r in self if not r.is_later_than(day))

    def offered_on(self, day: date) -> "ReleaseHistory":
        """Keep the releases that a resolver could choose on that day, without an exact pin."""
        return ReleaseHistory(r for r in self if r.is_offered_on(day))

    def dated(self) -> "ReleaseHistory":
        """Keep the releases that have an upload date."""
        return ReleaseHistory(r for r in self if r.uploaded)

    @property
    def newest(self) -> Release | None:
        """The release with the highest version."""
        return self[-1] if self else None

    @property
    def first_date(self) -> date | None:
        """The date of the earliest upload, if any has a date."""
        return min((r.upload_date for r in self if r.upload_date), default=None)

    @property
    def upload_dates(self) -> set[date]:
        """Every date on which a file was uploaded. A release may gain wheels long after it."""
        files = [file for release in self for file in release.files]
        return {file.upload_time.astimezone(UTC).date() for file in files if file.upload_time}

    @property
    def has_no_dates(self) -> bool:
        """Whether there are releases, and none has an upload date."""
        return bool(self) and not self.dated()

    def lacks_wheel_for(self, python: str) -> bool:
        """Return whether there are wheels, and all are for Pythons other than, say, `3.9`."""
        wheels = [f.filename for r in self for f in r.files if f.filename.endswith(".whl")]
        # Compiled for this Python, compiled for the stable ABI, or pure Python.
        fits = re.compile(rf"-cp{python.replace('.', '')}\d*-|-abi3-|-py[\d.py]+-none-")
        return bool(wheels) and not any(fits.search(wheel) for wheel in wheels)

    def nearest(self, version: str) -> list[Version]:
        """Return up to two versions on each side of `version`, to suggest in its place."""
        versions = [r.version for r in self.without_prereleases() if not r.yanked]
        if not versions:
            versions = [r.version for r in self]
        try:
            wanted = Version(version)
        except InvalidVersion:
            return versions[-3:]
        position = len([each for each in versions if each < wanted])
        return versions[max(0, position - 2) : position + 2]


class PackageIndex:
    """A client of the host's default index and of environments' own. It fetches each page once."""

    def __init__(self, network: HostNetwork | None = None) -> None:
        self._network = network or HostNetwork.detect()
        self._histories: dict[tuple[str, str], ReleaseHistory] = {}

    def releases(self, name: str, environment: Environment | None = None) -> ReleaseHistory:
        """Return a package's history, from the index that `environment` takes it from.

        It is empty if the index has no such package. If the index fails, this raises `HostError`.
        """
        indexes = environment.indexes if environment else ()
        url = next((index.url for index in indexes if name in index.packages), self.default_url)
        if (url, name) not in self._histories:
            self._histories[url, name] = self._fetch(url, name)
        return self._histories[url, name]

    @property
    def default_url(self) -> str:
        return self._network.python_index or PYPI_SIMPLE_ENDPOINT

    @cached_property
    def session(self) -> requests.Session:
        """An HTTP session with retries, and the host's logins and certificate authorities."""
        # requests takes authorities only from a file, which must live as long as the session.
        self._bundle = tempfile.NamedTemporaryFile("w", suffix=".pem")  # noqa: SIM115
        self._bundle.write(self._network.certificates)
        self._bundle.flush()
        session = requests.Session()
        session.verify = self._bundle.name
        session.auth = self._log_in
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        return session

    def _log_in(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        login = self._network.login_for(request.url or "")
        if login:
            requests.auth.HTTPBasicAuth(login.user, login.password)(request)
        return request

    def _fetch(self, url: str, name: str) -> ReleaseHistory:
        client = PyPISimple(url, session=self.session)
        try:
            page = client.get_project_page(name, timeout=_TIMEOUT_SECONDS)
        except NoSuchProjectError:
            return ReleaseHistory()
        except (requests.RequestException, UnsupportedContentTypeError, ValueError) as error:
            raise index_error(without_logins(str(error), self._network.secrets)) from error
        files = defaultdict(list)
        for file in page.packages:
            try:
                files[Version(file.version or "")].append(file)
            except InvalidVersion:  # older than PEP 440, such as pytz 2013d
                continue
        return ReleaseHistory(Release(version, tuple(files[version])) for version in sorted(files))
