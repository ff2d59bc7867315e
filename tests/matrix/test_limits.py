import pytest

TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"


def _axes(count):
    return "environments:\n  e:\n    env:\n" + "".join(f"      V{n}: {TEN}\n" for n in range(count))


def _aliases(first):
    levels = (f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    return f"x-0: &a0 {first}\n" + "".join(levels)


HOSTILE = {
    "1 MiB": "#" * (2 << 20),
    "nested more than 32": "a:\n" + "- " * 10_000,
    "200,000 values": _aliases("a"),
    "4,000,000 characters": _aliases("a" * 1000),
    "10,000 environments": _axes(40),
    "1,000,000 settings": _axes(4) + "".join(f"      W{n}: 1\n" for n in range(100)),
    "100,000 cells": _axes(3)
    + "scenarios:\n"
    + "".join(f"  s{n}: {{command: x}}\n" for n in range(101)),
    "longer than 1,000": f"environments: {{e: {{python: {'1' * 5000}}}}}",
    "Reading stopped": "".join(f"key{n}: 1\n" for n in range(500)),
}


@pytest.mark.parametrize("words", HOSTILE)
def test_a_file_past_a_limit_is_refused(folder, words):
    problems = folder.problems(HOSTILE[words])
    assert any(words in problem.cause for problem in problems)
    assert len(problems) <= 101


def test_two_thousand_cells_are_well_within_them(folder):
    matrix = folder.load(_axes(3) + "scenarios: {a: {command: x}, b: {command: y}}")
    assert sum(len(scenario.environments) for scenario in matrix.scenarios.values()) == 2000
