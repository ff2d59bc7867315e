"""Turning an image that qualified into a pin."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from harness.engine import transfer
from harness.errors import BadFile, EngineError
from harness.events import activity
from harness.matrix.model import Matrix
from harness.pin.archive import checksum, export_image
from harness.pin.destination import LOCAL_REPOSITORY, Destination, tag_for
from harness.pin.model import PINS_FOLDER, Archive, Pin
from harness.pin.qualify import Qualified
from harness.pipeline import Workshop


def pin_file(matrix: Matrix, environment: str) -> Path:
    return matrix.root / PINS_FOLDER / f"{environment}.json"


def promote(
    shop: Workshop,
    matrix: Matrix,
    qualified: Qualified,
    push: Destination | None = None,
    export: Path | None = None,
) -> Pin:
    """Push first and write the pin last, so that a failed push changes no pin and no archive."""
    name, image = qualified.build.environment.name, qualified.build.image
    identity = transfer.identify(shop.engine, image.id)
    if identity is None:
        raise EngineError(f"The image of {name} was removed while it was tested.", "Run it again.")
    file, tag = pin_file(matrix, name), tag_for(name, identity.content)
    digest, archive = _earlier_copies(file, identity)
    if push:
        with activity(shop.listener, name, f"pushing to {push.repository}"):
            digest = transfer.push(shop.engine, image.id, push.repository, push.tag or tag)
    shop.engine.tag(image.id, f"{LOCAL_REPOSITORY}:{tag}")
    if export:
        with activity(shop.listener, name, f"exporting to {export}"):
            export_image(shop.engine, f"{LOCAL_REPOSITORY}:{tag}", export)
            archive = Archive(path=_seen_from(file, export), sha256=checksum(export))
    pin = Pin(
        environment=name,
        image=identity.id,
        classic_store=identity.classic,
        content=identity.content,
        tag=f"{LOCAL_REPOSITORY}:{tag}",
        digest=digest,
        archive=archive,
        pinned=datetime.now(UTC).replace(microsecond=0),
        matrix=_seen_from(file, matrix.path) if matrix.path else None,
        waived=qualified.waived,
        evidence=qualified.evidence,
        host=qualified.results.host,
        base=image.base,
        has_project=qualified.build.environment.project is not None,
        checkout=qualified.build.checkout,
        packages=image.packages,
        lock=qualified.build.lock,
    )
    pin.write(file)
    return pin


def _earlier_copies(file: Path, identity: transfer.Identity) -> tuple[str | None, Archive | None]:
    """Pinning the same image again does not forget where it was pushed or exported."""
    with suppress(BadFile):
        if (earlier := Pin.read(file)).identity.matches(identity):
            return earlier.digest, earlier.archive
    return None, None


def _seen_from(pin: Path, path: Path) -> str:
    """Relative where `path` moves along with the project."""
    folder, path = pin.parent.resolve(), path.resolve()
    is_inside = path.is_relative_to(folder.parent)
    return Path(os.path.relpath(path, folder) if is_inside else path).as_posix()
