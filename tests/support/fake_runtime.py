"""A `Runtime` and a `Locker` that install and run nothing, under the real pipeline.

    runtime = FakeRuntime(lambda job: Outcome(status=job.image.packages["lib"] == "2.0"))
    with fake_pipeline(matrix, runtime) as pipeline: ...

The fake speaks the launcher's protocol, so the sampler, runner, transcript, judge and store are
all real. `tests/runtime/test_contract.py` holds it to what the real runtimes do.
"""

import io
import json
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date

from harness.cuda.gpus import Gpu, GpuHost
from harness.errors import BuildError, HostError, Interrupted
from harness.events import ignore
from harness.image.model import Identity, Image, Inventory
from harness.image.recipe import (
    AptStep,
    CondaStep,
    CudaStep,
    GitStep,
    ReleasesStep,
    VariablesStep,
    WheelsStep,
)
from harness.lock.lockfile import request_digest, today, with_settings
from harness.lock.model import CudaStack, Lock
from harness.matrix.load import parse_matrix
from harness.matrix.select import select_cells
from harness.pipeline import Options, Pipeline, run_matrix
from harness.run.attachments import scenario_files
from harness.run.ending import LauncherReport
from harness.runtime.protocol import Cleanup, HostFacts
from harness.stored import digest
from tests.support.locks import PYTHON, wheel


@dataclass(frozen=True)
class Outcome:
    """What a made-up run prints, and how it ends."""

    printed: str = ""
    status: int | None = 0
    """The exit code, or minus a signal's number. None is a run that the host killed."""
    metrics: dict = field(default_factory=dict)
    """Printed as a script would print them."""
    seconds: float = 1.0
    timed_out: bool = False
    output: dict = field(default_factory=dict)
    """The text of each file that it leaves in `$HARNESS_OUTPUT`."""
    report: dict = field(default_factory=dict)
    """Any other fields of the launcher's report, such as `memory_kills`."""


def raised(error="ValueError: boom", file="/work/bug.py", function="<module>"):
    """Return the outcome of a script that dies of an exception."""
    frame = f'  File "{file}", line 1, in {function}\n    work()\n'
    return Outcome(f"Traceback (most recent call last):\n{frame}{error}\n", status=1)


def script_of(job):
    """Return the text of the script that the job would be given."""
    return scenario_files(job.scenario)[job.scenario.script.target].read_text()


def fake_gpus(*names, driver="550.54", capability="8.0"):
    gpus = [
        Gpu(str(index), f"GPU-fake-{index}", name, capability, 40_000)
        for index, name in enumerate(names)
    ]
    return GpuHost(tuple(gpus), driver)


