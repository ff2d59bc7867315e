"""One environment, from one choice for each of its settings."""

from collections.abc import Mapping
from typing import Any

from harness.errors import Location
from harness.matrix.model import DEFAULT_BASE, DEFAULT_PLATFORM, Environment
from harness.matrix.problems import Problems
from harness.matrix.requirements import RequirementsFiles
from harness.matrix.settings import Choice, Slot

Chosen = Mapping[Slot, Choice]


def make_environment(name: str, chosen: Chosen, where: Location, problems: Problems) -> Environment:
    def one(key: str, default: object = None) -> Any:
        choice = chosen.get((key, ""))
        return default if choice is None or choice.value is None else choice.value

    def many(key: str) -> tuple[Any, ...]:
        return tuple(choice.value for choice in _under(key, chosen).values() if choice.value)

    for check in (_check_cudnn, _check_omitted, _check_indexes):
        with problems.noting():
            check(chosen)
    files = one("requirements", RequirementsFiles())
    cuda = None if one("cuda") == "none" else one("cuda")
    return Environment(
        name=name,
        python=one("python"),
        packages=many("packages"),
        requirements=files.requirements,
        constraints=files.constraints,
        project=one("project"),
        overrides=many("overrides"),
        omit=one("omit", ()),
        as_of=one("as_of"),
        cuda=cuda,
        cudnn=one("cudnn") if cuda else None,
        conda=many("conda"),
        apt=one("apt", ()),
        indexes=many("indexes"),
        env={variable: choice.value for variable, choice in _under("env", chosen).items()},
        base=one("base", DEFAULT_BASE),
        platform=one("platform", DEFAULT_PLATFORM),
        gaps=tuple(choice.gap for choice in chosen.values() if choice.gap),
        where=where,
    )


def _under(key: str, chosen: Chosen) -> dict[str, Choice]:
    return {slot[1]: choice for slot, choice in chosen.items() if slot[0] == key}


def _check_cudnn(chosen: Chosen) -> None:
    """Beside an explicit `cuda: none`, as on an axis, cuDNN is dropped with no complaint."""
    cudnn = chosen.get(("cudnn", ""))
    if cudnn and cudnn.value not in (None, "none", "auto") and ("cuda", "") not in chosen:
        raise cudnn.node.refusal("`cudnn` needs `cuda`.", "Add `cuda: auto`, or a CUDA version.")


def _check_omitted(chosen: Chosen) -> None:
    omit = chosen.get(("omit", ""))
    for name in (omit.value or ()) if omit else ():
        if wanted := chosen.get(("packages", name)) or chosen.get(("overrides", name)):
            cause = f"`{name}` is asked for here, and is under `omit` too."
            raise wanted.node.refusal(cause, "Remove one of the two.")


def _check_indexes(chosen: Chosen) -> None:
    homes: dict[str, str] = {}
    for name, index in _under("indexes", chosen).items():
        for package in index.value.packages:
            if homes.setdefault(package, name) != name:
                cause = f"`{package}` comes from two indexes, `{homes[package]}` and `{name}`."
                raise index.node.refusal(cause, "List it under one of them.")
