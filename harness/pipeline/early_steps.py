"""The pipeline up to the locks, or up to the images."""

from collections.abc import Sequence

from harness.events import Listener
from harness.image.render import render_dockerfile
from harness.lock.lockfile import LockFolder, why_stale, with_settings
from harness.matrix.model import Environment, Matrix
from harness.pipeline.options import Options
from harness.pipeline.preparation import Preparation
from harness.pipeline.tasks import run_tasks
from harness.pipeline.workshop import Workshop, images_folder


def lock_all(
    matrix: Matrix, environments: Sequence[Environment], options: Options, listener: Listener
) -> Preparation:
    with Workshop.of(matrix, options, listener) as shop:
        preparation = Preparation(shop)
        list(run_tasks(preparation.lock_tasks(environments), shop.lane_width))
        return preparation


def build_all(
    matrix: Matrix, environments: Sequence[Environment], options: Options, listener: Listener
) -> Preparation:
    with Workshop.of(matrix, options, listener) as shop:
        preparation = Preparation(shop)
        builds = preparation.build_tasks(environments, to_run=False)
        list(run_tasks([*preparation.lock_tasks(environments), *builds], shop.lane_width))
        return preparation


def outdated(matrix: Matrix, environments: Sequence[Environment]) -> dict[str, str]:
    """Why `lock` would change each environment's folder, for those that it would."""
    reasons = {}
    for environment in environments:
        folder = LockFolder(images_folder(matrix), environment)
        lock = folder.read()
        if lock is None:
            reasons[environment.name] = "it has no lock"
        elif reason := why_stale(lock, environment):
            reasons[environment.name] = reason
        else:
            lock = with_settings(lock, environment)
            if files := folder.outdated_files(lock, render_dockerfile(environment, lock)):
                reasons[environment.name] = f"{' and '.join(files)} would be written differently"
    return reasons
