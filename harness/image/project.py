"""The user's own package as a wheel, so that no layer ever holds its source folder."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from harness.engine.client import Engine
from harness.errors import BuildError
from harness.image.render import requirement_line
from harness.image.steps import explain_failed_step
from harness.lock.model import Lock
from harness.lock.project import read_build_system
from harness.lock.sandbox import open_sandbox
from harness.matrix.model import Environment
from harness.network import HostNetwork


def build_project_wheel(
    engine: Engine,
    network: HostNetwork,
    image: str,
    environment: Environment,
    lock: Lock,
    source: Mapping[str, Path],
) -> dict[str, bytes]:
    """Build it in `image`, which has its dependencies and compilers, with the locked tools."""
    with open_sandbox(engine, network, image, environment) as sandbox:
        if lock.build_tools:
            tools = sandbox.install_build_tools(map(requirement_line, lock.build_tools))
            if tools.exit_code:
                raise explain_failed_step(tools.output)
        built = sandbox.call_build_backend(source, read_build_system(source), "build_wheel")
        if built.exit_code:
            remedy = "Check that `pip wheel` works on it; compilers go under `apt`."
            raise BuildError("The project could not be built.", remedy, details=built.output)
        packed = sandbox.fetch("/tmp/built")
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        return {
            PurePosixPath(entry.name).name: content.read()
            for entry in archive
            if entry.isfile() and (content := archive.extractfile(entry))
        }
