import json

import pytest

from tests.support.local_index import LocalIndex
from tests.support.projects import write


@pytest.mark.engine
@pytest.mark.slow
def test_a_real_fix_is_found_with_no_matrix_file(harness_cli, tmp_path):
    (tmp_path / "bug.py").write_text("import six\nsix.ensure_str(b'text')\n")
    ends = "--good", "six==1.13.0", "--bad", "six==1.11.0"
    done = harness_cli(
        "bisect", "--script", "bug.py", "--python", "3.11", *ends, "--json", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    [culprit] = answer["culprits"]
    assert (answer["outcome"], culprit["good"], culprit["bad"]) == ("exact", "1.12.0", "1.11.0")
    assert "no attribute 'ensure_str'" in (tmp_path / "results/bisect/bisect.md").read_text()
    assert not (tmp_path / "images").exists()


@pytest.mark.engine
def test_two_real_freezes_need_no_matrix_file(harness_cli, tmp_path):
    files = {
        "check.py": "import six\nsix.ensure_str(b'text')\n",
        "laptop.txt": "six==1.12.0\nidna==3.6\n",
        "production.txt": "six==1.11.0\nidna==3.7\n",
    }
    ends = "--good", "laptop.txt", "--bad", "production.txt"
    options = "--script", "check.py", "--python", "3.11", "--json"
    done = harness_cli("bisect", *ends, *options, cwd=write(tmp_path, files))
    assert done.returncode == 0, done.stderr
    [culprit] = json.loads(done.stdout)["culprits"]
    assert (culprit["name"], culprit["good"], culprit["bad"]) == ("six", "1.12.0", "1.11.0")


MATRIX = """
    defaults:
      python: 3.11
      indexes: {ours: {url: "%s", packages: [app, lib]}}
    environments:
      old: {packages: {app: "1.0"}, as_of: 2023-01-20}
      new: {packages: {app: "1.0"}, as_of: 2023-06-01}
    scenarios:
      bug: {script: bug.py}
"""


@pytest.fixture(scope="module")
def search(harness_cli, tmp_path_factory):
    """Searches where `app` brings `lib`, which has a release a month and a bug from 3.0 on."""
    index = LocalIndex()
    index.publish("app", "1.0", requires=["lib"], day="2023-01-01")
    for month in (1, 2, 3):
        index.publish("lib", f"{month}.0", day=f"2023-0{month}-10")
    files = {"matrix.yaml": MATRIX % index.url, "bug.py": "import lib\nassert lib.VERSION < '3'\n"}
    folder = write(tmp_path_factory.mktemp("search"), files)

    def run(*arguments):
        done = harness_cli("bisect", *arguments, "--json", cwd=folder, env=index.login(folder))
        assert done.returncode == 0, done.stderr
        answer = json.loads(done.stdout)
        [culprit] = answer["culprits"]
        assert (culprit["name"], culprit["good"], culprit["bad"]) == ("lib", "2.0", "3.0")
        return answer

    yield run
    index.shutdown()


@pytest.mark.engine
def test_a_real_search_by_date_blames_a_dependency(search):
    answer = search("--environment", "new", "--good", "2023-01-20", "--bad", "2023-06-01")
    assert "lib 3.0 was released on 2023-03-10." in answer["notes"]
    assert answer["pin"]["tested_in"] == "2023-06-01 + lib 2.0"


@pytest.mark.engine
def test_a_real_search_by_environment_blames_a_dependency(search):
    answer = search("--good", "old", "--bad", "new")
    assert (answer["pin"]["tested_in"], answer["pin"]["forced"]) == ("new + lib 2.0", False)
