"""Searches through the real pipeline, on a fake runtime and a made-up index."""

from datetime import date

import pytest

from harness.bisect.bisect import SearchRequest, bisect
from harness.bisect.ends import parse_ends
from tests.bisect.scripts import bug_if
from tests.support.fake_index import FakeIndex, IndexLocker
from tests.support.fake_runtime import Outcome, RecordingRuntime, fake_matrix, fake_pipeline, raised

TODAY = date(2025, 1, 1)


class World:
    """`script` is given what is installed. It raises, or returns metrics or an `Outcome`."""

    def __init__(self, root):
        self.root = root
        self.script, self.today = None, TODAY
        self.unbuildable = set()
        self.runs = 0
        self.index = FakeIndex()
        self.publish = self.index.publish
        self.locker = IndexLocker(self.index, TODAY)
        self.runtime = RecordingRuntime(
            self._run, unbuildable=lambda packages: self.unbuildable & set(packages.items())
        )

    def bisect(self, environments, good, bad, scenario="", others="", **request):
        text = f"version: 1\nenvironments: {environments}\n"
        text += f"scenarios: {{bug: {{script: bug.py, {scenario}}}, {others}}}"
        matrix = fake_matrix(self.root, text)
        bug = matrix.scenarios["bug"]
        ends = parse_ends(
            matrix, bug, good, bad, None, self.today, has_repository="repo" in request
        )
        with fake_pipeline(matrix, self.runtime, locker=self.locker) as pipeline:
            return bisect(pipeline, matrix, SearchRequest(bug, ends, **request))

    def _run(self, job):
        self.runs += 1
        image = job.image
        installed = {"python": image.python, "apt": image.inventory.debian, "job": job}
        installed |= self.runtime.variables[image.id] | image.packages
        try:
            seen = self.script(installed)
        except (AssertionError, ImportError) as error:
            return raised(f"{type(error).__name__}: {error}")
        return seen if isinstance(seen, Outcome) else Outcome(metrics=seen or {})


@pytest.fixture
def world(tmp_path):
    (tmp_path / "bug.py").write_text("import lib")
    return World(tmp_path)


@pytest.fixture
def lib(world):
    """Releases 1 to 9 of `lib`, one a month. The bug comes with 6."""
    for version in range(1, 10):
        world.publish("lib", str(version), f"2024-0{version}-10")
    world.script = bug_if(lambda has: has["lib"] >= "6")
    return world


@pytest.fixture
def drift(lib):
    lib.publish("app", "1", needs=["lib", "bystander"])
    for version in range(1, 10):
        lib.publish("bystander", str(version), f"2024-0{version}-10")
    return lib
