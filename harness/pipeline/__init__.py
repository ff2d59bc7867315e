"""The one way from a matrix to verdicts. Start reading at `Pipeline.evaluate`."""

from harness.pipeline.experiment import Experiment, Options, Trial
from harness.pipeline.matrix_run import build_and_run, run_matrix
from harness.pipeline.pipeline import Pipeline
from harness.runtime.protocol import HostFacts

Workshop = Pipeline  # its name in the public API

__all__ = [
    "Experiment",
    "HostFacts",
    "Options",
    "Pipeline",
    "Trial",
    "Workshop",
    "build_and_run",
    "run_matrix",
]
