import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from typer import Option

from harness.cli import options
from harness.cli.console import say, say_json
from harness.errors import UsageError

_HOURS = {"h": 1, "d": 24, "w": 7 * 24}
_BYTES = {"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def command(
    matrix_file: options.MatrixFile = options.DEFAULT_MATRIX,
    older_than: Annotated[
        str | None, Option(metavar="7d", help="Only what has not been used for this long.")
    ] = None,
    max_size: Annotated[
        str | None, Option(metavar="20GB", help="Remove the least recently used until they fit.")
    ] = None,
    runs: Annotated[
        bool, Option("--runs", help="Also this project's stored runs, which pins draw on.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Remove the harness's images, except pinned ones, and what killed runs left."""
    from dataclasses import asdict

    from harness.cli.progress import plain_lines
    from harness.pin.model import Pin
    from harness.pipeline import Pipeline
    from harness.text import counted

    hours = _amount("--older-than", older_than, _HOURS, "12h, 7d or 2w")
    budget = _amount("--max-size", max_size, _BYTES, "500MB or 20GB")
    cutoff = None if hours is None else datetime.now(UTC) - timedelta(hours=hours)
    root = matrix_file.parent
    pinned = [Pin.read(path).image for path in root.glob("pins/*.json")]
    with Pipeline(root, listener=plain_lines()) as pipeline:
        sweep = pipeline.runtime.clean(pinned, cutoff, budget, dry_run=dry_run)
        folders = pipeline.store.unused_folders(cutoff) if runs else []
        if not dry_run:
            pipeline.store.remove(folders)
    if as_json:
        say_json({**asdict(sweep), "runs": folders, "dry_run": dry_run})
        return
    for image in sweep.images:
        say(image)
    counts = [counted(len(sweep.images), "image"), counted(len(sweep.containers), "container")]
    counts += [f"the runs of {counted(len(folders), 'cell')}"] if runs else []
    say(
        f"{'Would remove' if dry_run else 'Removed'} {', '.join(counts)}: "
        f"{sweep.freed_bytes / 1e9:.1f} GB of images go, and {sweep.kept_bytes / 1e9:.1f} GB stay."
    )


def _amount(flag: str, text: str | None, units: dict[str, int], examples: str) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(rf"0|(\d{{1,4}}(?:\.\d+)?) ?([{''.join(units)}])(?:i?b)?", text.lower())
    if not match:
        raise UsageError(f"{flag} cannot be {text!r}.", f"Write it like {examples}.")
    return round(float(match[1]) * units[match[2]]) if match[1] else 0
