"""Searches through the real pipeline, on a fake runtime and a made-up index.

The fake runtime really runs each script, in this process, against a made-up `calc`.
"""

import io
import signal
import sys
import textwrap
import threading
import traceback
from contextlib import redirect_stderr, redirect_stdout
from datetime import UTC, date, datetime
from types import ModuleType, SimpleNamespace

from packaging.version import Version

from harness.intake.source import Report
from harness.lock.index import Release
from harness.pipeline import Options, Pipeline
from harness.run.output import STDOUT_MEMBER
from harness.triage.reading import TriageRequest
from harness.triage.triage import triage
from tests.support.fake_index import FakeIndex, IndexLocker
from tests.support.fake_runtime import Outcome, RecordingRuntime, script_of

TODAY = date(2025, 1, 1)
RELEASES = ("1.0.0", "1.1.0", "1.2.0", "1.2.1", "1.3.0", "1.4.0", "1.4.1", "1.5.0", "1.6.0")


class Segfault(BaseException):
    """Raised by `calc.work` to end the run with SIGSEGV."""


class Hang(BaseException):
    """Raised by `calc.work` to run into the time limit."""


class Index(FakeIndex):
    def publish(self, name, version, day, needs=(), yanked=False):
        super().publish(name, version, day, needs)
        file = SimpleNamespace(
            upload_time=datetime.fromisoformat(day).replace(tzinfo=UTC),
            is_yanked=yanked,
            filename=f"{name}-{version}-py3-none-any.whl",
            requires_python=None,
        )
        self._releases[name][-1] = Release(Version(version), (file,))

    def withdraw_wheel(self, name, version):
        """Leave a release with only its source."""
        [file] = self.releases(name).get(version).files
        file.filename = f"{name}-{version}.tar.gz"


class World:
    """`work(version)` is what `calc.work()` does with that release."""

    Segfault, Hang = Segfault, Hang

    def __init__(self, root):
        self.root, self.index, self.work = root, Index(), None
        self.installed, self.seconds, self.from_conda = {}, 1.0, None
        self.runtime = RecordingRuntime(self._run_alone)
        self._turn = threading.Lock()

    def with_monthly_releases(self):
        for month, version in enumerate(RELEASES, 1):
            self.index.publish("calc", version, f"2024-{month:02}-01")
        return self

    def triage(self, text, **options):
        report = text if isinstance(text, Report) else Report("report.txt", textwrap.dedent(text))
        request = TriageRequest(report, **options)
        with self.pipeline(self.root / "images") as pipeline:
            return triage(pipeline, request, self.root)

    def pipeline(self, images):
        self.runtime.closed = False
        locker = IndexLocker(self.index, TODAY)
        return Pipeline(self.root, Options(), images=images, runtime=self.runtime, locker=locker)

    def _run_alone(self, job):
        with self._turn:
            return self._run(job)

    def _run(self, job):
        self.job, self.installed = job, job.image.packages
        calc, printed = ModuleType("calc"), io.StringIO()
        calc.__version__ = self.installed.get("calc", self.from_conda)
        calc.work = lambda: self.work(calc.__version__)
        sys.modules["calc"] = calc
        try:
            with redirect_stdout(printed), redirect_stderr(printed):
                exec(script_of(job), {"__name__": "__main__"})
        except Segfault:
            return Outcome(status=-signal.SIGSEGV)
        except Hang:
            return Outcome(status=-signal.SIGKILL, timed_out=True, seconds=job.scenario.timeout)
        except Exception as error:
            line = traceback.extract_tb(error.__traceback__)[1].lineno
            source = script_of(job).splitlines()[line - 1].strip()
            frame = f'  File "/work/repro.py", line {line}, in <module>\n    {source}\n'
            raised = "".join(traceback.format_exception_only(error))
            return Outcome(f"Traceback (most recent call last):\n{frame}{raised}", status=1)
        finally:
            del sys.modules["calc"]
        text = printed.getvalue()
        return Outcome(text, output={STDOUT_MEMBER: text}, seconds=self.seconds)
