"""What `lock` and `build` print."""

from collections.abc import Sequence

from harness.cli.console import complain, say, say_json
from harness.matrix.model import Environment
from harness.pipeline.preparation import Preparation

_LOG_LINES_SHOWN = 15


def report_preparation(chosen: Sequence[Environment], done: Preparation, as_json: bool) -> int:
    """Print each environment's outcome, and return the exit code."""
    entries = []
    for name in (environment.name for environment in chosen):
        lock, build, error = done.locks.get(name), done.builds.get(name), done.failures.get(name)
        if error:
            log = error.details.strip().splitlines()[-_LOG_LINES_SHOWN:]
            complain("\n  | ".join([f"error: {name}: {error}", *log]))
        elif lock and not as_json:
            named = (
                f"{each} {lock.versions[each]}" for each in lock.named if each in lock.versions
            )
            cuda = [f"CUDA {lock.cuda.cuda}"] if lock.cuda else []
            contents = ", ".join([f"Python {lock.python}", *cuda, *named])
            say(f"{name}: {contents}" + (f" ({build.image.tag})" if build else ""))
        entries.append(
            {
                "name": name,
                "python": lock and lock.python,
                "packages": lock.versions if lock else {},
                "image": build and build.image.id,
                "tag": build and build.image.tag,
                "error": error and str(error),
            }
        )
    if as_json:
        say_json({"environments": entries})
    codes = {error.exit_code for error in done.failures.values()}
    return min(codes, default=0)
