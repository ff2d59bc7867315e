"""Cold searches by date, against the release that built an image for every step."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measuring import HARNESS, Figure, seconds
from benchmarks.workbench import Workbench, old_release

OLD_COMMIT = "5169f66"


@dataclass(frozen=True)
class Search:
    name: str
    python: str
    packages: dict[str, str]
    code: str
    good: str
    bad: str
    culprit: str


NUMPY_2 = Search(
    "TensorFlow 2.14 and NumPy 2",
    "3.11",
    {"tensorflow-cpu": "2.14.0"},
    "import tensorflow",
    "2024-03-01",
    "2024-09-01",
    "numpy",
)
PROTOBUF_4 = Search(
    "TensorFlow 2.7 and protobuf 4",
    "3.8",
    {"tensorflow-cpu": "2.7.1"},
    "import tensorflow as tf; assert int(tf.reduce_sum([1, 2, 3])) == 6",
    "2022-05-26",
    "2022-05-27",
    "protobuf",
)
TINY = Search(
    "six",
    "3.11",
    {"python-dateutil": "2.8.1"},
    "import six; assert not hasattr(six._importer, 'find_spec')",
    "2021-05-03",
    "2021-05-07",
    "six",
)


def figures(search: Search, checkout: Path | None) -> Iterator[Figure]:
    with Workbench(cold=search is not TINY) as bench:
        ours = _seconds(search, bench, {})
    with Workbench(cold=search is not TINY) as bench:
        theirs = _seconds(search, bench, old_release(checkout, OLD_COMMIT, bench.folder))
    yield Figure(f"cold search: {search.name}", ours, f"commit {OLD_COMMIT}", theirs, "s", 0.4)


def _seconds(search: Search, bench: Workbench, release: dict[str, str]) -> float:
    """Time one search. It counts only if it names the right package."""
    bench.ready_python(search.python, release)
    environment = {"python": search.python, "base": bench.base, "packages": search.packages}
    bench.write_matrix(environment, [search.code])
    command = (*HARNESS, "bisect", "s0", "--good", search.good, "--bad", search.bad)
    taken = seconds(command, bench.folder, bench.variables | release)
    [answer] = (bench.folder / "results" / "bisect").glob("*.json")
    culprits = [culprit["name"] for culprit in json.loads(answer.read_text())["culprits"]]
    if culprits != [search.culprit]:
        sys.exit(f"The search blamed {culprits}, and not {search.culprit}.")
    return taken
