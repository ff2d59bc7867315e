"""Whether `data` can be mounted, or has to be copied."""

import os
from functools import cache
from pathlib import Path

from harness.engine.client import Engine
from harness.engine.container import ContainerSpec, run_once
from harness.errors import EngineError

_READABLE_BY_ALL = 0o004


@cache
def can_mount(engine: Engine, image: str, source: Path) -> bool:
    """A cell's user must be able to read all of it, and the engine must see the very same files."""
    paths = (Path(parent, name) for parent, _, names in os.walk(source) for name in (".", *names))
    if not all(path.lstat().st_mode & _READABLE_BY_ALL for path in (source, *paths)):
        return False
    # Another host may have something else at the same path, but not from the same nanosecond.
    look = ContainerSpec(image, ["stat", "-c", "%.9Y", "/data"], mounts={"/data": source})
    try:
        changed = run_once(engine, look).output.strip().replace(".", "")
    except EngineError:
        return False
    return changed == str(source.stat().st_mtime_ns)
