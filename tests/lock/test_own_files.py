"""Environment files through the real resolver, with indexes and a repository on the loopback."""

import hashlib
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import load_matrix
from harness.errors import LockError
from harness.lock.lockfile import why_stale
from harness.pipeline import Pipeline
from tests.support.local_index import wheel
from tests.support.projects import write

pytestmark = pytest.mark.engine

MATRIX = """
defaults: {python: 3.11}
environments:
  extra: {requirements: extra.txt, as_of: 2022-01-01}
  stale: {requirements: stale.txt}
  settled: {requirements: stale.txt, indexes: {public: {url: default, packages: [idna]}}}
  only: {requirements: only.txt}
  links: {requirements: [links.txt, git.txt]}
  held: {project: app}
  moved: {project: app, packages: {six: 1.16.0}}
scenarios:
  any: {command: "true"}
"""
UV_LOCK = """
version = 1
requires-python = ">=3.11"
[[package]]
name = "app"
version = "1"
source = { virtual = "." }
dependencies = [{ name = "six" }]
[[package]]
name = "six"
version = "1.15.0"
source = { registry = "https://mirror.example.org/simple" }
"""
# The smallest build backend, so that the test downloads none.
BACKEND = """
import shutil
def build_wheel(folder, *_, **__):
    return shutil.copy("fromgit-2.0-py3-none-any.whl", folder)
"""
FROM_GIT = """
[project]
name = "fromgit"
version = "2.0"
dependencies = ["six==1.16.0"]
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
WHEELS = {
    "ours-1.0+cu118-py3-none-any.whl": wheel(
        "ours", "1.0+cu118", {"ours.py": ""}, ["inner", "six"]
    ),
    "inner-1.0-py3-none-any.whl": wheel("inner", "1.0", {"inner.py": ""}),
    "inner-2.0-py3-none-any.whl": wheel("inner", "2.0", {"inner.py": ""}),
    "idna-0.1-py3-none-any.whl": wheel("idna", "0.1", {"idna.py": ""}),
}


class LikePyTorch(SimpleHTTPRequestHandler):
    """Static pages with no hashes or sizes, and 403 for whatever is absent."""

    def send_error(self, *_):
        super().send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    pages = {"links.html": ""}
    for filename, content in WHEELS.items():
        (root / filename).write_bytes(content)
        year = 2023 if "-2.0-" in filename else 2021
        link = f'<a href="/{filename}" data-upload-time="{year}-01-01T00:00:00Z">{filename}</a>\n'
        page = f"whl/{filename.partition('-')[0]}/index.html"
        pages[page] = pages.get(page, "") + link
        pages["links.html"] += link
    write(root, pages)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(LikePyTorch, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    files = {"pyproject.toml": FROM_GIT, "backend.py": BACKEND}
    folder = write(tmp_path_factory.mktemp("repository"), files)
    built = wheel("fromgit", "2.0", {"fromgit.py": ""})
    (folder / "fromgit-2.0-py3-none-any.whl").write_bytes(built)
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in ("init -q", "add .", "commit -qm first", "tag v2"):
        subprocess.run([*git, *command.split()], check=True)
    return folder, subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@pytest.fixture(scope="module")
def matrix(tmp_path_factory, server, repository):
    files = {
        "matrix.yaml": MATRIX,
        "extra.txt": f"--extra-index-url {server}/whl\nours==1.0+cu118\n",
        "stale.txt": f"--extra-index-url {server}/whl\ninner\nidna>=3\n",
        "only.txt": f"--index-url {server}/whl\nours\n",
        "links.txt": f"-f {server}/links.html\nours==1.0+cu118\n",
        "git.txt": f"git+file://{repository[0]}@v2\n",
        "app/pyproject.toml": '[project]\nname = "app"\nversion = "1"\ndependencies = ["six"]\n',
        "app/uv.lock": UV_LOCK,
    }
    return load_matrix(write(tmp_path_factory.mktemp("own"), files) / "matrix.yaml")


@pytest.fixture(scope="module")
def pipeline(matrix, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, Pipeline(matrix.root) as pipeline:
        patch.setattr("platformdirs.user_cache_path", lambda _: matrix.root / "cache")
        yield pipeline


def test_an_extra_index_serves_what_it_lists_and_the_default_the_rest(pipeline, matrix):
    environment = matrix.environments["extra"]
    lock = pipeline.lock(environment)
    assert lock.versions == {"ours": "1.0+cu118", "inner": "1.0", "six": "1.16.0"}
    inner, ours, six = lock.packages
    assert (inner.index, six.index) == (environment.indexes[0].name, None)
    content = WHEELS["ours-1.0+cu118-py3-none-any.whl"]
    assert (ours.hashes, ours.size) == ((hashlib.sha256(content).hexdigest(),), len(content))
    assert not lock.undated
    assert "127.0.0.1" not in lock.to_json()


def test_an_old_copy_on_an_extra_index_is_explained_and_the_remedy_works(pipeline, matrix):
    with pytest.raises(LockError) as refusal:
        pipeline.lock(matrix.environments["stale"])
    assert "indexes: {public: {url: default, packages: [idna]}}" in str(refusal.value)
    assert pipeline.lock(matrix.environments["settled"]).versions["idna"] >= "3"


def test_a_403_for_an_absent_package_is_no_refused_login(pipeline, matrix):
    with pytest.raises(LockError, match=r"url: default, packages: \[six\]"):
        pipeline.lock(matrix.environments["only"])


def test_a_page_of_links_and_a_git_source_are_locked_and_built(pipeline, matrix, repository):
    environment = matrix.environments["links"]
    lock = pipeline.lock(environment)
    assert lock.versions == {"fromgit": "2.0", "ours": "1.0+cu118", "inner": "2.0", "six": "1.16.0"}
    assert lock.packages[0].commit == repository[1]
    assert str(repository[0]) not in lock.to_json()
    assert why_stale(lock, environment) is None
    assert lock.versions.items() <= pipeline.build(environment, lock).image.packages.items()


def test_an_applications_lock_holds_until_packages_moves_it(pipeline, matrix):
    held, moved = (pipeline.lock(matrix.environments[name]) for name in ("held", "moved"))
    assert (held.versions, held.warnings) == ({"six": "1.15.0"}, ())
    assert moved.warnings == ("six==1.15.0 gave way to `packages`: it is now 1.16.0.",)
