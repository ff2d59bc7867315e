"""A made-up package index and engine, under the real matrix reader, verdicts and search."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from harness.bisect import bisect as bisection
from harness.bisect.timelines import parse_ends
from harness.errors import BuildError, LockError
from harness.events import ignore
from harness.failure import Failure, Frame
from harness.lock.index import Release
from harness.lock.model import CondaPackage, Distribution, Lock
from harness.matrix.load import parse_matrix
from harness.pipeline import Options, Trial
from harness.results import CellResult
from harness.run.observation import Observation
from harness.stored import digest
from harness.verdict.judge import judge, wants_more

TODAY = date(2025, 1, 1)


@dataclass
class World:
    """Stands in for the Workshop. `script` is given what is installed, and returns or raises."""

    root: object
    script: object = None
    catalog: dict = field(default_factory=dict)
    needs: dict = field(default_factory=dict)
    unbuildable: set = field(default_factory=set)
    images: set = field(default_factory=set)
    most_images: int = 0
    runs: int = 0
    locks: int = 0
    warnings: tuple = ()

    def publish(self, name, version, day="2024-01-01", needs=(), yanked=False):
        uploaded = day and datetime.fromisoformat(day).replace(tzinfo=UTC)
        file = SimpleNamespace(upload_time=uploaded, is_yanked=yanked)
        self.catalog.setdefault(name, []).append(Release(Version(version), (file,)))
        self.catalog[name].sort(key=lambda release: release.version)
        self.needs[name, version] = [Requirement(each) for each in needs]

    def bisect(self, environments, good, bad, scenario="", **request):
        text = f"version: 1\nenvironments: {environments}\n"
        text += f"scenarios: {{bug: {{script: bug.py, {scenario}}}}}"
        matrix = parse_matrix(text, self.root / "matrix.yaml")
        bug = matrix.scenarios["bug"]
        ends = parse_ends(matrix, bug, good, bad, None, TODAY)
        options = Options(output=self.root / "results")
        return bisection.bisect(
            matrix, bisection.SearchRequest(bug, ends, **request), options, ignore
        )

    def __enter__(self):
        self.index = self.engine = self.devices = self.store = self
        return self

    def __exit__(self, *error):
        pass

    def check(self, *anything):
        pass

    check_fit = log = check

    def releases(self, name, environment):
        return self.catalog.get(name, [])

    def lock(self, environment, prefer=None):
        self.locks += 1
        day, chosen = environment.as_of or TODAY, {}
        forced = {each.name: each.specifier for each in environment.overrides}
        asked = [
            (each.name, each.specifier) for each in (*environment.packages, *environment.overrides)
        ]
        for name, specifier in asked:
            specifier = forced.get(name, specifier)
            if name not in chosen and name not in environment.omit:
                chosen[name] = self._choose(name, specifier, day, prefer)
                asked += [(r.name, str(r.specifier)) for r in self.needs[name, chosen[name]]]
            if name in chosen and not SpecifierSet(specifier).contains(chosen[name], True):
                raise LockError(f"{name} {chosen[name]} is not {specifier}.")
        python = environment.python or "3.11"
        build = CondaPackage(
            name="python", version=python, subdir="a", file="a", sha256=digest(), size=1
        )
        return Lock(
            request="",
            as_of=day,
            platform=environment.platform,
            python=python,
            interpreter=(build,),
            named=sorted({each.name for each in (*environment.packages, *environment.overrides)}),
            packages=[self._distribution(*each) for each in sorted(chosen.items())],
            env=dict(environment.env),
            apt=environment.apt,
            warnings=self.warnings,
        )

    current_lock = lock

    def _choose(self, name, specifier, day, prefer):
        fitting = [
            str(release.version)
            for release in self.catalog[name]
            if SpecifierSet(specifier).contains(release.version, True)
            and (specifier.startswith("==") or release.is_offered_on(day))
        ]
        if not fitting:
            raise LockError(f"No {name}{specifier}.")
        if specifier.removeprefix("==") in fitting:
            return specifier.removeprefix("==")
        preferred = prefer and prefer.versions.get(name)
        return preferred if preferred in fitting else fitting[-1]

    def _distribution(self, name, version):
        requires = [each.name for each in self.needs[name, version]]
        has_local_builds = any(str(r.version).startswith(f"{version}+") for r in self.catalog[name])
        return Distribution(
            name=name,
            version=version,
            hashes=(digest(),),
            requires=requires,
            has_local_builds=has_local_builds,
        )

    def build(self, environment, lock):
        if self.unbuildable & set(lock.versions.items()):
            raise BuildError("Its setup.py failed.")
        tag = digest(lock.versions, lock.python, lock.env, lock.apt)
        image = SimpleNamespace(tag=tag, fresh=tag not in self.images)
        self.images.add(tag)
        self.most_images = max(self.most_images, len(self.images))
        return SimpleNamespace(environment=environment, lock=lock, image=image)

    def remove_image(self, tag):
        self.images.discard(tag)

    def judge(self, scenario, build, baseline=None, input=None, reuse=False):
        name, runs, baseline_runs = build.environment.name, [], []
        while wants_more(scenario, scenario.expected(name), runs, baseline_runs):
            runs.append(self._run(build))
            baseline_runs += [self._run(baseline)] if baseline else []
        verdict = judge(scenario, scenario.expected(name), runs, baseline_runs)
        result = CellResult(**dict(verdict), scenario="bug", environment=name, device="cpu")
        return Trial(result, tuple(runs), tuple(baseline_runs))

    def _run(self, build):
        assert build.image.tag in self.images
        self.runs += 1
        lock = build.lock
        installed = {"python": lock.python, "apt": lock.apt, **lock.env, **lock.versions}
        try:
            seen = self.script(installed)
        except (AssertionError, ImportError) as error:
            frames = (Frame(file="/work/bug.py", line=1),)
            failure = Failure(
                kind="exception", type=type(error).__name__, message=str(error), frames=frames
            )
            return Observation(ending="exit", exit_code=1, failure=failure)
        if isinstance(seen, Observation):
            return seen
        return Observation(ending="exit", exit_code=0, metrics=seen or {})


@pytest.fixture
def world(tmp_path, monkeypatch):
    (tmp_path / "bug.py").write_text("import lib")
    world = World(tmp_path)
    monkeypatch.setattr(bisection, "Workshop", SimpleNamespace(of=lambda *arguments: world))
    return world
