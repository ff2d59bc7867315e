"""Trouble on the host is a HostError, whichever tool met it and whatever else the tool said."""

from unittest.mock import Mock

import pytest

from harness.errors import HostError, host_error
from harness.lock.pip import ask_pip
from harness.lock.request import ResolveRequest
from harness.lock.uv import ask_uv
from harness.matrix.model import Requirement
from harness.runtime.docker.builder import explain_failed_step
from harness.runtime.docker.container import Completed

QUESTION = ResolveRequest((Requirement("six"),))


def build_step(sandbox, _):
    raise explain_failed_step(sandbox.run_script().stderr.decode())


@pytest.mark.parametrize("tool", [ask_uv, lambda *given: ask_pip(*given, "index"), build_step])
@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("Failed to build `six==1.0`\n  No space left on device (os error 28)", "disk is full"),
        ("No solution found\n  [Errno 122] Disk quota exceeded", "disk is full"),
        ("Failed to build `six==1.0`\n  Cannot allocate memory", "short of resources"),
        ("No solution found\nhint: an index gave (401 Unauthorized)", "refused the login"),
        ("403 Client Error: Forbidden for url", "refused the login"),
        ("Failed to download `six==1.0`\n  error sending request", "did not answer"),
    ],
)
def test_every_tool_reports_it_by_type(tool, output, cause):
    sandbox = Mock()
    sandbox.run_uv.return_value = Completed(1, b"", output.encode())
    sandbox.run_script.return_value = sandbox.run_uv.return_value
    with pytest.raises(HostError, match=cause):
        tool(sandbox, QUESTION)


@pytest.mark.parametrize(
    "output",
    [
        "No solution found: a depends on b<2",
        "Failed to download and build `a==1.0`\n  error: 'PyExc_ConnectionError' undeclared",
        "Failed to download `a==1.0`\n  Hash mismatch for `a==1.0`",
    ],
)
def test_a_fault_of_the_release_is_not_the_hosts(output):
    assert host_error(output) is None
