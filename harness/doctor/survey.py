"""Asking an image what its framework would find, with no GPU."""

import json
from importlib.resources import files

from packaging.version import Version
from pydantic import Field, ValidationError

from harness.cuda import tables
from harness.cuda.frameworks import Framework
from harness.engine.client import Engine
from harness.engine.container import UPLOADS, Completed, ContainerSpec, GpuRequest, run_once
from harness.errors import BuildError
from harness.lock.model import CudaStack
from harness.stored import Record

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
    engine: Engine,
    image: str,
    framework: Framework | None,
    libraries: list[str],
    roots: list[str],
) -> Survey:
    question = {"module": framework and framework.kind, "libraries": libraries, "roots": roots}
    done = run_script(engine, image, "harness.doctor", "survey.py", json.dumps(question))
    try:
        return Survey.model_validate_json(last_line(done))
    except ValidationError:
        raise BuildError(
            f"Loading {framework or 'CUDA'} ended Python with status {done.exit_code}.",
            "Try the import in `harness shell`.",
            details=done.output,
        ) from None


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


def run_script(
    engine: Engine,
    image: str,
    package: str,
    script: str,
    *arguments: str,
    gpus: GpuRequest | None = None,
) -> Completed:
    """Run a file of `package`'s `in_image` folder."""
    spec = ContainerSpec(
        image,
        ["python", f"{UPLOADS}/{script}", *arguments],
        files={script: files(package).joinpath("in_image", script).read_bytes()},
        env={"HOME": "/tmp"},
        scratch={"/tmp": 1 << 30},
        lifetime=_SECONDS,
        gpus=gpus,
    )
    return run_once(engine, spec)


def last_line(done: Completed) -> str:
    return done.stdout.decode(errors="replace").strip().rpartition("\n")[2]
