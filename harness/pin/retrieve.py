"""Getting a pinned image from wherever its pin says, and making sure that it is that image."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness.engine import transfer
from harness.errors import HarnessError, HostError
from harness.events import Event, activity
from harness.pin.archive import checksum
from harness.pin.model import Pin
from harness.pipeline import Workshop


class Mismatch(HarnessError):
    """What the pin points to is not what was pinned."""

    exit_code = 1


def retrieve(shop: Workshop, pin: Pin, folder: Path, archive: Path | None = None) -> str:
    """The image's id on this engine. `folder` holds the pin.

    Every copy within reach is checked, since production may use any of them.
    """
    sources: list[Callable[[], str]] = []
    if pin.digest and not archive:
        sources.append(partial(_from_registry, shop, pin, pin.digest))
    if archive or (archive := _recorded_archive(pin, folder)):
        sources.append(partial(_from_archive, shop, pin, archive))
    if transfer.identify(shop.engine, pin.tag):
        local = _checked(shop, pin, pin.tag, f"The local tag {pin.tag}")
        if not sources:
            return local
    if not sources:
        raise HostError(
            f"{pin.tag} is not on this engine, and was neither pushed nor exported.",
            "Where it was pinned, run `harness pin` again with --push or --export.",
        )
    return _from_any(shop, pin, sources)


def _from_any(shop: Workshop, pin: Pin, sources: list[Callable[[], str]]) -> str:
    images, faults = [], []
    for source in sources:
        try:
            images.append(source())
        except HostError as fault:
            faults.append(fault)
    for missed in faults[0 if images else 1 :]:
        shop.listener(Event("warning", pin.environment, missed.cause))
    if not images:
        raise faults[0]
    return images[0]


def _recorded_archive(pin: Pin, folder: Path) -> Path | None:
    if pin.archive is None:
        return None
    recorded = Path(os.path.relpath((folder / pin.archive.path).resolve()))
    return next(filter(Path.is_file, (recorded, folder / recorded.name)), recorded)


def _from_registry(shop: Workshop, pin: Pin, digest: str) -> str:
    with activity(shop.listener, pin.environment, f"pulling {digest}"):
        transfer.pull(shop.engine, digest, pin.lock.platform)
    return _checked(shop, pin, digest, digest)


def _from_archive(shop: Workshop, pin: Pin, path: Path) -> str:
    with activity(shop.listener, pin.environment, f"reading {path}"):
        found = checksum(path)
        # Loading moves whatever tags the archive names, so a swapped one is refused before that.
        if pin.archive and found != pin.archive.sha256:
            raise Mismatch(
                f"{path} is not the pinned archive: its SHA-256 differs.",
                "Do not use it. Copy it again from where it was exported.",
            )
        with path.open("rb") as file:
            loaded = transfer.load(shop.engine, file)
    return _checked(shop, pin, loaded[0] if loaded else pin.tag, f"The image in {path}")


def _checked(shop: Workshop, pin: Pin, reference: str, subject: str) -> str:
    found = transfer.identify(shop.engine, reference)
    if found is None:
        raise HostError(f"{reference} did not arrive on this engine.", "Run it again.")
    if not found.matches(pin.identity):
        raise Mismatch(
            f"{subject} is not the pinned image: it is {found.id[:19]}, with content "
            f"{found.content[:19]}, and the pin has {pin.image[:19]}, with {pin.content[:19]}.",
            "Do not use it. Restore the image, or the pin, from a source that you trust.",
        )
    return found.id
