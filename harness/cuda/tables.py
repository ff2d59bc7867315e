"""Look-ups in `tables.toml`."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from packaging.version import Version

FIRST_FROM_WHEELS = Version("12.0")
"""Older toolkits come from conda-forge."""


@dataclass(frozen=True)
class CardRange:
    lowest: Version
    highest: Version


@dataclass(frozen=True)
class Toolkit:
    series: Version
    driver: Version
    floor: Version
    ptx: Version
    cards: CardRange


@dataclass(frozen=True)
class Pair:
    cuda: Version
    cudnn: Version | None


def series(version: Version) -> Version:
    return Version(f"{version.major}.{version.minor}")


def within(version: Version, prefix: Version) -> bool:
    """Whether `version` is one of those that `prefix` names: 11.2.2 is within 11 and 11.2."""
    return (*version.release, 0, 0)[: len(prefix.release)] == prefix.release


@cache
def toolkits() -> tuple[Toolkit, ...]:
    return tuple(
        Toolkit(
            key,
            Version(row["driver"]),
            Version(row["floor"]),
            Version(row["ptx"]),
            CardRange(*map(Version, row["cards"])),
        )
        for key, row in _table("toolkits").items()
    )


def toolkit(cuda: Version) -> Toolkit | None:
    """The row of `cuda`, or the last one before it of the same major version."""
    rows = [row for row in toolkits() if row.series.major == cuda.major and row.series <= cuda]
    return rows[-1] if rows else None


def sonames(cuda: Version) -> dict[str, str]:
    """Library to file name, as in `cudart: libcudart.so.12`. Empty outside the tables."""
    row = _in_force("sonames", cuda) if toolkit(cuda) else {}
    return {name: f"lib{name}.so.{number}" for name, number in row.items()}


def conda_cudnns(cuda: Version) -> list[Version]:
    return [
        cudnn
        for cudnn, cudas in _table("conda-cudnn").items()
        if any(within(cuda, Version(prefix)) for prefix in cudas)
    ]


def cudnn_cards(cudnn: Version) -> CardRange | None:
    row = _in_force("cudnn-cards", cudnn)
    return CardRange(*map(Version, row)) if row else None


def tensorflow_pair(release: Version) -> Pair | None:
    """What that release was built for, or None if it is outside the table."""
    row = _in_force("tensorflow", series(release))
    if not row or series(release) > max(_table("tensorflow")):
        return None
    return Pair(Version(row["cuda"]), Version(row["cudnn"]))


def torch_cudnn(cuda: Version) -> Version | None:
    cudnn = _table("torch-cudnn").get(series(cuda))
    return Version(cudnn) if cudnn else None


def lent_release() -> Version:
    """Of the wheels that lend ptxas and headers to conda-forge's toolkits."""
    return max(_table("lent"))


def lent_hashes(wheel: str) -> tuple[str, ...]:
    return tuple(_table("lent")[lent_release()][wheel])


def _in_force(table: str, version: Version) -> Any:
    """The last row at or before `version`."""
    rows = [row for start, row in _table(table).items() if start <= version]
    return rows[-1] if rows else None


@cache
def _table(name: str) -> Mapping[Version, Any]:
    document = tomllib.loads(files(__package__).joinpath("tables.toml").read_text("utf-8"))
    return {key: document[name][str(key)] for key in sorted(map(Version, document[name]))}
