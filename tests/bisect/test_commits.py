"""Searches of real repositories. A commit is bad if it has a file named `bug`, as is lib 2 on."""

import json
import random

import pytest

from harness.bisect.commits import commits_that_touch, line_between
from harness.bisect.repository import Repository, submodule_url
from harness.errors import HostError, LockError, UsageError
from tests.support.projects import write
from tests.support.repositories import PYPROJECT, MadeRepository

APP = "{app: {packages: {other: '*'}}}"


@pytest.fixture
def repo(world):
    def script(has):
        if "bug" in has["files"] or has.get("lib", "1") >= "2":
            raise AssertionError("the bug")

    world.script = script
    world.publish("other", "1")
    made = MadeRepository(world.root / "repo")
    made.commit("Start", {"pyproject.toml": PYPROJECT % ""}, tag="v1.0")
    return made


def find(world, repo, good="v1.0", bad="main"):
    answer = world.bisect(APP, good, bad, repo=str(repo.folder))
    [culprit] = answer.culprits
    return answer, culprit


def files_in(folder):
    return {path: path.stat().st_ctime_ns for path in folder.rglob("*")}


def test_the_commit_is_named_and_the_clone_is_not_touched(world, repo):
    good = [repo.commit(f"Change {number}") for number in range(4)][-1]
    bad = repo.commit("Sort the losses (#42)", {"bug": ""})
    repo.commit("Later")
    write(repo.folder, {"unsaved": ""})
    before = files_in(repo.folder)
    answer, culprit = find(world, repo)
    assert (culprit.kind, culprit.name, culprit.good, culprit.bad) == ("commit", "lib", good, bad)
    assert (answer.outcome, culprit.pull_request, culprit.moved) == ("exact", 42, ())
    assert answer.sentence == f'lib commit {bad[:10]} brings the bug: "Sort the losses (#42)".'
    assert files_in(repo.folder) == before
    assert not list((world.root / ".harness" / "bisect").iterdir())


def test_a_commit_in_a_merged_branch_gets_the_merges_pull_request(world, repo):
    repo.git("switch", "--create", "feature")
    good, bad = repo.commit("Prepare"), repo.commit("Break", {"bug": ""})
    repo.commit("Tidy")
    repo.git("switch", "main")
    repo.commit("Meanwhile")
    repo.merge("feature", "Merge pull request #7 from feature")
    answer, culprit = find(world, repo)
    assert (answer.outcome, culprit.good, culprit.bad) == ("exact", good, bad)
    assert answer.sentence.endswith('"Break", from pull request #7.')


@pytest.mark.parametrize("branch_builds", [True, False])
def test_a_merge_is_exact_only_if_both_parents_are_good(world, repo, branch_builds):
    def script(has):
        if {"left", "right"} <= has["files"]:
            raise AssertionError("the bug")

    world.script = script
    repo.git("switch", "--create", "feature")
    broken = {} if branch_builds else {"pyproject.toml": "[project"}
    branch = repo.commit("Left", {"left": "", **broken})
    repo.git("switch", "main")
    repo.commit("Right", {"right": ""})
    repo.git("merge", "--no-commit", "feature")
    merge = repo.commit("Merge", {"pyproject.toml": PYPROJECT % ""})
    answer, culprit = find(world, repo)
    expected = ("exact", ()) if branch_builds else ("range", (branch,))
    assert (culprit.bad, answer.outcome, culprit.untested) == (merge, *expected)


@pytest.mark.parametrize("seed", range(6))
def test_any_history_leads_to_the_one_commit_that_adds_the_bug(world, repo, seed):
    chance, branches = random.Random(seed), ["main", "a", "b"]
    for branch in branches[1:]:
        repo.git("branch", branch)
    guilty = chance.randrange(8)
    for number in range(8):
        here, other = chance.sample(branches, 2)
        repo.git("switch", here)
        if chance.random() < 0.5:
            repo.merge(other, "Merge")
        commit = repo.commit("Change", {"bug" if number == guilty else f"file{number}": ""})
        if number == guilty:
            bad = commit
    repo.git("switch", "main")
    repo.git("merge", "--no-ff", "--message", "Merge all", "a", "b")
    answer, culprit = find(world, repo)
    assert (answer.outcome, culprit.bad) == ("exact", bad)


