"""How a run ended, from the launcher's report. Whatever is the host's doing is a `fault`. Pure."""

import signal
from dataclasses import dataclass

from harness.engine.container import MAX_PROCESSES
from harness.run.observation import Ending
from harness.stored import Record

_SHELL_COULD_NOT_RUN = (126, 127)


class LauncherReport(Record):
    not_started: str | None = None
    probe_passed: bool = True
    probe_output: str = ""
    status: int | None = None
    """The exit code, or minus the signal's number."""
    timed_out: bool = False
    wall_seconds: float = 0
    cpu_seconds: float = 0
    peak_memory_mb: float = 0
    full: tuple[str, ...] = ()
    memory_kills: int = 0
    at_memory_limit: bool = False
    at_process_limit: bool = False

    @property
    def probe_last_line(self) -> str:
        return self.probe_output.strip().rpartition("\n")[2]


@dataclass(frozen=True)
class End:
    ending: Ending
    exit_code: int | None = None
    signal: str | None = None
    fault: str | None = None


def fault(reason: str) -> End:
    return End("fault", fault=reason)


def end_of(report: LauncherReport, *, through_shell: bool, emulated: bool) -> End:
    if not report.probe_passed:
        return fault(f"the framework could not use the GPU: {report.probe_last_line}")
    if report.status is None:
        return fault(f"the scenario did not start: {report.not_started}")
    if report.full:
        return fault(f"the scenario filled {report.full[0]}")
    if report.status == 0:
        return End("exit", exit_code=0)
    if report.at_process_limit:
        return fault(f"the scenario reached the limit of {MAX_PROCESSES} processes and threads")
    if report.memory_kills:
        return End("memory") if report.at_memory_limit else fault("the host ran out of memory")
    if report.timed_out:
        return End("timeout")
    return _unclean_end(report.status, through_shell, emulated)


def _unclean_end(status: int, through_shell: bool, emulated: bool) -> End:
    if through_shell and status in _SHELL_COULD_NOT_RUN:
        return fault("the command was not found in the image, or is not executable")
    # A shell reports its command's signal as 128 plus its number.
    number = status - 128 if through_shell and status > 128 else -status
    if emulated and number == signal.SIGILL:
        return fault("an illegal instruction under emulation: run it on the image's own platform")
    if number in set(signal.Signals):
        return End("signal", signal=signal.Signals(number).name)
    return End("exit", exit_code=status)
