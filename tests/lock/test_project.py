import pytest

from harness.errors import LockError
from harness.lock.project import dependencies, project_files, static_metadata
from harness.matrix.model import Project
from tests.support.projects import write

PYPROJECT = """
    [project]
    name = "My_Tool"
    dependencies = ["NumPy>=1", "tomli; python_version < '3.11'"]
    [project.optional-dependencies]
    test = ["pytest", "pywin32; os_name == 'nt'"]
    all = ["my-tool[test]", "rich[jupyter]"]
"""


def needs(folder, python, *extras):
    project = Project(write(folder, {"pyproject.toml": PYPROJECT}), extras)
    return list(map(str, dependencies(static_metadata(project_files(project)), project, python)))


def test_markers_are_judged_for_the_image_and_extras_may_name_each_other(tmp_path):
    assert needs(tmp_path, "3.10.1") == ["numpy>=1", "tomli"]
    assert needs(tmp_path, "3.11.1", "all") == ["numpy>=1", "pytest", "rich[jupyter]"]


def test_an_unknown_extra_lists_the_real_ones(tmp_path):
    with pytest.raises(LockError, match=r"no extra tests.\s+Its extras are: all, test"):
        needs(tmp_path, "3.11.1", "tests")


def test_what_tools_write_and_links_to_elsewhere_are_no_part_of_a_project(tmp_path):
    written = [".git/x", "env/pyvenv.cfg", "env/lib/x", "images/a/lock.json", "images/a/Dockerfile"]
    written += ["out/results.json", "out/.lock", "out/logs/x", ".env", "build/x", "pins/a.json"]
    folder = write(tmp_path / "p", dict.fromkeys([*written, "src/a.py", "images/logo.png"], ""))
    (tmp_path / "secret").write_text("")
    (folder / "link").symlink_to(tmp_path / "secret")
    assert sorted(project_files(Project(folder))) == ["images/logo.png", "src/a.py"]