def test_a_good_end_on_a_release_branch_and_a_fix(world, repo):
    bad = repo.commit("Break", {"bug": ""})
    repo.commit("Later", tag="broken")
    repo.git("rm", "bug")
    fix = repo.commit("Mend")
    repo.commit("Later still")
    repo.git("switch", "--create", "stable", "v1.0")
    repo.commit("Backport")
    assert find(world, repo, "stable", "broken")[1].bad == bad
    answer, culprit = find(world, repo, "main", "broken")
    assert (culprit.good, culprit.fixes, culprit.subject) == (fix, True, "Mend")
    assert "fixes the bug" in answer.sentence


def test_a_commit_that_does_not_build_is_skipped_and_never_blamed(world, repo):
    repo.git("rm", "pyproject.toml")
    hidden = repo.commit("Lose the build", {"bug": ""})
    bad = repo.commit("Find it again", {"pyproject.toml": PYPROJECT % ""})
    answer, culprit = find(world, repo)
    assert (answer.outcome, culprit.bad, culprit.untested) == ("range", bad, (hidden,))


def test_dependencies_move_only_where_a_commit_needs_it(world, repo):
    world.publish("dep", "1")
    world.publish("dep", "2")
    old = repo.commit("Use dep", {"pyproject.toml": PYPROJECT % '"dep<2"'})
    repo.commit("Allow any dep", {"pyproject.toml": PYPROJECT % '"dep"'})
    bad = repo.commit("Need dep 2", {"pyproject.toml": PYPROJECT % '"dep>=2"', "bug": ""})
    _, culprit = find(world, repo, old)
    assert culprit.bad == bad
    assert [(each.name, each.good, each.bad) for each in culprit.moved] == [("dep", "1", "2")]


@pytest.fixture
def released(world):
    for version in "123":
        world.publish("lib", version)
    return world


def test_the_search_goes_on_from_the_release_to_the_commit(repo, released):
    bad = repo.commit("Break", {"bug": ""})
    repo.commit("Release", tag="lib-v2.0.0")
    answer, culprit = find(released, repo, "lib==1", "lib==3")
    assert (culprit.kind, culprit.bad, answer.release.bad) == ("commit", bad, "2")
    assert answer.pin.tested_in == "lib 1"


@pytest.mark.parametrize(
    ("files", "tag", "why"),
    [
        ({"bug": ""}, None, "no tag for lib 2"),
        ({}, "v2", "not one good and one bad"),
    ],
)
def test_without_a_commit_the_release_stands(repo, released, files, tag, why):
    repo.commit("Release", files, tag=tag)
    answer, culprit = find(released, repo, "lib==1", "lib==3")
    assert (answer.outcome, culprit.kind, culprit.bad) == ("exact", "package", "2")
    assert any(why in note for note in answer.notes)


@pytest.mark.parametrize(
    ("good", "words"), [("v1.O", "Did you mean `v1.0`"), ("main", "Both"), ("--all", "no commit")]
)
def test_wrong_ends_are_explained(world, repo, good, words):
    with pytest.raises(UsageError, match=words):
        find(world, repo, good, "HEAD")


def exported(repo, tmp_path, revision="main"):
    copy = Repository.open(str(repo.folder), tmp_path / "copy")
    commit = copy.resolve(revision)
    copy.export(commit)
    return copy.package_folder(commit)


