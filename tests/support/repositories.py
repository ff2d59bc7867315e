"""Git repositories that tests make, one commit at a time."""

import os
import subprocess

from tests.support.projects import write

PYPROJECT = '[project]\nname = "lib"\nversion = "0"\ndependencies = [%s]\n'


class MadeRepository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        settings = ["user.name=Test", "user.email=test@example.org", "protocol.file.allow=always"]
        done = subprocess.run(
            ["git", *(word for each in settings for word in ("-c", each)), *arguments],
            cwd=self.folder,
            env={**os.environ, "GIT_CONFIG_GLOBAL": os.devnull},
            capture_output=True,
            text=True,
            check=True,
        )
        return done.stdout.strip()

    def commit(self, subject, files=None, tag=None):
        """Write the files, commit everything, and return the hash."""
        write(self.folder, files or {})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", subject)
        if tag:
            self.git("tag", tag)
        return self.git("rev-parse", "HEAD")

    def merge(self, branch, subject):
        self.git("merge", "--no-ff", "--message", subject, branch)
        return self.git("rev-parse", "HEAD")
