"""Packages from git repositories: which commit a revision names, and the files of that commit.

git runs on the host, so that the user's keys and credential helpers work. It only fetches: the
package's own code runs in a sandbox, as a `project`'s does.
"""

import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import platformdirs

from harness.errors import HostError, LockError
from harness.lock.model import Distribution
from harness.matrix.model import Environment, GitSource, Project
from harness.text import without_logins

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


def checkout(source: GitSource, commit: str) -> Project:
    """Return the package's files at a commit. They are fetched once, into the user's cache."""
    folder = platformdirs.user_cache_path("harness") / "git" / commit
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            partial = Path(scratch, "partial")
            partial.mkdir()
            _fetch(source, commit, partial)
            _git(source, partial, "checkout", "--quiet", "--detach", commit)
            _git(source, partial, "submodule", "update", "--quiet", "--init", "--recursive")
            shutil.rmtree(partial / ".git")
            try:
                partial.rename(folder)
            except OSError:
                if not folder.is_dir():  # otherwise another process was quicker
                    raise
    package = folder / source.subdirectory
    # A link in a stranger's repository must not bring the host's files into a build.
    is_inside = package.resolve().is_relative_to(folder.resolve())
    if not is_inside or not any((package / n).is_file() for n in ("pyproject.toml", "setup.py")):
        cause = f"{source} has no pyproject.toml or setup.py."
        raise LockError(cause, "Add `#subdirectory=FOLDER` if the package is in a folder.")
    return Project(package)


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
