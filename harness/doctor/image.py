"""Checking what an image's framework would find."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version
from pydantic import Field, ValidationError

from harness.cuda import tables
from harness.cuda.frameworks import Framework, frameworks
from harness.cuda.tables import series, within
from harness.cuda.versions import known_pair
from harness.doctor.findings import Check, ok, problem, warning
from harness.errors import BuildError
from harness.image.model import Build
from harness.lock.model import CudaStack
from harness.matrix.model import Attachment, Scenario
from harness.pipeline import Experiment, Pipeline
from harness.stored import Record

# Asking an image what its framework would find, with no GPU.


_SECONDS = 900


class Ptxas(Record):
    path: str
    version: str | None
    """None if it does not run."""


class Survey(Record):
    import_failure: str | None = None
    libraries: dict[str, str | None] = Field(default_factory=dict)
    """Each file name, and why it does not load; None if it does."""
    cuda: str | None = None
    cudnn: str | None = None
    roots: tuple[str, ...] = ()
    libdevice: tuple[str, ...] = ()
    ptxas_in_roots: tuple[Ptxas, ...] = ()
    ptxas_on_path: tuple[Ptxas, ...] = ()
    pygpu_failure: str | None = None
    compiler_failure: str | None = None


def take_survey(
    pipeline: Pipeline,
    build: Build,
    framework: Framework | None,
    libraries: list[str],
    roots: list[str],
) -> Survey:
    question = {"module": framework and framework.kind, "libraries": libraries, "roots": roots}
    script = Path(__file__).parent / "in_image/survey.py"
    command = ("python", script.name, json.dumps(question))
    scenario = Scenario("survey", command, Attachment(script, script.name), timeout=_SECONDS)
    experiment = Experiment(scenario, build.environment, device_choice="cpu", build=build)
    trial = pipeline.evaluate(experiment)
    log = pipeline.store.log(trial.observations[0]).read_text("utf-8")
    # Frameworks print to the same log, even as Python exits.
    for line in reversed(log.splitlines()):
        if line.startswith("{"):
            with suppress(ValidationError):
                return Survey.model_validate_json(line)
    cause = f"Loading {framework or 'CUDA'} ended Python: {trial.result.reason}."
    raise BuildError(cause, "Try the import in `harness shell`.", details=log)


def libraries_opened(framework: Framework | None, stack: CudaStack) -> list[str]:
    """The files that it opens by name. torch is linked to its own, and its import tries them."""
    kind = framework.kind if framework else None
    if kind == "torch":
        return []
    names = tables.sonames(Version(stack.cuda)) or {"cudart": "libcudart.so"}
    if kind == "theano":
        names = {name: f"lib{name}.so" for name in ("cudart", "cublas", "nvrtc")}
    elif kind is None and stack.provider == "framework":
        names = {"cudart": names["cudart"]}
    elif kind == "jax":
        names.pop("curand", None)
    cudnn = [f"libcudnn.so.{Version(stack.cudnn).major}"] if stack.cudnn else []
    return [*names.values(), *cudnn]


# Whether XLA will find libdevice, and a ptxas that is new enough.


_OLDEST_FOR_NEW_XLA = Version("11.8")
_MISCOMPILES = Version("12.3.103")


@dataclass(frozen=True)
class Xla:
    framework: Framework
    stack: CudaStack
    flags: str
    """The value of XLA_FLAGS."""

    @property
    def roots(self) -> list[str]:
        """The folders that it searches, in order. `{site}` stands for site-packages."""
        roots = [*self._flagged, f"/usr/local/cuda-{self._built_for}", "/usr/local/cuda"]
        wheels = ["{site}/nvidia/cuda_nvcc", f"{{site}}/nvidia/cu{self._built_for.major}"]
        return roots + (wheels if self._since(2, 14) else []) + ["/opt/env"] * self._since(2, 18)

    def libdevice(self, survey: Survey) -> Check:
        if survey.libdevice:
            return ok("libdevice", survey.libdevice[0])
        return problem(
            "libdevice",
            f"XLA finds no nvvm/libdevice/libdevice.10.bc under {', '.join(survey.roots)}. On a "
            "GPU, compiled operations fail with `libdevice not found` or `JIT compilation failed`.",
            self._remedy("libdevice"),
        )

    def ptxas(self, survey: Survey) -> Check:
        chosen = self._chosen(survey)
        if chosen is None or chosen.version is None:
            # Before TensorFlow 2.4 the driver compiles in its place, unasked.
            finding = problem if self._since(2, 4) else warning
            detail = f"XLA finds no ptxas that runs, on PATH or under {', '.join(survey.roots)}."
            return finding("ptxas", detail, self._remedy("ptxas"))
        version, this = Version(chosen.version), f"{chosen.path} is {chosen.version}"
        remedy = self._remedy("ptxas", chosen)
        if version < self._oldest_ptxas:
            return problem(
                "ptxas",
                f"{this}, too old for {self.framework}, which needs {self._oldest_ptxas} or newer. "
                f"On a GPU it can fail with `Unsupported .version {_ptx(self._oldest_ptxas)}; "
                f"current version is '{_ptx(version)}'`.",
                remedy,
            )
        if version == _MISCOMPILES:
            return problem("ptxas", f"{this}, which XLA rejects.", "Use `cuda: 12.3.2`.")
        if version < tables.series(Version(self.stack.cuda)):
            return warning("ptxas", f"{this}, older than CUDA {self.stack.cuda}.", remedy)
        return ok("ptxas", this)

    def _chosen(self, survey: Survey) -> Ptxas | None:
        """The one that XLA would take; failing that, the first that it would pass over."""
        roots, path = survey.ptxas_in_roots, survey.ptxas_on_path
        if self._since(2, 17):
            flagged = [each for each in roots if each.path.startswith(tuple(self._flagged))]
            order = sorted([*flagged, *path, *roots], key=lambda each: not _acceptable(each))
        else:
            order = [*path, *roots] if self._since(2, 5) else [*roots, *path]
        return next((each for each in order if each.version), None)

    def _remedy(self, part: str, found: Ptxas | None = None) -> str:
        if part in self.stack.omit:
            return f"Take `{part}` out of `omit`."
        if found:
            return (
                "Remove the package or the PATH or XLA_FLAGS setting that brings it. With none, "
                "the harness installs a ptxas that fits."
            )
        return f"Point XLA_FLAGS=--xla_gpu_cuda_data_dir at a CUDA folder that has {part}."

    def _since(self, *release: int) -> bool:
        """Whether its XLA is as new as that TensorFlow's. JAX's CUDA plugins all are."""
        return self.framework.kind == "jax" or self.framework.version.release >= release

    @property
    def _flagged(self) -> list[str]:
        folders: list[str] = re.findall(r"--xla_gpu_cuda_data_dir=['\"]?([^\s'\"]+)", self.flags)
        return folders[-1:]

    @property
    def _built_for(self) -> Version:
        pair = known_pair(self.framework)
        return tables.series(pair.cuda if pair else Version(self.stack.cuda))

    @property
    def _oldest_ptxas(self) -> Version:
        return min(self._built_for, _OLDEST_FOR_NEW_XLA)


def _acceptable(ptxas: Ptxas) -> bool:
    version = Version(ptxas.version or "0")
    return version >= _OLDEST_FOR_NEW_XLA and version != _MISCOMPILES


def _ptx(cuda: Version) -> str:
    toolkit = tables.toolkit(cuda)
    return str(toolkit.ptx) if toolkit else "..."


# Whether each framework of an image will find the CUDA that its lock names.


_CONDA_NAMES = {"pytorch": "torch", "tensorflow": "tensorflow"}
_DRIVER = "libcuda.so"
_STRAY_COPY = "Remove the other copy from `packages`, `conda`, `apt` or LD_LIBRARY_PATH."


def examine_image(pipeline: Pipeline, build: Build) -> list[Check]:
    lock = build.lock
    from_conda = {_CONDA_NAMES[p.name]: p.version for p in lock.conda if p.name in _CONDA_NAMES}
    present = frameworks(from_conda | lock.versions)
    if lock.cuda is None:
        imports = [importing(each, take_survey(pipeline, build, each, [], [])) for each in present]
        return [*imports, ok("CUDA", "None is asked for, so its cells run on the CPU.")]
    users: list[Framework | None] = [
        each for each in present if not each.gpu_build or each.package in from_conda
    ]
    findings = [
        finding
        for each in users or [None]
        for finding in _examine(pipeline, build, each, lock.cuda, lock.env.get("XLA_FLAGS", ""))
    ]
    return list(dict.fromkeys(findings))


def _examine(
    pipeline: Pipeline, build: Build, framework: Framework | None, stack: CudaStack, flags: str
) -> Iterator[Check]:
    xla = Xla(framework, stack, flags) if framework and framework.uses_xla else None
    opened = libraries_opened(framework, stack)
    survey = take_survey(pipeline, build, framework, opened, xla.roots if xla else [])
    if framework:
        yield importing(framework, survey)
    yield from libraries(survey, stack)
    yield from versions(survey, stack)
    if xla:
        yield from (xla.libdevice(survey), xla.ptxas(survey))
    if framework and framework.kind == "theano":
        yield from theano_tools(survey)


def importing(framework: Framework, survey: Survey) -> Check:
    failure = survey.import_failure
    if failure is None:
        return ok(framework.kind, f"{framework} imports.")
    if _DRIVER in failure:
        return warning(
            framework.kind,
            f"{framework} is linked to the NVIDIA driver, and imports only on a GPU.",
            "For `--device cpu`, use its CPU build instead.",
        )
    return problem(
        framework.kind,
        f"{framework} does not import: {failure}",
        "Set `as_of` to a day near its release, so that it gets the dependencies of its time.",
    )


def libraries(survey: Survey, stack: CudaStack) -> Iterator[Check]:
    # The driver is the host's to bring, and no GPU was asked for.
    failed = {n: why for n, why in survey.libraries.items() if why and _DRIVER not in why}
    for name, failure in failed.items():
        omitted = next((part for part in stack.omit if f"lib{part}" in failure), None)
        yield problem(
            "libraries",
            f"{name} does not load: {failure}",
            f"Take `{omitted}` out of `omit`."
            if omitted
            else "Use `cuda: auto`, and check `omit` and LD_LIBRARY_PATH.",
        )
    if survey.libraries and not failed:
        names = (f"{n} (given a driver)" if why else n for n, why in survey.libraries.items())
        yield ok("libraries", f"All load: {', '.join(names)}")


def versions(survey: Survey, stack: CudaStack) -> Iterator[Check]:
    cuda = str(series(Version(stack.cuda)))
    for name, named, loaded in (("CUDA", cuda, survey.cuda), ("cuDNN", stack.cudnn, survey.cudnn)):
        if named and loaded and within(Version(loaded), Version(".".join(named.split(".")[:3]))):
            yield ok(name, f"{loaded} is loaded.")
        elif named and loaded:
            yield problem(name, f"{loaded} is loaded, but the lock names {named}.", _STRAY_COPY)
        elif named and not (survey.import_failure or any(survey.libraries.values())):
            detail = f"The loaded library does not tell whether it is {named}."
            yield warning(name, detail, "A GPU cell's result lists the files that were loaded.")


def theano_tools(survey: Survey) -> Iterator[Check]:
    if survey.pygpu_failure:
        yield problem(
            "pygpu",
            f"Theano would stay on the CPU, as pygpu does not import: {survey.pygpu_failure}",
            "conda-forge's pygpu needs a NumPy as new as its own build; name a later one.",
        )
    else:
        yield ok("pygpu", "It imports.")
    if survey.compiler_failure:
        yield problem(
            "headers",
            f"Theano cannot compile against cuDNN: {survey.compiler_failure}",
            "Add `apt: [g++]`, or write `cudnn: none`.",
        )
    elif survey.cudnn:
        yield ok("headers", "g++ builds a program against cuDNN.")
