"""The user's cache folder, and what `clean` may take from it."""

import subprocess
import sys

import pytest

from harness.host.caches import cache_folder, cached_folder, clean_caches

DOWNLOADING = """
import sys
from harness.host.caches import cache_folder

folder = cache_folder("conda")
folder.mkdir()
(folder / "partial").write_text("repodata")
print("started", flush=True)
sys.stdin.read()
(folder / "partial").rename(folder / "whole")
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_clean_spares_a_cache_until_the_process_that_uses_it_has_ended(tmp_path):
    idle = cached_folder("links", "gist", lambda folder: (folder / "a.py").write_text("pass"))
    command = [sys.executable, "-c", DOWNLOADING]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"started\n"
        assert clean_caches(None, dry_run=False) > 0
    assert other.returncode == 0
    assert not idle.exists()

    assert clean_caches(None, dry_run=False) == len("repodata")
    assert list(cache_folder("conda").iterdir()) == []


def test_a_cache_folder_that_cannot_be_made_is_still_named(tmp_path):
    (tmp_path / "repro-harness").write_text("a file is in the way")
    assert cache_folder("steps") == tmp_path / "repro-harness" / "steps"
