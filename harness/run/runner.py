"""Running one job, and turning what comes back into an observation."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Protocol

from harness.errors import HostError
from harness.failure import TestResult
from harness.files import write_text
from harness.matrix.model import Scenario
from harness.network import HostNetwork
from harness.run.command import CommandReport, read_command_report
from harness.run.ending import (
    End,
    LauncherReport,
    end_of,
    failure_of,
    fault,
    host_fault,
    setup_fault_of,
    unnoticed_failure,
)
from harness.run.job import MAX_OUTPUT_BYTES, Job
from harness.run.observation import GpuRecord, Observation
from harness.run.output import UnfitOutput, read_report, unpack_output
from harness.run.transcript import Transcript
from harness.text import without_logins

MAX_PRINTED_BYTES = 256 << 20
_TAIL = 8000
_SLOW_SEARCH = "searching the output for `symptom` or a `pattern` takes too long"
_MEASURES = ("wall_seconds", "cpu_seconds", "peak_memory_mb")


class Process(Protocol):
    """A job's launcher, as a runtime has set it up."""

    def stream(self) -> Iterator[tuple[bytes, bytes]]:
        """Start it, and yield what the scenario prints and what the launcher reports."""

    def ran_out_of_memory(self) -> bool:
        """Whether the runtime saw its memory limit kill a process."""


def observe(
    start: Callable[[Job], AbstractContextManager[Process]],
    network: HostNetwork,
    job: Job,
    folder: Path,
    *,
    emulated: bool,
) -> Observation:
    """Run the job, and leave `log.txt` and `output/` in `folder`."""
    scenario, started = job.scenario, datetime.now(UTC)
    patterns = {rule.name: rule.pattern for rule in scenario.metrics if rule.pattern}
    transcript = Transcript(scenario.symptom, patterns, scenario.command)
    try:
        with tempfile.TemporaryFile() as channel:
            with start(job) as process:
                report = _follow(process, transcript, channel)
            if isinstance(report, End):
                end, report = report, LauncherReport()
            else:
                through_shell = scenario.command[:2] == ("sh", "-c")
                end = end_of(report, through_shell=through_shell, emulated=emulated)
                end = _keep_output(channel, folder / "output") or end
    except OSError as error:
        cause = f"The run could not be stored: {error.strerror}."
        raise HostError(cause, "Check that the disk has room.") from error
    log = transcript.text if report.probe_passed else report.probe_output
    log = without_logins(log, network.secrets)
    write_text(folder / "log.txt", log)
    # A scenario's own `wall_seconds` times just the work that matters, so ours gives way to it.
    own = {*patterns, *transcript.metrics, *transcript.unreadable}
    measured = [name for name in _MEASURES if name not in own and report.status is not None]
    measures = {name: getattr(report, name) for name in measured}
    seen = read_command_report(report.records, folder / "output", scenario, tail=log[-_TAIL:])
    tests = tuple(_without_logins(test, network) for test in seen.tests)
    try:
        symptom = transcript.symptom_in(end.signal, [test.message for test in tests if test.failed])
    except TimeoutError:
        end, symptom = fault(_SLOW_SEARCH), None
    failure = failure_of(end, log, tests)
    setup_fault = end.setup_fault or setup_fault_of(scenario, failure, log, tests)
    setup_fault = setup_fault or _untested(scenario, end, seen, log)
    end = replace(end, setup_fault=setup_fault and without_logins(setup_fault, network.secrets))
    return Observation(
        **asdict(end),
        symptom=symptom and without_logins(symptom, network.secrets),
        failure=failure,
        tests=tests,
        metrics=transcript.metrics | measures,
        unreadable_metrics={
            name: without_logins(printed, network.secrets)
            for name, printed in transcript.unreadable.items()
        },
        tail=log[-_TAIL:],
        emulated=emulated,
        gpu=_gpu_record(job, report) if job.gpus and report.status is not None else None,
        started=started,
    )


def _untested(scenario: Scenario, end: End, seen: CommandReport, log: str) -> str | None:
    """Return why an exit status does not mean what it seems to."""
    if end.ending != "exit":
        return None
    reason = seen.untested
    if end.exit_code == 0:
        reason = reason or seen.hidden_failure or unnoticed_failure(scenario, log)
    return reason


def _without_logins(test: TestResult, network: HostNetwork) -> TestResult:
    texts = {"id": test.id, "message": test.message}
    masked = {name: without_logins(text, network.secrets) for name, text in texts.items()}
    return test.model_copy(update=masked)


def _follow(process: Process, transcript: Transcript, channel: IO[bytes]) -> LauncherReport | End:
    try:
        for printed, reported in process.stream():
            transcript.feed(printed)
            channel.write(reported)
            if transcript.size > MAX_PRINTED_BYTES or channel.tell() > 2 * MAX_OUTPUT_BYTES:
                return fault(f"the scenario sent more than {MAX_PRINTED_BYTES >> 20} MiB of output")
        transcript.close()
    except TimeoutError:
        return fault(_SLOW_SEARCH)
    channel.seek(0)
    if report := read_report(channel):
        # Where the launcher cannot see its cgroup, only the engine knows of a memory kill.
        if not report.memory_kills and process.ran_out_of_memory():
            return report.model_copy(update={"memory_kills": 1, "at_memory_limit": True})
        return report
    channel.seek(0)
    last_words = channel.read(300).decode(errors="replace").strip()
    if process.ran_out_of_memory():
        return fault("the memory limit killed the launcher before it could report")
    return host_fault(f"the container stopped before the scenario ended {last_words}".strip())


def _keep_output(channel: IO[bytes], folder: Path) -> End | None:
    try:
        unpack_output(channel, folder)
    except UnfitOutput as reason:
        return fault(f"the output folder could not be kept: {reason}")
    return None


def _gpu_record(job: Job, report: LauncherReport) -> GpuRecord:
    try:
        libraries = tuple(json.loads(report.probe_last_line)["libraries"])
    except (ValueError, KeyError, TypeError):
        libraries = ()
    names = tuple(map(str, job.gpus))
    return GpuRecord(cards=names, driver=job.driver or "unknown", libraries=libraries)
