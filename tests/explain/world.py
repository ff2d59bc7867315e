"""Made-up releases of `lib`, whose code really runs, under the real pipeline and search.

Nothing is installed and there is no sandbox, so a run takes a few hundredths of a second.
"""

import os
import subprocess
import sys
import tempfile
import time
from datetime import date
from pathlib import Path
from textwrap import dedent

from harness.bisect.bisect import SearchRequest
from harness.bisect.ends import parse_ends
from harness.events import ignore
from harness.explain.command import explain
from harness.run.attachments import scenario_files
from tests.support.fake_index import FakeIndex, IndexLocker
from tests.support.fake_runtime import FakeRuntime, Outcome, fake_matrix, fake_pipeline

TODAY = date(2025, 1, 1)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text).lstrip("\n"))


class World:
    def __init__(self, root):
        self.root = root
        self.index = FakeIndex()
        self.runtime = FakeRuntime(self._run)
        self.versions = []

    def publish(self, *releases):
        """Each release is the text of `lib/__init__.py`, or a dict of files under site-packages."""
        for files in releases:
            self.versions.append(version := str(len(self.versions) + 1))
            self.index.publish("lib", version)
            write(
                self.site(version), files if isinstance(files, dict) else {"lib/__init__.py": files}
            )

    def site(self, version):
        return self.root / "stacks" / version / "site-packages"

    def explain(self, script, keys="", name="bug.py", listener=ignore, ends=None, **request):
        """Explain the step from the first release to the last."""
        versions = "['1', '2']" if ends else "'1'"
        text = f"version: 1\nenvironments: {{e: {{packages: {{lib: {versions}}}}}}}\n"
        text += (
            f"scenarios: {{bug: {{{'files' if 'command:' in keys else 'script'}: {name}, {keys}}}}}"
        )
        matrix = fake_matrix(self.root, text, {name: dedent(script).lstrip("\n")})
        bug = matrix.scenarios["bug"]
        ends = parse_ends(
            matrix, bug, *(ends or ("lib==1", f"lib=={self.versions[-1]}")), None, TODAY
        )
        locker = IndexLocker(self.index, TODAY)
        with fake_pipeline(matrix, self.runtime, locker=locker, listener=listener) as pipeline:
            return explain(pipeline, matrix, SearchRequest(bug, ends, **request))

    def run_plainly(self, script, version):
        """Run a script with none of the harness."""
        env = {"PYTHONPATH": str(self.site(version)), "HARNESS_OUTPUT": str(self.root)}
        command = [sys.executable, "-B", "-c", script]
        return subprocess.run(command, env=env, capture_output=True, text=True, cwd=self.root)

    def _run(self, job):
        scenario = job.scenario
        with tempfile.TemporaryDirectory() as name:
            work, output = Path(name, "work"), Path(name, "output")
            output.mkdir()
            write(work, {name: path.read_text() for name, path in scenario_files(scenario).items()})
            path = [scenario.env.get("PYTHONPATH"), str(self.site(job.image.packages["lib"]))]
            env = {**scenario.env, "PYTHONPATH": os.pathsep.join(filter(None, path))}
            env |= {"HARNESS_OUTPUT": str(output), "OPENBLAS_NUM_THREADS": "1"}
            began = time.monotonic()
            done = subprocess.run(
                [
                    "timeout",
                    "--signal=KILL",
                    str(scenario.timeout),
                    sys.executable,
                    "-uB",
                    *scenario.command[1:],
                ],
                cwd=work,
                env=env,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            files = [path for path in output.rglob("*") if path.is_file()]
            return Outcome(
                done.stdout.replace(str(work), "/work"),
                done.returncode,
                seconds=time.monotonic() - began,
                timed_out=time.monotonic() - began > scenario.timeout,
                output={str(path.relative_to(output)): path.read_bytes() for path in files},
            )
