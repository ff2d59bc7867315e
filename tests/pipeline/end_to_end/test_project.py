"""A user's own package, with its test suite and data, on two versions of a dependency."""

import pytest

from tests.support.projects import cells, write

pytestmark = pytest.mark.engine

FILES = {
    "pyproject.toml": """
        [build-system]
        requires = ["flit_core>=3.4"]
        build-backend = "flit_core.buildapi"
        [project]
        name = "greeter"
        version = "1.0"
        description = "Greets."
        dependencies = ["idna==3.4"]
        [project.optional-dependencies]
        test = ["six"]
    """,
    "src/greeter/__init__.py": "GREETING = 'hello'\n",
    "tests/test_greeter.py": """
        import os, unittest
        import greeter, six

        class Greeter(unittest.TestCase):
            def test_installed_with_its_data(self):
                self.assertIn("site-packages", greeter.__file__)
                self.assertEqual(open("data/greeting.txt").read(), greeter.GREETING)
                self.assertFalse(os.access("data/greeting.txt", os.W_OK))
    """,
    "data/greeting.txt": "hello",
    "matrix.yaml": """
        environments:
          idna:
            python: 3.11
            as_of: 2024-06-01
            project: {path: ., extras: [test]}
            packages: {idna: [3.4, 3.7]}
        scenarios:
          suite:
            command: python -m unittest discover tests
            files: [tests]
            data: [data]
    """,
}


def test_a_project_is_installed_and_rebuilt_only_when_it_changes(harness_cli, tmp_path):
    write(tmp_path, FILES)
    first = harness_cli("build-and-run", "--json", cwd=tmp_path)
    assert first.returncode == 0, first.stderr
    newer = cells(first.stdout, "environment")["idna-3.7"]
    assert newer["packages"] == {"greeter": "1.0", "idna": "3.7", "six": "1.16.0"}
    assert "idna==3.4 gave way to `packages`: it is now 3.7" in first.stderr

    assert "building" not in harness_cli("build-and-run", cwd=tmp_path).stderr

    write(tmp_path, {"src/greeter/__init__.py": "GREETING = 'changed'\n"})
    changed = harness_cli("build-and-run", "-e", "idna-3.7", cwd=tmp_path)
    assert changed.returncode == 1
    assert "locking" not in changed.stderr
