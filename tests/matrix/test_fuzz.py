"""Whatever a file holds, the reader gives a matrix or a list of problems, never a traceback."""

import os
import random
import re
from collections import Counter
from pathlib import Path

from harness.errors import BadFile
from harness.matrix.load import load_matrix
from harness.matrix.select import select_cells
from harness.matrix.values import is_name

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))
SCRAPS = [
    *"[]{}:,-*&!|>'\"#%@`?\\\t\n\0 ~.=/;",
    *("[]", "{}", "null", "''", "[[]]", "{a: b}", "[a, {b: c}]", "<<", "&a x", "*a", "!!binary"),
    *("---", "%YAML 9.9", "? ", "..", "~nobody", "1e999", "-1", "0", "9" * 400, "\u0663", "\xb2"),
    *('"\\0"', '"\\ud800"', '"\\x85"', "FILL-ME", "latest", "none", "'*'", "'['", "'**a'", "'/*'"),
    *("-r ", "-c ", "--hash=", "===", "; os_name == '\\x'", "a" * 300),
]
_TOKEN = re.compile(r"([^\s\[\]{},:]+)")


def _mutated(text, chance):
    for _ in range(chance.randint(1, 3)):
        parts = text.splitlines(keepends=True) if chance.random() < 0.2 else _TOKEN.split(text)
        place = chance.randrange(len(parts))
        scrap = chance.choice(SCRAPS)
        parts[place] = chance.choice(["", scrap, parts[place] + scrap, chance.choice(parts)])
        text = "".join(parts) or "\n"
    return text


def _outcome():
    try:
        matrix = load_matrix(Path("matrix.yaml"))
    except BadFile as error:
        problems = error.problems
    else:
        assert all(map(is_name, (*matrix.environments, *matrix.scenarios)))
        assert all(cell.environment in matrix.environments for cell in select_cells(matrix, (), ()))
        return "read"
    assert all(problem.where.line and problem.cause and problem.remedy for problem in problems)
    return "refused"


def _fuzz(folder, name, text):
    outcomes = Counter()
    for seed in range(ROUNDS):
        folder.write(name, _mutated(text, random.Random(seed)).encode())
        outcomes[_outcome()] += 1
    assert outcomes["read"] > 0
    assert outcomes["refused"] > 0


def test_matrix_files(folder, full_matrix):
    _fuzz(folder, "matrix.yaml", full_matrix)


def test_requirements_files(folder):
    folder.write("matrix.yaml", "environments: {e: {requirements: r.txt}}")
    folder.write("c.txt", "idna<4")
    text = "a[x]>=1,<2 ; os_name == 'posix'\nb==1.0 \\\n  --hash=sha256:00\n-c c.txt  # why\n"
    _fuzz(folder, "r.txt", text)
