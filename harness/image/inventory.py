"""What an image really holds, and whether that is what its lock says."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import platformdirs
from packaging.utils import canonicalize_version

from harness.engine.client import Engine
from harness.engine.container import UPLOADS, ContainerSpec, run_once
from harness.errors import BadFile, BuildError, HostError, host_error
from harness.image.render import in_image_script
from harness.lock.model import Lock
from harness.lock.pypi import clash_error
from harness.matrix.model import Environment
from harness.stored import Document


class Inventory(Document):
    python: str
    packages: dict[str, str]
    from_conda: tuple[str, ...]
    conda: dict[str, str]
    debian: dict[str, str]
    clashes: dict[str, str]
    """Names, joined by spaces, to one module that each of them ships differently."""


def take_inventory(engine: Engine, image_id: str) -> Inventory:
    """An id names content, so an image is read once and the answer is kept."""
    kept = _cache_file(image_id)
    with suppress(BadFile, OSError):
        inventory = Inventory.read(kept)
        kept.touch()
        return inventory
    script = {"inventory.py": in_image_script("inventory.py").encode()}
    command = ["/usr/bin/python3", "-I", "-W", "ignore", f"{UPLOADS}/inventory.py"]
    done = run_once(engine, ContainerSpec(image_id, command, files=script))
    if done.exit_code:
        error = BuildError("The image's packages could not be listed.", details=done.output)
        raise host_error(done.output) or error
    inventory = Inventory.model_validate_json(done.stdout)
    with suppress(HostError):
        inventory.write(kept)
    return inventory


def last_used(image_id: str) -> datetime | None:
    """When this user last built or ran it."""
    with suppress(OSError):
        return datetime.fromtimestamp(_cache_file(image_id).stat().st_mtime, UTC)
    return None


def check_against_lock(inventory: Inventory, environment: Environment, lock: Lock) -> None:
    for names, module in inventory.clashes.items():
        raise clash_error(environment, names.split(), module)
    if differences := list(_differences(inventory, lock, environment.project is not None)):
        raise BuildError(
            f"The image does not match its lock: {'; '.join(differences[:5])}.",
            "Remove the image and build it again.",
            details="\n".join(differences),
        )


def project_name(inventory: Inventory, lock: Lock) -> str | None:
    """Older locks do not name the project. It is the one package that they do not list."""
    return lock.project.name if lock.project else next(iter(_unlocked(inventory, lock)), None)


def _differences(inventory: Inventory, lock: Lock, has_project: bool) -> Iterator[str]:
    conda = (*lock.interpreter, *lock.conda, *(lock.cuda.conda if lock.cuda else ()))
    wheels = (*(lock.cuda.wheels if lock.cuda else ()), *lock.packages)
    from_pypi = {package.name: package.version for package in wheels}
    from_conda = {package.name: package.version for package in conda}
    for locked, installed in ((from_conda, inventory.conda), (from_pypi, inventory.packages)):
        for name, version in locked.items():
            if canonicalize_version(installed.get(name, "")) != canonicalize_version(version):
                yield f"{name} is {installed.get(name, 'absent')}, not {version}"
    unlocked = _unlocked(inventory, lock)
    if len(unlocked) > has_project:
        yield f"it also holds {', '.join(unlocked)}"


def _unlocked(inventory: Inventory, lock: Lock) -> list[str]:
    wheels = (*(lock.cuda.wheels if lock.cuda else ()), *lock.packages)
    locked = {*(package.name for package in wheels), *inventory.from_conda}
    return sorted(inventory.packages.keys() - locked)


def _cache_file(image_id: str) -> Path:
    name = image_id.removeprefix("sha256:")
    return platformdirs.user_cache_path("repro-harness") / "inventories" / f"{name}.json"