class FakeRuntime:
    """`behaviour(job)` returns an `Outcome`, or None for a clean run, or raises.

    `unbuildable(packages)` says which builds fail. `calls` lists each `(method, argument)`,
    `jobs` what was run, `prepared` the images that exist now, by tag, and `linked` the
    throwaway environments.
    """

    name = "fake"
    glibc = (2, 36)

    def __init__(self, behaviour=None, *, gpus=None, unbuildable=None, cores=2):
        self.behaviour = behaviour or (lambda job: None)
        self.unbuildable = unbuildable or (lambda packages: False)
        self.gpus = gpus or GpuHost()
        self.facts = HostFacts("fake", "1.0", "amd64", cores, 64 << 30, "none")
        self.calls, self.jobs, self.prepared, self.linked = [], [], {}, {}
        self.images = FakeImages(self.prepared)
        self.most_images = 0
        self.closed = False

    def connect(self):
        return self.facts

    def close(self):
        self.closed = True

    def check_interrupted(self):
        if self.closed:
            raise Interrupted

    def prepare(self, recipe, *, throwaway=False):
        self._record("prepare", recipe)
        content = digest(recipe.base, recipe.platform, [step.digest for step in recipe.steps])
        tag = f"fake:{content[:16]}"
        if tag in self.prepared and not throwaway:
            return self.prepared[tag]
        inventory = _inventory(recipe)
        if self.unbuildable(inventory.packages):
            raise BuildError("A step of the build failed.", details="error: it does not compile")
        image = Image(f"sha256:{content}", tag, 10**6, inventory, self.describe_base(), fresh=False)
        if throwaway:
            id_ = f"store-{content[:32]}"
            self.linked[id_] = replace(image, id=id_, tag=id_)
            return self.linked[id_]
        self.prepared[tag] = image
        self.most_images = max(self.most_images, len(self.prepared))
        return replace(image, fresh=True)

    def open_resolver(self, recipe, *_):
        raise AssertionError("The fake runs no resolver: give the pipeline a `FakeLocker`.")

    open_builder = open_resolver

    @contextmanager
    def start(self, job):
        self._record("start", job)
        if job.image.id not in self.linked and self.images.identify(job.image.id) is None:
            raise HostError(f"No such image: {job.image.id}")
        self.jobs.append(job)
        yield FakeProcess(self.behaviour, job)

    def open_shell(self, job):
        self._record("open_shell", job)
        return 0

    def find_gpus(self, wanted):
        self._record("find_gpus", tuple(wanted))
        return self.gpus

    def describe_base(self):
        return "a made-up base"

    def free_bytes(self):
        return 1 << 40

    def clean(self, pinned, unused_since, max_bytes, *, dry_run):
        self._record("clean", tuple(pinned))
        images = self.prepared.values()
        unpinned = [image for image in images if not {image.id, image.tag} & set(pinned)]
        freed = sum(image.size for image in unpinned)
        kept = sum(image.size for image in images) - freed
        if not dry_run:
            for image in unpinned:
                del self.prepared[image.tag]
        return Cleanup((), tuple(image.tag for image in unpinned), freed, kept)

    def _record(self, method, argument):
        self.check_interrupted()
        self.calls.append((method, argument))


class FakeProcess:
    def __init__(self, behaviour, job):
        self._behaviour, self._job = behaviour, job

    def stream(self):
        outcome = self._behaviour(self._job) or Outcome()
        metrics = "".join(f"metric {name}={value}\n" for name, value in outcome.metrics.items())
        yield (metrics + outcome.printed).encode(), b""
        if outcome.status is None:
            return
        report = LauncherReport(
            status=int(outcome.status),
            timed_out=outcome.timed_out,
            wall_seconds=outcome.seconds,
            cpu_seconds=outcome.seconds,
            **{"peak_memory_mb": 10, **outcome.report},
        )
        yield b"", json.dumps(report.model_dump()).encode() + b"\n" + _tar(outcome.output)

    def ran_out_of_memory(self):
        return False


class FakeImages:
    """The part of `ImageTransfer` that needs no other machine."""

    def __init__(self, prepared):
        self._prepared = prepared

    def identify(self, reference):
        image = self._find(reference)
        return Identity(image.id, image.id, classic=True) if image else None

    def inspect(self, reference):
        image = self._find(reference)
        if image is None:
            raise HostError(f"No such image: {reference}")
        return image

    def same_environment(self, image, has_runs):
        alike = {each.id for each in self._prepared.values() if each.inventory == image.inventory}
        return sorted(filter(has_runs, alike))

    def tag(self, image, tag):
        self._prepared[tag] = replace(self.inspect(image), tag=tag)

    def _find(self, reference):
        images = list(self._prepared.values())
        return next((image for image in images if reference in (image.id, image.tag)), None)


