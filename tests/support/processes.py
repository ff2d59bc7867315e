"""Watching the processes of this host."""

import time
from contextlib import suppress
from pathlib import Path


def is_running(word):
    """Whether any process has this word on its command line."""
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if word.encode() in file.read_bytes():
                return True
    return False


def eventually(condition):
    """Wait up to two minutes for it to hold, and return whether it does."""
    give_up = time.monotonic() + 120
    while not condition() and time.monotonic() < give_up:
        time.sleep(0.1)
    return condition()
