"""Adding CUDA and cuDNN to a lock."""

import io
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from functools import cached_property
from typing import IO, Any, Literal, Self

import requests
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.cuda import tables
from harness.cuda import versions as brought
from harness.cuda import versions as choose
from harness.cuda import versions as needs
from harness.cuda import versions as recipe
from harness.cuda.frameworks import OPENED_BY_XLA, PARTS, Framework, component, frameworks
from harness.cuda.tables import FIRST_FROM_WHEELS, Pair
from harness.cuda.versions import CudaReleases, Need, UnsupportedCuda
from harness.errors import LockError, index_error
from harness.lock.index import PackageIndex
from harness.lock.model import CondaPackage, CudaStack, Distribution
from harness.matrix.model import Environment
from harness.text import without_logins

# Reading a small file out of a large wheel, without downloading the wheel.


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


# Locking the CUDA and cuDNN of an environment whose other packages are resolved.


SolveConda = Callable[[Sequence[str]], Sequence[CondaPackage]]
ResolveWheels = Callable[[Sequence[str]], Sequence[Distribution]]

_NO_FRAMEWORK = (
    "No TensorFlow, torch, JAX or Theano is here, so a GPU cell checks only that the CUDA runtime "
    "can use the card."
)


def lock_cuda(
    environment: Environment,
    packages: Sequence[Distribution],
    *,
    solve_conda: SolveConda,
    resolve_wheels: ResolveWheels,
    index: PackageIndex,
    conda: Sequence[CondaPackage] = (),
) -> tuple[CudaStack, tuple[str, ...]]:
    """The stack, and warnings. `conda` is what the `conda` key brought.

    The stack's wheels include the NVIDIA wheels among `packages`, so that one step lays all out.
    """
    locker = _Locker(environment, packages, conda, solve_conda, resolve_wheels, index)
    try:
        return locker.lock()
    except UnsupportedCuda as refusal:
        where = f"{environment.where}: " if environment.where else ""
        raise LockError(where + refusal.cause, refusal.remedy, details=refusal.details) from None