class FakeLocker:
    """Locks each named package at its pin, or at 1.0. Override `versions` for a cleverer one."""

    def __init__(self, index=None):
        self.index = index
        self.locked = []

    def versions(self, environment, prefer):
        named = (*environment.requirements, *environment.packages, *environment.overrides)
        return {requirement.name: _pinned(requirement) or "1.0" for requirement in named}

    def lock(self, environment, prefer=None, beside=()):
        self.locked.append(environment)
        python = environment.python or "3.11"
        if python.count(".") == 1:
            python += ".9"
        cuda = None
        if environment.cuda:
            version = "12.2" if environment.cuda == "auto" else environment.cuda
            cuda = CudaStack(cuda=version, cudnn=None, provider="framework")
        versions = self.versions(environment, prefer)
        lock = Lock(
            request=request_digest(environment),
            as_of=environment.as_of if isinstance(environment.as_of, date) else today(),
            platform=environment.platform,
            python=python,
            interpreter=(PYTHON.model_copy(update={"version": python}),),
            cuda=cuda,
            named=tuple(sorted(requirement.name for requirement in environment.packages)),
            packages=tuple(wheel(name, version) for name, version in sorted(versions.items())),
        )
        return with_settings(lock, environment)


def fake_matrix(folder, text, files=None):
    """Write `files` and a matrix file into the folder, and return the matrix."""
    for name, content in {"matrix.yaml": text, **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return parse_matrix(text, folder / "matrix.yaml")


def fake_pipeline(matrix, runtime, *, locker=None, listener=ignore, **options):
    """Return the real pipeline on a fake runtime, which is reopened with its images intact."""
    runtime.closed = False
    options.setdefault("output", matrix.root / "results")
    return Pipeline.of(
        matrix, Options(**options), listener, runtime=runtime, locker=locker or FakeLocker()
    )


def lib_matrix(folder, environment="", files=None, **scenarios):
    """Return a matrix of `old` and `new`, with lib 1.0 and 2.0. The keywords hold YAML keys."""
    text = f"""
        environments:
          old: {{packages: {{lib: '1.0'}}, {environment}}}
          new: {{packages: {{lib: '2.0'}}, {environment}}}
        scenarios:
    """.rstrip()
    for name, keys in (scenarios or {"s": ""}).items():
        text += f"\n          {name}: {{script: bug.py, {keys}}}"
    return fake_matrix(folder, text, {"bug.py": "work()", **(files or {})})


def verdicts(matrix, runtime, resume=False, **options):
    """Run the whole matrix, and return each cell's result by `(scenario, environment)`."""
    with fake_pipeline(matrix, runtime, **options) as pipeline:
        experiments = pipeline.experiments(matrix, select_cells(matrix, None, None), resume=resume)
        results = run_matrix(pipeline, list(experiments.values()), pipeline.options.output)
    return {(cell.scenario, cell.environment): cell for cell in results.cells}


def _pinned(requirement):
    """A matrix's `lib: 2.0` means `==2.0.*`, which is locked at 2.0 here."""
    return replace(requirement, specifier=requirement.specifier.removesuffix(".*")).exact


def _inventory(recipe):
    packages, conda, debian = {}, {}, {}
    for step in recipe.steps:
        if isinstance(step, CondaStep):
            conda |= _versions(step.packages)
        elif isinstance(step, WheelsStep | ReleasesStep):
            packages |= _versions(step.packages)
        elif isinstance(step, GitStep):
            packages |= _versions([step.package])
        elif isinstance(step, CudaStep):
            conda |= _versions(step.stack.conda)
            packages |= _versions(step.stack.wheels)
        elif isinstance(step, AptStep):
            debian |= {entry.partition("=")[0]: "1.0" for entry in step.packages}
    if recipe.source:
        packages[recipe.source.project.path.name] = "0.0"
    return Inventory(
        python=recipe.python,
        packages=packages,
        from_conda=(),
        conda=conda,
        debian=debian,
        clashes={},
    )


def _versions(packages):
    return {package.name: package.version for package in packages}


def _tar(files):
    if not files:
        return b""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            content = text if isinstance(text, bytes) else text.encode()
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


class RecordingRuntime(FakeRuntime):
    """Also keeps each image's variables and its project's files, which no inventory lists."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.variables = {}

    def prepare(self, recipe, **options):
        image = super().prepare(recipe, **options)
        steps = [step for step in recipe.steps if isinstance(step, VariablesStep)]
        self.variables[image.id] = dict(steps[-1].variables) if steps else {}
        self.variables[image.id]["files"] = set(recipe.source.files if recipe.source else ())
        return image
