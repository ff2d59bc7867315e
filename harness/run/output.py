"""The launcher's channel: its report, then the output folder as a tar that nobody may trust."""

import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO

from pydantic import ValidationError

from harness.run.ending import LauncherReport
from harness.run.job import MAX_OUTPUT_BYTES, MAX_RECORD_BYTES

MAX_OUTPUT_FILES = 20_000
# JSON can spend six bytes on one byte of a record.
_MAX_REPORT_BYTES = 6 * MAX_RECORD_BYTES + (1 << 20)


class UnfitOutput(Exception):
    """The output folder is too large, or its archive is damaged."""


def read_report(channel: IO[bytes]) -> LauncherReport | None:
    """Read the channel's first line, which is the report unless the launcher was cut short."""
    try:
        return LauncherReport.model_validate_json(channel.readline(_MAX_REPORT_BYTES))
    except ValidationError:
        return None


def unpack_output(channel: IO[bytes], folder: Path) -> None:
    """Write the regular files and folders, with plain permissions, and nothing outside `folder`."""
    folder.mkdir(parents=True)
    start = channel.tell()
    if not channel.read(1):  # an empty folder is sent as no archive at all
        return
    channel.seek(start)
    size = 0
    try:
        with tarfile.open(fileobj=channel, mode="r|") as archive:
            for count, entry in enumerate(archive):
                size += entry.size
                if count >= MAX_OUTPUT_FILES or size > MAX_OUTPUT_BYTES:
                    raise UnfitOutput(f"it holds more than {MAX_OUTPUT_FILES:,} files or 1 GiB")
                name = PurePosixPath(entry.name)
                if name.is_absolute() or ".." in name.parts:
                    continue
                if entry.isdir():
                    (folder / name).mkdir(parents=True, exist_ok=True)
                elif entry.isfile() and (content := archive.extractfile(entry)):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    with (folder / name).open("wb") as file:
                        shutil.copyfileobj(content, file)
    except (tarfile.TarError, RecursionError) as error:
        raise UnfitOutput(str(error)) from error
