"""Pushing and exporting a qualified image, and writing its pin."""

import gzip
import hashlib
import os
import tarfile
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path

from harness.errors import BadFile, EngineError, HostError, UsageError
from harness.events import activity
from harness.files import replacing
from harness.image.model import Identity
from harness.matrix.model import Matrix
from harness.pin.model import LOCAL_REPOSITORY, PINS_FOLDER, Archive, Destination, Pin, tag_for
from harness.pin.qualify import Qualified
from harness.pipeline import Workshop

# A pinned image as a file, for `docker load` or Apptainer.


def check_target(path: Path) -> None:
    """Refuse to replace a file that is no archive, such as a script named by mistake."""
    if path.exists() and not (path.is_file() and _is_replaceable(path)):
        raise UsageError(f"{path} exists, and is not an archive.", "Export to another name.")


def export_image(shop: Workshop, tag: str, path: Path) -> None:
    with replacing(path) as file:
        packed = path.suffix in (".gz", ".tgz")
        with gzip.GzipFile("", "wb", 1, file, mtime=0) if packed else nullcontext(file) as sink:
            for chunk in shop.runtime.images.save(tag):
                sink.write(chunk)


def checksum(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise HostError(
            f"Could not read {path}: {error.strerror}.", "Name the archive with --archive FILE."
        ) from error


def _is_replaceable(path: Path) -> bool:
    try:
        return path.stat().st_size == 0 or tarfile.is_tarfile(path)
    except (OSError, EOFError):
        return False


# Turning an image that qualified into a pin.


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
    identity = shop.runtime.images.identify(image.id)
    if identity is None:
        raise EngineError(f"The image of {name} was removed while it was tested.", "Run it again.")
    file, tag = pin_file(matrix, name), tag_for(name, identity.content)
    digest, archive = _earlier_copies(file, identity)
    if push:
        with activity(shop.listener, name, f"pushing to {push.repository}"):
            digest = shop.runtime.images.push(image.id, push.repository, push.tag or tag)
    shop.runtime.images.tag(image.id, f"{LOCAL_REPOSITORY}:{tag}")
    if export:
        with activity(shop.listener, name, f"exporting to {export}"):
            export_image(shop, f"{LOCAL_REPOSITORY}:{tag}", export)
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


def _earlier_copies(file: Path, identity: Identity) -> tuple[str | None, Archive | None]:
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
