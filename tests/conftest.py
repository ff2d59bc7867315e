import os
import subprocess
import sys

import pytest
from hypothesis import settings

from harness.runtime.docker.engine import Engine
from tests.support.private_engine import CAN_START_ENGINES, WHY_NOT, PrivateEngine

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# No test judges a time, so test processes need not wait for each other's timed runs.
os.environ["HARNESS_MACHINE"] = f"tests-{os.getpid()}"


@pytest.fixture(scope="session", autouse=True)
def package_store(tmp_path_factory):
    """Keep the local runtime out of the user's own store."""
    os.environ["HARNESS_STORE"] = str(tmp_path_factory.mktemp("store"))
    return os.environ["HARNESS_STORE"]


@pytest.fixture(scope="session")
def engine():
    """The real engine. With none, the tests that need it fail: they never skip."""
    engine = Engine()
    assert engine.facts.version
    return engine


@pytest.fixture(scope="session")
def harness_cli():
    """Run the command line as a user would. `env` adds to the variables."""

    def run(*arguments, cwd=None, env=None, input=None):
        done = subprocess.run(
            [sys.executable, "-m", "harness", *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            input=input,
            capture_output=True,
            text=True,
            timeout=1200,
        )
        assert "harness/cli/app.py" not in done.stderr, f"a traceback:\n{done.stderr}"
        return done

    return run


@pytest.fixture
def private_engine():
    """Call it, as `private_engine(path_first=folder, disk="1g")`, for a `PrivateEngine`."""
    if not CAN_START_ENGINES:
        pytest.skip(WHY_NOT)
    engines = []

    def start(**options):
        engines.append(PrivateEngine(**options))
        return engines[-1]

    yield start
    for each in engines:
        each.destroy()
