"""The command line: its commands, and the one place where errors become exit codes."""

import importlib
import os
import signal
import stat
import sys

import typer

from harness.cli.console import complain
from harness.errors import HarnessError

COMMANDS = (
    *("init", "new", "plan", "lock", "build", "build-and-run", "report", "diff", "bisect"),
    *("pin", "verify", "shards", "merge-shards", "shell", "doctor", "clean"),
)

app = typer.Typer(
    help="Run one bug report across framework, Python and CUDA versions, in containers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name in COMMANDS:
    module = importlib.import_module(f"harness.cli.{name.replace('-', '_')}")
    app.command(name, cls=getattr(module, "Command", None))(module.command)


def _hang_up(*_: object) -> None:
    """Stop as for Ctrl-C when the terminal has gone."""
    # The shell sends it again, and printing would fail: either would cut the clean-up short.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            os.dup2(nowhere, stream.fileno())
    raise KeyboardInterrupt


def main() -> None:
    # A cancelled CI job gets the same clean-up as Ctrl-C.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under `nohup`
        signal.signal(signal.SIGHUP, _hang_up)
    try:
        app(prog_name="harness")
    except HarnessError as error:
        complain(f"error: {error}")
        sys.exit(error.exit_code)
