"""Whether each framework of an image will find the CUDA that its lock names."""

from collections.abc import Iterator

from packaging.version import Version

from harness.cuda.frameworks import Framework, frameworks
from harness.cuda.tables import series, within
from harness.doctor.findings import Finding, ok, problem, warning
from harness.doctor.survey import Survey, libraries_opened, take_survey
from harness.doctor.xla import Xla
from harness.engine.client import Engine
from harness.lock.model import CudaStack, Lock

_CONDA_NAMES = {"pytorch": "torch", "tensorflow": "tensorflow"}
_DRIVER = "libcuda.so"
_STRAY_COPY = "Remove the other copy from `packages`, `conda`, `apt` or LD_LIBRARY_PATH."


def examine_image(engine: Engine, image: str, lock: Lock) -> list[Finding]:
    from_conda = {_CONDA_NAMES[p.name]: p.version for p in lock.conda if p.name in _CONDA_NAMES}
    present = frameworks(from_conda | lock.versions)
    if lock.cuda is None:
        imports = [importing(each, take_survey(engine, image, each, [], [])) for each in present]
        return [*imports, ok("CUDA", "None is asked for, so its cells run on the CPU.")]
    users: list[Framework | None] = [
        each for each in present if not each.gpu_build or each.package in from_conda
    ]
    findings = [
        finding
        for each in users or [None]
        for finding in _examine(engine, image, each, lock.cuda, lock.env.get("XLA_FLAGS", ""))
    ]
    return list(dict.fromkeys(findings))


def _examine(
    engine: Engine, image: str, framework: Framework | None, stack: CudaStack, flags: str
) -> Iterator[Finding]:
    xla = Xla(framework, stack, flags) if framework and framework.uses_xla else None
    opened = libraries_opened(framework, stack)
    survey = take_survey(engine, image, framework, opened, xla.roots if xla else [])
    if framework:
        yield importing(framework, survey)
    yield from libraries(survey, stack)
    yield from versions(survey, stack)
    if xla:
        yield from (xla.libdevice(survey), xla.ptxas(survey))
    if framework and framework.kind == "theano":
        yield from theano_tools(survey)


def importing(framework: Framework, survey: Survey) -> Finding:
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


def libraries(survey: Survey, stack: CudaStack) -> Iterator[Finding]:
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


def versions(survey: Survey, stack: CudaStack) -> Iterator[Finding]:
    cuda = str(series(Version(stack.cuda)))
    for name, named, loaded in (("CUDA", cuda, survey.cuda), ("cuDNN", stack.cudnn, survey.cudnn)):
        if named and loaded and within(Version(loaded), Version(".".join(named.split(".")[:3]))):
            yield ok(name, f"{loaded} is loaded.")
        elif named and loaded:
            yield problem(name, f"{loaded} is loaded, but the lock names {named}.", _STRAY_COPY)
        elif named and not (survey.import_failure or any(survey.libraries.values())):
            detail = f"The loaded library does not tell whether it is {named}."
            yield warning(name, detail, "A GPU cell's result lists the files that were loaded.")


def theano_tools(survey: Survey) -> Iterator[Finding]:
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