@dataclass
class _Locker:
    environment: Environment
    packages: Sequence[Distribution]
    conda: Sequence[CondaPackage]
    solve_conda: SolveConda
    resolve_wheels: ResolveWheels
    index: PackageIndex

    def lock(self) -> tuple[CudaStack, tuple[str, ...]]:
        recipe.check_theano(self.present, self.environment)
        if given := self._brought():
            given.check(self.environment.cuda, self.environment.cudnn)
            choose.check_brought(given.pair, self.needs, given.by)
            pair, stack = given.pair, self._complete(given.pair)
        else:
            pair = self._choose()
            stack = self._install(pair)
        unknown = [] if self.present or self._from_conda else [_NO_FRAMEWORK]
        return stack, (*choose.doubts(pair, self.needs), *unknown)

    @cached_property
    def versions(self) -> dict[str, str]:
        return {package.name: package.version for package in self.packages}

    @cached_property
    def present(self) -> list[Framework]:
        found = frameworks(self.versions)
        able = [each for each in found if not each.gpu_build]
        if found and not able and not self._from_conda:
            raise UnsupportedCuda(
                f"{found[0]} has no CUDA support, so `cuda` would change nothing.",
                f"Use {found[0].gpu_build}, or leave `cuda` out.",
            )
        return able

    @cached_property
    def needs(self) -> list[Need]:
        """Of each framework but torch, which brings what it needs."""
        return [Need(each, self._built_for(each)) for each in self.present if each.kind != "torch"]

    @cached_property
    def _from_conda(self) -> brought.BundledCuda | None:
        return brought.from_conda({package.name: package.version for package in self.conda})

    def _built_for(self, framework: Framework) -> Pair:
        pair = needs.known_pair(framework) or needs.declared_pair(
            self._wheel(framework).requirements()
        )
        if pair is None:
            raise UnsupportedCuda(
                f"{framework} does not say which CUDA it was built for.",
                "Ask for the framework's own CUDA extra, and upgrade the harness.",
            )
        return pair

    def _brought(self) -> brought.BundledCuda | None:
        given = brought.from_wheels(self.versions, self.present)
        torch = next((each for each in self.present if each.kind == "torch"), None)
        if given is None and torch:
            given = brought.inside_torch(torch, self._bundled_in(torch))
        return given or self._from_conda

    def _bundled_in(self, torch: Framework) -> Pair:
        pair = needs.known_pair(torch) or needs.bundled_pair(
            self._wheel(torch).text(r"torch/version\.py")
        )
        if pair is None:
            raise UnsupportedCuda(
                f"This wheel of {torch} has no CUDA support.",
                "Take a CUDA build from PyTorch's own index, under `indexes`, or leave `cuda` out.",
            )
        return pair

    def _choose(self) -> Pair:
        catalogue = CudaReleases(self._releases)
        cuda = choose.choose_cuda(self.environment.cuda, self.needs, catalogue)
        return Pair(cuda, choose.choose_cudnn(self.environment.cudnn, cuda, self.needs, catalogue))

    def _install(self, pair: Pair) -> CudaStack:
        recipe.check_platform(pair.cuda, self.environment.platform)
        old = pair.cuda < FIRST_FROM_WHEELS
        if old:
            # A cuDNN wheel requires a cuBLAS wheel, but the toolkit's own must be loaded.
            cudnn = self._resolve(recipe.cudnn_requirements(pair))
            ours = [each for each in cudnn if component(each.name) == "cudnn"]
        else:
            ours = self._resolve([*recipe.wheel_requirements(pair), *self._companions()])
        brought.check_no_rivals(self.versions, {each.name: each.version for each in ours}, pair)
        conda = self._solve(recipe.conda_specs(pair), pair)
        return self._stack(pair, "conda" if old else "wheels", conda, ours)

    def _complete(self, pair: Pair) -> CudaStack:
        """Add what XLA needs, and the packages that bring CUDA leave out."""
        cuda = tables.series(pair.cuda)
        wanted = [*recipe.compiler(cuda), *([] if self._from_conda else OPENED_BY_XLA)]
        lacking = [part for part in wanted if part not in self._held]
        adds = lacking and cuda >= FIRST_FROM_WHEELS and any(e.uses_xla for e in self.present)
        ours = self._resolve([recipe.toolkit_requirement(cuda, lacking)] if adds else [])
        return self._stack(pair, "framework", self._solve([], pair), ours)

    def _resolve(self, requirements: list[str]) -> list[Distribution]:
        return list(self.resolve_wheels(requirements)) if requirements else []

    def _solve(self, specs: list[str], pair: Pair) -> list[CondaPackage]:
        if self._has_theano and "pygpu" not in (*self.versions, *(p.name for p in self.conda)):
            specs = [*specs, recipe.PYGPU]
        try:
            solved = self.solve_conda(specs) if specs else ()
        except LockError as error:
            others = [
                cuda
                for cuda in CudaReleases(self._releases).cudas()
                if cuda != pair.cuda and all(need.accepts_cuda(cuda) for need in self.needs)
            ]
            raise UnsupportedCuda(
                f"conda-forge cannot supply {' with '.join(specs)} for this Python.",
                f"Try another `cuda`: {choose.listed(others)}.",
                details=error.details or error.cause,
            ) from error
        # pygpu asks for conda-forge's NumPy, which must not displace the one that is locked.
        return [
            package for package in solved if canonicalize_name(package.name) not in self.versions
        ]

    def _companions(self) -> list[str]:
        """NCCL and the like: no part of the toolkit, so the framework says which it wants."""
        return [
            f"{requirement.name}{requirement.specifier}"
            for each in self.present
            if each.uses_xla
            for requirement in self._wheel(each).requirements()
            if component(requirement.name) in ("nccl", "nvshmem")
        ]

    def _stack(
        self,
        pair: Pair,
        provider: Literal["conda", "wheels", "framework"],
        conda: Sequence[CondaPackage],
        ours: Sequence[Distribution],
    ) -> CudaStack:
        theirs = [each for each in self.packages if component(each.name)]
        added = [each for each in ours if self._is_wanted(each.name)]
        lent = [
            Distribution(
                name=name, version=str(tables.lent_release()), hashes=tables.lent_hashes(name)
            )
            for name in recipe.lent_wheels(pair.cuda, self.present)
            if self._is_wanted(name)
        ]
        return CudaStack(
            cuda=_label(pair.cuda, self.environment.cuda if provider != "framework" else None),
            cudnn=_label(pair.cudnn, self.environment.cudnn) if pair.cudnn else None,
            provider=provider,
            conda=tuple(conda),
            wheels=tuple(sorted([*added, *theirs], key=lambda each: each.name)),
            lent=tuple(lent),
            omit=tuple(part for part in PARTS if part in self.environment.omit),
        )

    def _is_wanted(self, wheel: str) -> bool:
        """The environment's own copy of a part wins, such as a ptxas that it pins."""
        return component(wheel) not in (None, *self._held) and wheel not in self.environment.omit

    @property
    def _held(self) -> set[str | None]:
        return {component(name) for name in self.versions}

    @property
    def _has_theano(self) -> bool:
        return any(each.kind == "theano" for each in self.present)

    def _releases(self, name: str) -> list[Version]:
        releases = self.index.releases(name, self.environment)
        return [r.version for r in releases if not r.yanked and not r.version.is_prerelease]

    def _wheel(self, framework: Framework) -> RemoteWheel:
        locked = next(each for each in self.packages if each.name == framework.package)
        return RemoteWheel.of(locked, self.index, self.environment)


def _label(version: Version, request: str | None) -> str:
    """The series, unless the matrix tells releases within it apart."""
    return request if request and request.count(".") > 1 else str(tables.series(version))