@pytest.mark.parametrize("kind", ["url", "bare", "worktree", "shallow", "partial", "subfolder"])
def test_every_kind_of_clone_is_read(repo, tmp_path, kind):
    repo.commit("Add", {"code.py": "", "sub/code.py": "", "sub/setup.py": ""})
    repo.git("config", "uploadpack.allowFilter", "true")
    url, given = repo.folder.as_uri(), str(tmp_path / "other place")
    commands = {
        "bare": ("clone", "--bare", url, given),
        "worktree": ("worktree", "add", "--detach", given),
        "shallow": ("clone", "--depth=1", url, given),
        "partial": ("clone", "--filter=blob:none", url, given),
    }
    if kind in commands:
        repo.git(*commands[kind])
    else:
        given = url if kind == "url" else str(repo.folder / "sub")
    if kind == "worktree":
        repo.git("switch", "--detach", "v1.0")
    copy = Repository.open(given, tmp_path / "copy")
    commit = copy.resolve("HEAD")
    copy.export(commit)
    assert (copy.package_folder(commit) / "code.py").exists()
    assert (copy.package_folder(commit) / "sub").exists() == (kind != "subfolder")


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_partial_clone_fetches_old_files_with_the_users_settings(
    repo, tmp_path, monkeypatch, kind
):
    old, older = (repo.commit("Set", {"sub/value": value}) for value in "12")
    repo.commit("Set", {"sub/value": "3"})
    for setting in ("allowFilter", "allowAnySHA1InWant"):
        repo.git("config", f"uploadpack.{setting}", "true")
    clone = tmp_path / "clone"
    repo.git("clone", f"--filter={kind}", repo.folder.as_uri(), str(clone))
    before = files_in(clone)
    copy = Repository.open(str(clone), tmp_path / "copy")
    moved = repo.folder.rename(tmp_path / "moved")
    with pytest.raises(HostError, match="partial"):
        copy.export(older)
    settings = f'[url "{moved.as_uri()}"]\ninsteadOf = {repo.folder.as_uri()}\n'
    monkeypatch.setenv(
        "GIT_CONFIG_GLOBAL", str(write(tmp_path, {"settings": settings}) / "settings")
    )
    copy.export(old)
    assert (copy.package_folder(old) / "sub/value").read_text() == "1"
    assert files_in(clone) == before


def test_a_pull_request_is_downloaded_only_when_it_is_named(repo, tmp_path):
    tips = []
    for number in (1, 2):
        repo.git("switch", "--detach", "main")
        tips.append(repo.commit(f"Proposal {number}"))
        repo.git("update-ref", f"refs/pull/{number}/head", "HEAD")
    repo.git("switch", "main")
    copy = Repository.open(repo.folder.as_uri(), tmp_path / "copy")
    with pytest.raises(UsageError, match="no commit"):
        copy.resolve(tips[0][:12])
    assert [copy.resolve("pull/1/head"), copy.resolve(tips[1])] == tips


def test_a_folder_that_is_no_repository_is_explained(tmp_path):
    with pytest.raises(UsageError, match="could not be read"):
        Repository.open(str(tmp_path / "missing"), tmp_path / "copy")


def test_no_hook_or_filter_runs(repo, tmp_path, monkeypatch):
    repo.commit("Filter", {".gitattributes": "* filter=spy export-ignore\n", "code.py": "pass\n"})
    spy = f"touch {tmp_path / 'ran'}"
    write(tmp_path, {"settings": f'[filter "spy"]\nsmudge = {spy}\n'})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "settings"))
    repo.git("config", "filter.spy.smudge", spy)
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        write(repo.folder, {f".git/hooks/{hook}": f"#!/bin/sh\n{spy}\n"})
        (repo.folder / ".git/hooks" / hook).chmod(0o755)
    assert (exported(repo, tmp_path) / "code.py").read_text() == "pass\n"
    assert not (tmp_path / "ran").exists()


def test_submodules_are_at_the_commits_own_pin(repo, tmp_path):
    vendored = MadeRepository(tmp_path / "vendored")
    vendored.commit("One", {"value": "1"})
    repo.git("submodule", "add", str(vendored.folder), "third/party")
    first = repo.commit("Vendor")
    vendored.commit("Two", {"value": "2"})
    repo.git("submodule", "update", "--remote")
    repo.commit("Update")
    assert (exported(repo, tmp_path, first) / "third/party/value").read_text() == "1"
    assert (exported(repo, tmp_path) / "third/party/value").read_text() == "2"


@pytest.mark.parametrize("url", ["../b.git", "../../other/b.git", "./b"])
@pytest.mark.parametrize("origin", ["ssh://git@example.org/us/a.git", "git@example.org:us/a.git"])
def test_a_submodules_relative_url_is_read_as_git_reads_it(repo, origin, url):
    write(repo.folder, {".gitmodules": f'[submodule "b"]\npath = b\nurl = {url}\n'})
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},b")
    repo.git("remote", "add", "origin", origin)
    repo.git("submodule", "init")
    assert submodule_url(origin, url) == repo.git("config", "submodule.b.url")


