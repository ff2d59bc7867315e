"""What an environment asks a lock for, and whether a lock still answers it."""

from datetime import UTC, date, datetime

from harness.lock.model import Lock
from harness.lock.project import metadata_files
from harness.matrix.model import Environment
from harness.stored import digest


def today() -> date:
    return datetime.now(UTC).date()


def request_digest(environment: Environment) -> str:
    """Of all that decides the packages. Empty keys are left out, so new keys stale no lock."""
    project = environment.project
    metadata = metadata_files(project) if project else {}
    request = {
        "python": environment.python,
        "packages": sorted(map(str, environment.packages)),
        "requirements": sorted(map(str, environment.requirements)),
        "constraints": sorted(map(str, environment.constraints)),
        "overrides": sorted(map(str, environment.overrides)),
        "project": {name: path.read_bytes().split() for name, path in metadata.items()},
        "extras": project and sorted(project.extras),
        "omit": sorted(environment.omit),
        "as_of": environment.as_of,
        "cuda": environment.cuda,
        "cudnn": environment.cudnn,
        "conda": sorted(environment.conda),
        "indexes": {index.name: [index.url, *index.packages] for index in environment.indexes},
        "platform": environment.platform,
    }
    return digest({key: value for key, value in request.items() if value})


def answers(lock: Lock, environment: Environment) -> bool:
    return lock.request == request_digest(environment)


def with_settings(lock: Lock, environment: Environment) -> Lock:
    """`apt` and `env` are recorded, not resolved, so changing them needs no resolver."""
    settings = {"apt": tuple(sorted(environment.apt)), "env": dict(sorted(environment.env.items()))}
    return lock.model_copy(update=settings)
