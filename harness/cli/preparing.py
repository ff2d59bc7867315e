"""What `lock` and `build` print."""

from collections.abc import Sequence

from harness.cli.console import complain, say, say_json
from harness.pipeline.matrix_run import Prepared

_LOG_LINES_SHOWN = 15


def report_preparation(prepared: Sequence[Prepared], as_json: bool) -> int:
    """Print each environment's outcome, and return the exit code."""
    entries = []
    for done in prepared:
        name, lock, build, error = done.environment.name, done.lock, done.build, done.error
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
    codes = {done.error.exit_code for done in prepared if done.error}
    return min(codes, default=0)
