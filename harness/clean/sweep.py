"""Finding what the harness left on an engine and in a project, and removing it."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from harness.clean.choice import Layer, choose
from harness.engine.client import Engine, StoredImage
from harness.engine.container import abandoned_containers
from harness.engine.ownership import LABEL
from harness.image.inventory import last_used
from harness.run.store import Store

_OUR_REPOSITORIES = {"harness-env", "harness-base", "harness-debian"}


@dataclass(frozen=True)
class Sweep:
    containers: tuple[str, ...]
    images: tuple[str, ...]
    """Tags, or the id of what a failed build left."""
    freed_bytes: int
    kept_bytes: int


def plan_sweep(
    engine: Engine, pinned: Collection[str], unused_since: datetime | None, budget: int | None
) -> Sweep:
    images = {image.id: image for image in engine.labelled_images(LABEL)}
    parents = {image.parent for image in images.values()}
    in_use = {*pinned, *engine.lease.held_by_others()}

    def node(image: StoredImage) -> Layer:
        parent = images.get(image.parent)
        is_named = bool(image.tags or image.digests) or image.id not in parents
        is_wanted = not in_use.isdisjoint((image.id, *image.tags))
        return Layer(
            id=image.id,
            parent=image.parent,
            own_bytes=image.size - (parent.size if parent else 0),
            used=last_used(image.id) or image.created,
            is_named=is_named or is_wanted,
            is_protected=is_wanted or (is_named and not _is_ours(engine, image)),
        )

    choice = choose(list(map(node, images.values())), unused_since, budget)
    names = tuple(name for id_ in choice.doomed for name in images[id_].tags or [id_])
    return Sweep(tuple(abandoned_containers(engine)), names, choice.freed_bytes, choice.kept_bytes)


def carry_out(engine: Engine, sweep: Sweep) -> list[str]:
    """Returns the images that the engine kept, because a container uses them."""
    for container in sweep.containers:
        engine.remove_container(container)
    refused = [image for image in sweep.images if not engine.remove_image(image)]
    return [image for image in refused if engine.find_image(image)]


def old_runs(root: Path, unused_since: datetime | None) -> list[Path]:
    """Whole fingerprints only: half of one's history could hide a failure from `pin`."""
    return [
        folder
        for folder in sorted(Store(root).path.glob("*"))
        if not unused_since or datetime.fromtimestamp(folder.stat().st_mtime, UTC) < unused_since
    ]


def remove_runs(folders: Collection[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _is_ours(engine: Engine, image: StoredImage) -> bool:
    """The label alone proves nothing: a user's image inherits it through `FROM`."""
    repositories = {tag.rpartition(":")[0] for tag in image.tags}
    repositories |= {digest.partition("@")[0] for digest in image.digests}
    if repositories:
        return repositories <= _OUR_REPOSITORIES
    instruction = engine.last_instruction(image.id)
    return "with-host" in instruction or f"LABEL {LABEL}" in instruction
