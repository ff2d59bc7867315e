"""`tools` and `compare`, with the real resolver and in real containers."""

import json

import pytest

from tests.support.projects import write

pytestmark = pytest.mark.engine

FILES = {
    "matrix.yaml": """
        environments:
          old: {python: 3.11, as_of: 2024-01-01, packages: {six: 1.16.0}, env: {COST: '1'}}
          new: {python: 3.11, as_of: 2024-01-01, packages: {six: 1.16.0}, env: {COST: '4'}}
        scenarios:
          outputs: {script: save.py, baseline: old, compare: [stdout, '*.txt']}
          suite:
            command: pytest --timeout 60 test_six.py
            files: [test_six.py]
            tools: [pytest, pytest-timeout]
            environments: [old]
          clash: {command: 'true', tools: [six<1.16], environments: [old]}
    """,
    "save.py": """
        import os, sys, time
        print('filler\\n' * 50000 + os.environ['COST'] + '\\nfiller' * 50000)
        print(time.time(), file=sys.stderr)
        for name in 'zam':
            with open(os.environ['HARNESS_OUTPUT'] + '/' + name + '.txt', 'w') as file:
                file.write(name)
    """,
    "test_six.py": "def test_six():\n    import six\n",
}


@pytest.fixture(scope="module")
def results(harness_cli, tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("tools"), FILES)
    done = harness_cli("build-and-run", "--json", cwd=folder)
    assert done.stdout, done.stderr
    return {(c["scenario"], c["environment"]): c for c in json.loads(done.stdout)["cells"]}


def test_all_of_standard_output_is_compared_and_none_of_standard_error(results):
    assert results["outputs", "old"]["status"] == "pass"
    assert "worst by 3 at line 50001" in results["outputs", "new"]["reason"]


def test_files_come_in_the_order_of_saving(results):
    names = [each["name"] for each in results["outputs", "new"]["outputs"]]
    assert names == ["z.txt", "a.txt", "m.txt", "stdout"]


def test_a_tool_runs_with_its_plugin_and_is_not_in_the_image(results):
    cell = results["suite", "old"]
    assert (cell["status"], len(cell["tests"])) == ("pass", 1)
    assert "pytest" not in cell["packages"]


def test_a_tool_that_would_move_a_package_is_an_error(results):
    assert results["clash", "old"]["status"] == "error"
    assert "has six 1.16.0" in results["clash", "old"]["reason"]
