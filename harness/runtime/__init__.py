"""Where environments are built and scenarios run. Only the pipeline imports this package."""

from harness.events import Listener
from harness.network import HostNetwork
from harness.runtime.docker.runtime import DockerRuntime
from harness.runtime.protocol import Runtime


def default_runtime(network: HostNetwork, listener: Listener) -> Runtime:
    return DockerRuntime(network, listener)