def test_a_submodule_that_git_leaves_out_is_not_cloned(repo, tmp_path):
    listing = '[submodule "b"]\npath = b\nurl = ../private\nupdate = none\n'
    repo.commit("List", {".gitmodules": listing})
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},b")
    repo.git("commit", "--message", "Vendor")
    assert list((exported(repo, tmp_path) / "b").iterdir()) == []


def test_build_settings_outside_the_repository_are_refused(repo, tmp_path):
    (repo.folder / "setup.py").symlink_to(write(tmp_path, {"private": ""}) / "private")
    repo.commit("Link")
    with pytest.raises(LockError, match="outside"):
        exported(repo, tmp_path)


@pytest.mark.parametrize(
    ("tag", "version"),
    [("v1.2.3", "1.2.4.dev1"), ("lib-2.0rc1", "2.0rc2.dev1"), ("3.0.dev0", "3.0.dev1")],
)
def test_versions_are_those_of_setuptools_scm(repo, tmp_path, tag, version):
    repo.commit("Release", EXTENSION, tag=tag)
    commit = repo.commit("Next")
    folder = exported(repo, tmp_path)
    assert f"Version: {version}+g{commit[:9]}\n" in (folder / "PKG-INFO").read_text()
    assert "include setup.py\n" in (folder / "MANIFEST.in").read_text()


EXTENSION = {
    "pyproject.toml": """
        [build-system]
        requires = ["setuptools", "setuptools-scm"]
        build-backend = "setuptools.build_meta"
        [project]
        name = "fast"
        dynamic = ["version"]
        [tool.setuptools_scm]
    """,
    "setup.py": """
        from setuptools import Extension, setup
        setup(ext_modules=[Extension("fast", ["fast.c"])])
    """,
}
SOURCE = """
    #include <Python.h>
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fast"};
    PyMODINIT_FUNC PyInit_fast(void) {
        PyObject *module = PyModule_Create(&definition);
        PyModule_AddIntConstant(module, "answer", %s);
        return module;
    }
"""
CHECK = """
    import importlib.metadata, fast
    assert fast.answer == 42, "wrong in " + importlib.metadata.version("fast")
"""
COMPILING = """
    environments: {c: {python: "3.11", as_of: 2024-06-01, apt: [gcc, libc6-dev]}}
    scenarios: {check: {script: check.py}}
"""


@pytest.mark.engine
@pytest.mark.slow
def test_a_real_c_extension_is_built_at_each_commit(harness_cli, tmp_path):
    repo = MadeRepository(tmp_path / "repo")
    good = repo.commit("Start", {**EXTENSION, "fast.c": SOURCE % 42}, tag="v1.0")
    hidden = repo.commit("Mistype", {"fast.c": SOURCE % "4 2"})
    bad = repo.commit("Miscount", {"fast.c": SOURCE % 41})
    folder = write(tmp_path / "case", {"matrix.yaml": COMPILING, "check.py": CHECK})
    ends = "--good", "v1.0", "--bad", "HEAD"
    done = harness_cli("bisect", "--repo", repo.folder, *ends, "--json", cwd=folder)
    assert done.returncode == 3, done.stderr
    answer = json.loads(done.stdout)
    [culprit] = answer["culprits"]
    assert (culprit["good"], culprit["untested"], culprit["bad"]) == (good, [hidden], bad)
    assert f"wrong in 1.1.dev2+g{bad[:9]}" in answer["steps"][0]["reason"]


def test_the_commits_that_change_suspected_lines_are_guessed_with_their_parents(world, repo):
    repo.commit("Add", {"src/lib/core.py": "def f():\n    return 1\n"})
    parent = repo.commit("Elsewhere", {"src/lib/other.py": "return 2\n"})
    guilty = repo.commit("Change", {"src/lib/core.py": "def f():\n    return 2\n"})
    last = repo.commit("Append", {"src/lib/core.py": "def f():\n    return 2\nx = 1\n"})
    repository = Repository.open(str(repo.folder), world.root / "copy")
    line = line_between(repository, repository.resolve("v1.0"), last)
    for commits in (line, line[::-1]):
        guesses = commits_that_touch(repository, commits, {"lib/core.py": {"return 2"}})
        assert [each.hash for each in guesses] == [guilty, parent]
