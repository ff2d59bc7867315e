"""Reading a small file out of a large wheel, without downloading the wheel."""

import io
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from typing import IO, Any, Self

import requests
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from harness.errors import LockError, index_error
from harness.lock.index import PackageIndex
from harness.lock.model import Distribution
from harness.matrix.model import Environment
from harness.text import without_logins

_BLOCK = 1 << 18
_TIMEOUT = 60


@dataclass(frozen=True)
class RemoteWheel:
    session: requests.Session
    url: str

    @classmethod
    def of(cls, locked: Distribution, index: PackageIndex, environment: Environment) -> Self:
        """A Linux wheel of that release, and one that the lock names if the index has hashes."""
        wheels = [
            file
            for release in index.releases(locked.name, environment)
            if release.version == Version(locked.version)
            for file in release.files
            if re.search(r"(linux.*x86_64|-any)\.whl$", file.filename)
        ]
        if not wheels:
            raise LockError(
                f"{locked.name} {locked.version} has no wheel to read its CUDA version from.",
                "Use a release that has wheels for Linux on x86-64, or leave `cuda` out.",
            )
        best = max(wheels, key=lambda file: file.digests.get("sha256") in locked.hashes)
        return cls(index.session, best.url)

    def requirements(self) -> list[Requirement]:
        """All that it declares, under any extra or marker."""
        metadata = HeaderParser().parsestr(self.text(r"[^/]+\.dist-info/METADATA"))
        requirements = []
        for line in metadata.get_all("Requires-Dist", []):
            with suppress(InvalidRequirement):
                requirements.append(Requirement(line))
        return requirements

    def text(self, pattern: str) -> str:
        """Of the first file whose path matches; empty if there is none."""
        try:
            with _opened(self.session, self.url) as file, zipfile.ZipFile(file) as wheel:
                name = next((n for n in wheel.namelist() if re.fullmatch(pattern, n)), None)
                return wheel.read(name).decode(errors="replace") if name else ""
        except (requests.RequestException, zipfile.BadZipFile) as error:
            raise index_error(without_logins(f"{self.url}: {error}")) from error


@contextmanager
def _opened(session: requests.Session, url: str) -> Iterator[IO[bytes]]:
    with _get(session, url, 0, 1) as response:
        if size := re.search(r"/(\d+)$", response.headers.get("Content-Range", "")):
            yield io.BufferedReader(_RemoteFile(session, url, int(size[1])), _BLOCK)
            return
        # This index ignores ranges, and is sending the whole file.
        with tempfile.TemporaryFile() as copy:
            copy.writelines(response.iter_content(_BLOCK))
            yield copy


def _get(session: requests.Session, url: str, start: int, end: int) -> requests.Response:
    headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    response = session.get(url, headers=headers, stream=True, timeout=_TIMEOUT)
    response.raise_for_status()
    return response


class _RemoteFile(io.RawIOBase):
    def __init__(self, session: requests.Session, url: str, size: int) -> None:
        self._session = session
        self._url = url
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        if end <= self._position:
            return 0
        data = _get(self._session, self._url, self._position, end).content
        if len(data) != end - self._position:
            raise requests.RequestException("The index sent another range than was asked for.")
        buffer[: len(data)] = data
        self._position = end
        return len(data)
