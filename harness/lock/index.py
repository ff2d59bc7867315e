"""Which releases of a package exist, and since when, from the simple index."""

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


@dataclass(frozen=True)
class Release:
    version: Version
    files: tuple[DistributionPackage, ...]

    @property
    def uploaded(self) -> datetime | None:
        times = [file.upload_time.astimezone(UTC) for file in self.files if file.upload_time]
        return min(times, default=None)

    @property
    def yanked(self) -> bool:
        return all(file.is_yanked for file in self.files)

    @property
    def has_wheels(self) -> bool:
        """Whether it has a wheel for Linux, or for any system."""
        return any(re.search(r"(linux[^-]*|-any)\.whl$", file.filename) for file in self.files)

    def admits(self, python: str) -> bool:
        """Whether any of its files has a `Requires-Python` that this Python meets."""
        try:
            bounds = [SpecifierSet(file.requires_python or "") for file in self.files]
        except InvalidSpecifier:
            return True
        return any(bound.contains(python, prereleases=True) for bound in bounds)

    def is_offered_on(self, day: date) -> bool:
        """Whether a resolver would consider it on that day, without being told to."""
        is_out = self.uploaded is None or self.uploaded.date() <= day
        return is_out and not self.yanked and not self.version.is_prerelease


class PackageIndex:
    def __init__(self, network: HostNetwork | None = None) -> None:
        self._network = network or HostNetwork.detect()
        self._known: dict[tuple[str, str], list[Release]] = {}

    @property
    def default_url(self) -> str:
        return self._network.python_index or PYPI_SIMPLE_ENDPOINT

    @cached_property
    def session(self) -> requests.Session:
        self._bundle = tempfile.NamedTemporaryFile("w", suffix=".pem")  # noqa: SIM115
        self._bundle.write(self._network.certificates)
        self._bundle.flush()
        session = requests.Session()
        session.verify = self._bundle.name
        session.auth = self._log_in
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        return session

    def releases(self, name: str, environment: Environment | None = None) -> list[Release]:
        """In version order, from the index that `environment` takes it from. Empty if unknown."""
        indexes = environment.indexes if environment else ()
        url = next((index.url for index in indexes if name in index.packages), self.default_url)
        if (url, name) not in self._known:
            self._known[url, name] = self._fetch(url, name)
        return self._known[url, name]

    def release(
        self, name: str, version: str, environment: Environment | None = None
    ) -> Release | None:
        """Return exactly that release: 1.1 is not 1.1+cpu."""
        wanted = canonicalize_version(version)
        releases = self.releases(name, environment)
        return next((r for r in releases if canonicalize_version(r.version) == wanted), None)

    def has_no_dates(self, name: str, environment: Environment | None = None) -> bool:
        """Whether its index has the package, and gives an upload date for none of its files."""
        releases = self.releases(name, environment)
        return bool(releases) and not any(release.uploaded for release in releases)

    def _log_in(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if login := self._network.login_for(request.url or ""):
            requests.auth.HTTPBasicAuth(login.user, login.password)(request)
        return request

    def _fetch(self, url: str, name: str) -> list[Release]:
        try:
            page = PyPISimple(url, session=self.session).get_project_page(name, timeout=30)
        except NoSuchProjectError:
            return []
        except (requests.RequestException, UnsupportedContentTypeError, ValueError) as error:
            raise index_error(without_logins(str(error), self._network.secrets)) from error
        files = defaultdict(list)
        for file in page.packages:
            try:
                files[Version(file.version or "")].append(file)
            except InvalidVersion:
                continue
        return [Release(version, tuple(files[version])) for version in sorted(files)]
