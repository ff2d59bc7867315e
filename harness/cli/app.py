"""The command line: its commands, and the one place where errors become exit codes."""

import importlib
import signal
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
    app.command(name)(module.command)


def main() -> None:
    # A cancelled CI job gets the same clean-up as Ctrl-C.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        app(prog_name="harness")
    except HarnessError as error:
        complain(f"error: {error}")
        sys.exit(error.exit_code)
