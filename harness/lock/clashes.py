"""Distributions that own the same files, so that whichever is installed last would win."""

from collections.abc import Collection, Sequence

from harness.errors import LockError
from harness.matrix.model import Environment

# These are refused before the build. Any other pair is found when the image is read back.
_FAMILIES = {
    "tensorflow": (
        "tensorflow",
        "tensorflow-cpu",
        "tensorflow-gpu",
        "tf-nightly",
        "tf-nightly-cpu",
    ),
    "theano": ("theano", "theano-pymc"),
    "cv2": ("opencv-python", "opencv-python-headless", "opencv-contrib-python"),
    "onnxruntime": ("onnxruntime", "onnxruntime-gpu"),
}


def refuse_known_clashes(environment: Environment, names: Collection[str]) -> None:
    for module, family in _FAMILIES.items():
        if len(present := [name for name in family if name in names]) > 1:
            raise clash_error(environment, present, f"{module}/")


def clash_error(environment: Environment, names: Sequence[str], path: str) -> LockError:
    named = {requirement.name for requirement in environment.packages}
    unasked = next((name for name in names if name not in named), None)
    where = f"{environment.where}: " if environment.where else ""
    return LockError(
        f"{where}{' and '.join(names)} both own {path}, and would overwrite each other.",
        f"Add `omit: [{unasked}]` to the environment."
        if unasked
        else "Keep one under `packages`, and `omit` the other if a dependency asks for it.",
    )
