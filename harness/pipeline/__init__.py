"""The one way from a matrix to verdicts. Bisect, pin and CI are its callers."""

from harness.pipeline.build_and_run import build_and_run
from harness.pipeline.options import Options
from harness.pipeline.trial import Trial
from harness.pipeline.workshop import Workshop

__all__ = ["Options", "Trial", "Workshop", "build_and_run"]
