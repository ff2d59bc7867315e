"""What goes into a cell's container."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from harness.engine.client import Engine
from harness.engine.container import UPLOADS, ContainerSpec, GpuRequest
from harness.matrix.model import Attachment, Scenario
from harness.network import HostNetwork
from harness.run.mounts import can_mount
from harness.stored import digest
from harness.tree import content_digest, files_under

LAUNCHER = ("/usr/bin/python3", "-I", "-S", f"{UPLOADS}/launcher.py")
HELPERS = f"{UPLOADS}/helpers"
RECORDS = "/records"
MAX_OUTPUT_BYTES = 1 << 30
MAX_RECORD_BYTES = 32 << 20
_HOME = "/home/scenario"
# For the GPU probe, and for sending the output back.
_GRACE_SECONDS = 1200


@dataclass(frozen=True)
class Helpers:
    """What the harness adds to a scenario to watch it, such as a pytest plugin.

    Helpers write files into `$HARNESS_RECORDS`, which come back as text in the launcher's report.
    """

    command: tuple[str, ...] | None = None
    """Run in place of the scenario's command."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """By their paths under `HELPERS`."""
    prepend: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """For each variable, a value to put before the user's, and the separator between the two."""


@dataclass(frozen=True)
class Job:
    scenario: Scenario
    image: str
    input: Path | None = None
    gpus: GpuRequest | None = None
    helpers: Helpers = field(default_factory=Helpers)


def memory_limit(scenario: Scenario, engine: Engine) -> int:
    """The default does not depend on `--jobs`, so neither does a verdict."""
    return scenario.memory or engine.facts.memory * 3 // 4


def scenario_files(scenario: Scenario) -> dict[str, Path]:
    """The script and `files`, by their paths in the working folder."""
    return _expand((*scenario.files, *filter(None, [scenario.script])))


def scenario_digest(scenario: Scenario) -> str:
    """Of all that can change what a run observes. Limits on metrics apply only afterwards."""
    # Data can be huge, so its sizes and times stand for its content.
    data = {
        name: (status.st_size, status.st_mtime_ns)
        for name, path in _expand(scenario.data).items()
        if (status := path.stat())
    }
    patterns = {rule.name: rule.pattern for rule in scenario.metrics if rule.pattern}
    limits = (scenario.timeout, scenario.memory, scenario.network, scenario.gpus)
    code = (scenario.command, content_digest(scenario_files(scenario)), dict(scenario.env))
    return digest(code, data, limits, scenario.symptom, patterns)


def container_spec(job: Job, engine: Engine, network: HostNetwork) -> ContainerSpec:
    scenario = job.scenario
    memory = memory_limit(scenario, engine)
    uploads: dict[str, bytes | Path] = {
        f"work/{name}": path for name, path in scenario_files(scenario).items()
    }
    mounts, links = {}, {}
    for number, data in enumerate(scenario.data):
        if can_mount(engine, job.image, data.source.resolve()):
            links[data.target] = f"/data/{number}"
            mounts[f"/data/{number}"] = data.source.resolve()
        else:
            links[data.target] = f"{UPLOADS}/data/{number}"
            uploads |= files_under(data.source, f"data/{number}")
    env = {"HOME": _HOME, "USER": "nobody", "PYTHONUNBUFFERED": "1", "HARNESS_OUTPUT": "/output"}
    env["HARNESS_RECORDS"] = RECORDS
    uploads |= {f"helpers/{name}": content for name, content in job.helpers.files.items()}
    writable = ["/work", "/tmp", _HOME]
    if job.input:
        # A copy of its own, because loaders such as Keras 3.1's open files for writing too.
        uploads |= files_under(job.input, "input")
        writable.append("/input")
        env["HARNESS_INPUT"] = "/input"
    if job.gpus:
        uploads["probe.py"] = files("harness.cuda").joinpath("in_image/probe.py").read_bytes()
    else:
        env["NVIDIA_VISIBLE_DEVICES"] = "void"  # where NVIDIA's runtime is the host's default
    if scenario.network:
        uploads["authorities.pem"] = network.certificates.encode()
        trust = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
        env |= dict.fromkeys(trust, f"{UPLOADS}/authorities.pem")
    instructions = {
        "command": job.helpers.command or scenario.command,
        "prepend": dict(job.helpers.prepend),
        "timeout": scenario.timeout,
        "links": links,
        "probe": job.gpus is not None,
    }
    uploads["job.json"] = json.dumps(instructions).encode()
    uploads["launcher.py"] = files("harness.run").joinpath("in_image/launcher.py").read_bytes()
    return ContainerSpec(
        job.image,
        LAUNCHER,
        files=uploads,
        env=env | dict(scenario.env),
        lifetime=scenario.timeout + _GRACE_SECONDS,
        network="default" if scenario.network else "none",
        memory=memory,
        # Each fills before memory does, so that a full folder is not taken for a memory bug.
        scratch={
            **dict.fromkeys(writable, memory // 2),
            "/output": min(MAX_OUTPUT_BYTES, memory // 2),
            RECORDS: MAX_RECORD_BYTES,
        },
        mounts=mounts,
        gpus=job.gpus,
    )


def _expand(attachments: tuple[Attachment, ...]) -> dict[str, Path]:
    return {
        name: path
        for attachment in attachments
        for name, path in files_under(attachment.source, attachment.target).items()
    }
