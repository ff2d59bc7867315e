"""Measure each figure of docs/performance.md beside its baseline, and print the table."""

import tempfile
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from benchmarks.keras_matrix import KerasMatrix
from benchmarks.overhead import scaling, start_up
from harness.runtime.docker.engine import Engine


def main() -> None:
    facts = Engine().facts
    print(f"Docker {facts.version}, {facts.storage_driver}, {facts.cores} cores\n")
    print("| figure | harness | baseline | baseline's | ratio | target |\n" + "|---" * 6 + "|")
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        workload = KerasMatrix(folder, cleanup)
        for figure in chain(workload.figures(), start_up(folder, workload.python), scaling(folder)):
            print(figure, flush=True)


if __name__ == "__main__":
    main()
