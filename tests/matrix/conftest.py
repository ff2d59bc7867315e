from pathlib import Path
from textwrap import dedent

import pytest

from harness.errors import BadFile
from harness.matrix.load import load_matrix


class Folder:
    """The current folder, with a script in it, and ways to read a matrix there."""

    def __init__(self, path):
        self.path = path
        self.write("repro.py", "print('hello')\n")

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return file

    def load(self, content):
        self.write("matrix.yaml", content)
        return load_matrix(Path("matrix.yaml"))

    def problems(self, content):
        with pytest.raises(BadFile) as raised:
            self.load(content)
        assert raised.value.exit_code == 2
        assert all(problem.cause and problem.remedy for problem in raised.value.problems)
        return raised.value.problems

    def problem(self, content):
        (problem,) = self.problems(content)
        return str(problem)

    def environment(self, keys):
        """The one environment of a group with these keys, which start on line 3."""
        (environment,) = self.load(self.with_group(keys)).environments.values()
        return environment

    def scenario(self, keys):
        """A scenario with these keys, which start on line 5, over old, new-1 and new-2."""
        return self.load(self.with_scenario(keys)).scenarios["s"]

    @staticmethod
    def with_group(keys):
        return "environments:\n  e:\n" + _indented(keys)

    @staticmethod
    def with_scenario(keys):
        environments = "environments:\n  {old: {}, new: {env: {N: [1, 2]}}}\n"
        script = "" if "script:" in keys or "command:" in keys else "    script: repro.py\n"
        return f"{environments}scenarios:\n  s:\n{_indented(keys)}{script}"


def _indented(keys):
    return "".join(f"    {line}\n" for line in keys.split("\n"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    path = tmp_path / "project"
    path.mkdir()
    monkeypatch.chdir(path)
    return Folder(path)


@pytest.fixture
def full_matrix(folder):
    """The text of a matrix that uses every key, with the files that it names."""
    folder.write("requirements.txt", "six==1.16.0\n")
    folder.write("mine/pyproject.toml", "")
    folder.write("data/x.npy", "")
    folder.write("helper.py", "")
    return Path(__file__).with_name("every_key.yaml").read_text()
