"""Packages from git repositories: which commit a revision names, and the files of that commit.

git runs on the host, so that the user's keys and credential helpers work. It only fetches: the
package's own code runs in a sandbox, as a `project`'s does.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import platformdirs
from packaging.version import InvalidVersion, Version

from harness.errors import HarnessError, HostError, LockError
from harness.files import write_text
from harness.lock.model import Distribution
from harness.matrix.model import Environment, GitSource, Project
from harness.text import without_logins

BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_VERSIONED_BY_GIT = re.compile(rb"setuptools[-_]scm|use_scm_version|hatch[-_]vcs|flit[-_]scm|pbr")
_TIMEOUT_SECONDS = 1800


def git_source(environment: Environment, package: Distribution) -> GitSource | None:
    """Return where the environment takes a locked package from, if that is a git repository."""
    for wanted in (*environment.overrides, *environment.packages, *environment.requirements):
        if wanted.git and wanted.git.key == package.repository:
            return wanted.git
    return None


@cache  # so that a branch cannot move in the middle of a search
def find_commit(source: GitSource) -> str:
    """Return the full hash of the commit that the source's revision names now."""
    revision = source.revision or "HEAD"
    if re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    with tempfile.TemporaryDirectory() as folder:
        return _fetch(source, revision, Path(folder))


def checkout(source: GitSource, commit: str, version: str = "") -> Project:
    """Return the package's files at a commit. They are fetched once, into the user's cache.

    A package that takes its version from tags is given `version`, which is the locked one, so
    that a tag added since changes nothing. With none, the repository's history decides.
    """
    folder = platformdirs.user_cache_path("harness") / "git" / commit
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            _fetch(source, commit, draft)
            _git(source, draft, "checkout", "--quiet", "--detach", commit)
            _git(source, draft, "submodule", "update", "--quiet", "--init", "--recursive")
            shutil.rmtree(draft / ".git")
            try:
                draft.rename(folder)
            except OSError:
                if not folder.is_dir():  # otherwise another process was quicker
                    raise
    package = folder / source.subdirectory
    # A link in a stranger's repository must not bring the host's files into a build.
    is_inside = package.resolve().is_relative_to(folder.resolve())
    if not is_inside or not any((package / n).is_file() for n in ("pyproject.toml", "setup.py")):
        cause = f"{source} has no pyproject.toml or setup.py."
        raise LockError(cause, "Add `#subdirectory=FOLDER` if the package is in a folder.")
    if takes_version_from_tags(package) and (version or not (package / "PKG-INFO").is_file()):
        write_version(package, version or _fetch_version(source, commit))
    return Project(package)


def takes_version_from_tags(package: Path) -> bool:
    """Return whether the package in this folder is built with setuptools-scm or its like."""
    paths = (package / name for name in BUILD_FILES)
    return any(_VERSIONED_BY_GIT.search(path.read_bytes()) for path in paths if path.is_file())


def write_version(package: Path, version: str) -> None:
    """Give a package its version as an sdist would, since its build has no history to ask."""
    info, text = package / "PKG-INFO", f"Metadata-Version: 2.1\nVersion: {version}\n"
    if info.is_symlink():
        info.unlink()
    if not info.is_file() or info.read_bytes() != text.encode():
        write_text(info, text)


def version_from_tags(git: Callable[..., str], commit: str) -> str:
    """Return the version that setuptools-scm gives the commit. `git` runs in its repository."""
    try:
        described = git("describe", "--tags", "--long", "--match", "*[0-9]*", commit)
    except HarnessError:  # no tag lies before it
        described = f"0.0-{git('rev-list', '--count', commit)}-g{commit}"
    name, distance, _ = described.rsplit("-", 2)
    try:
        tag = Version(re.sub(r"^(.*?[-_/])??v?(?=\d)", "", name))
    except InvalidVersion:
        tag = Version("0.0")
    if distance == "0":
        return str(tag)
    following = tag.public.partition(".dev")[0]
    if not tag.is_devrelease:
        following = re.sub(r"\d+$", lambda last: str(int(last[0]) + 1), following)
    return f"{following}.dev{distance}+g{commit[:9]}"


def _fetch_version(source: GitSource, commit: str) -> str:
    """Fetch the commit's history and the tags, with no files, and return the commit's version."""
    with tempfile.TemporaryDirectory() as folder:
        git = partial(_git, source, Path(folder))
        git("init", "--quiet")
        git("remote", "add", "--", "origin", source.url)
        fetch = partial(git, "fetch", "--quiet", "--tags", "--filter=tree:0", "origin")
        try:
            fetch(commit)
        except HostError:  # a server that hands out only whole branches
            fetch()
        return version_from_tags(git, commit)


def _fetch(source: GitSource, revision: str, folder: Path) -> str:
    """Fetch a revision into an empty folder, and return its commit."""
    _git(source, folder, "init", "--quiet")
    _git(source, folder, "remote", "add", "--", "origin", source.url)
    try:
        _git(source, folder, "fetch", "--quiet", "--depth=1", "--", "origin", revision)
        wanted = "FETCH_HEAD"
    except HostError:  # a short hash, or a server that hands out only whole branches
        _git(source, folder, "fetch", "--quiet", "--tags", "origin")
        wanted = revision
    try:
        return _git(source, folder, "rev-parse", "--verify", f"{wanted}^{{commit}}")
    except HostError:
        cause = f"{source.url} has no branch, tag or commit {revision}."
        raise LockError(cause, "Check the revision, and that it was pushed.") from None


def _git(source: GitSource, folder: Path, *arguments: str) -> str:
    # Inside a git hook, these would point every command at the user's own repository.
    inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    variables = {name: value for name, value in os.environ.items() if name not in inherited}
    cause = f"git could not fetch {source.url}."
    try:
        done = subprocess.run(
            ["git", "-c", "core.hooksPath=/dev/null", "-c", "core.autocrlf=false", *arguments],
            cwd=folder,
            env=variables | {"GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HostError(cause, "Check that git is installed.", details=str(error)) from error
    if done.returncode:
        remedy = "Check that `git clone` works on it here, with no prompt."
        raise HostError(cause, remedy, details=without_logins(done.stderr))
    return done.stdout.strip()
