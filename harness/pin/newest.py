"""Which of several environments is the newest, where their versions say so."""

from collections.abc import Callable, Mapping

from packaging.version import InvalidVersion, Version

from harness.errors import UsageError
from harness.lock.model import Lock


def newest(locks: Mapping[str, Lock], qualifies: Callable[[str], bool]) -> str | None:
    """The name that qualifies and is newer than all others that do.

    Asking is costly, so an environment is asked about only once all newer ones have said no.
    """
    waiting = list(locks)
    found: list[str] = []
    while waiting:
        name = next(a for a in waiting if not any(is_newer(locks[b], locks[a]) for b in waiting))
        waiting.remove(name)
        if qualifies(name):
            found.append(name)
            waiting = [other for other in waiting if not is_newer(locks[name], locks[other])]
        if len(found) > 1:
            raise _ambiguity({name: locks[name] for name in found})
    return found[0] if found else None


def is_newer(a: Lock, b: Lock) -> bool:
    """Whether `a` is ahead in Python, CUDA, cuDNN or a named package, and behind in none."""
    differences = _differences(a, b).values()
    return bool(differences) and all(
        ours is not None and theirs is not None and ours > theirs for ours, theirs in differences
    )


def _differences(a: Lock, b: Lock) -> dict[str, tuple[Version | None, Version | None]]:
    names = (*sorted({*a.named, *b.named}), "Python", "CUDA", "cuDNN")
    pairs = {name: (_version(a, name), _version(b, name)) for name in names}
    return {name: (ours, theirs) for name, (ours, theirs) in pairs.items() if ours != theirs}


def _version(lock: Lock, name: str) -> Version | None:
    versions: dict[str, str | None] = {**lock.versions, "Python": lock.python}
    if lock.cuda:
        versions |= {"CUDA": lock.cuda.cuda, "cuDNN": lock.cuda.cudnn}
    try:
        return Version(versions.get(name) or "")
    except InvalidVersion:
        return None


def _ambiguity(rivals: Mapping[str, Lock]) -> UsageError:
    differences = ", ".join(
        f"{name} {ours or 'absent'} against {theirs or 'absent'}"
        for name, (ours, theirs) in _differences(*rivals.values()).items()
    )
    return UsageError(
        f"Both {' and '.join(rivals)} qualify, and neither is the newer: "
        f"{differences or 'their versions are the same'}.",
        "Pin one by name, or narrow the glob.",
    )
