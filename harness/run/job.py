"""What goes into a cell's container."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from harness.engine.client import Engine
from harness.engine.container import UPLOADS, ContainerSpec, GpuRequest
from harness.matrix.model import Scenario
from harness.network import HostNetwork
from harness.run.attachments import WORK, attachments_stamp, place
from harness.stored import digest
from harness.tree import everything_under

LAUNCHER = ("/usr/bin/python3", "-I", "-S", f"{UPLOADS}/launcher.py")
HELPERS = f"{UPLOADS}/helpers"
RECORDS = "/records"
MAX_OUTPUT_BYTES = 1 << 30
MAX_RECORD_BYTES = 32 << 20
_HOME = "/home/scenario"
_PASSWD_HOME = "/nonexistent"  # where Java, for one, looks in place of $HOME
_OUTPUT = "/output"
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
    """By their paths under `HELPERS`. Those that start with `#!` are executable."""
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


def scenario_digest(scenario: Scenario) -> str:
    """Return a digest of all that can change what a run observes.

    Limits on metrics are left out, because they apply only afterwards.
    """
    patterns = {rule.name: rule.pattern for rule in scenario.metrics if rule.pattern}
    limits = (scenario.timeout, scenario.memory, scenario.network, scenario.gpus)
    code = (scenario.command, attachments_stamp(scenario), dict(scenario.env))
    return digest(code, limits, scenario.symptom, patterns)


def container_spec(job: Job, engine: Engine, network: HostNetwork) -> ContainerSpec:
    """Describe the job's container. A file that cannot be attached raises `UnusableFile`."""
    scenario = job.scenario
    memory = memory_limit(scenario, engine)
    placement = place(scenario, engine, job.image)
    uploads: dict[str, bytes | Path] = {**placement.uploads}
    uploads |= {f"helpers/{name}": content for name, content in job.helpers.files.items()}
    env = {
        "HOME": _HOME,
        "USER": "nobody",
        "PYTHONUNBUFFERED": "1",
        "HARNESS_OUTPUT": _OUTPUT,
        "HARNESS_RECORDS": RECORDS,
    }
    # The engine would make the folders above a mount read-only to the scenario.
    writable = [WORK, *placement.parents, "/tmp", "/var/tmp", _HOME, _PASSWD_HOME]
    if job.input:
        # A copy of its own, because loaders such as Keras 3.1's open files for writing too.
        uploads |= everything_under(job.input, "input")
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
    # Each fills before memory does, so that a full folder is not taken for a memory bug.
    scratch = {
        _OUTPUT: min(MAX_OUTPUT_BYTES, memory // 2),
        RECORDS: MAX_RECORD_BYTES,
        **dict.fromkeys(writable, memory // 2),
    }
    instructions = {
        "command": job.helpers.command or scenario.command,
        "prepend": dict(job.helpers.prepend),
        "timeout": scenario.timeout,
        "links": placement.links,
        "writable": [*scratch, "/dev/shm"],
        "probe": job.gpus is not None,
    }
    in_image = files("harness.run").joinpath("in_image")
    uploads["job.json"] = json.dumps(instructions).encode()
    uploads["launcher.py"] = in_image.joinpath("launcher.py").read_bytes()
    pip = in_image.joinpath("bundled_pip.py").read_bytes()
    uploads |= {"site/pip/__init__.py": pip, "site/pip/__main__.py": pip}
    return ContainerSpec(
        job.image,
        LAUNCHER,
        files=uploads,
        env=env | dict(scenario.env),
        lifetime=scenario.timeout + _GRACE_SECONDS,
        network="default" if scenario.network else "none",
        # With no network, the engine lists no other name in /etc/hosts.
        hostname="localhost",
        memory=memory,
        scratch=scratch,
        mounts=placement.mounts,
        volumes=placement.volumes,
        gpus=job.gpus,
    )
