"""Scenarios that misbehave cost their own cell, and nothing else."""

import pytest

from tests.support.projects import cells, tiny_project

pytestmark = pytest.mark.engine

SCRIPTS = {
    "forks": """
        import os, signal
        while os.fork():
            pass
        signal.pause()
    """,
    "floods": """
        import os
        while True:
            os.write(1, b"x" * 1023 * 64 + b"\\n")
    """,
    "chatters": """
        print("noise\\n" * 10**6 + "the needle\\n" + "noise\\n" * 10**6)
    """,
    "fills": """
        import contextlib, os
        with contextlib.suppress(OSError), open("/output/big", "wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
    """,
    "links": """
        import os
        os.symlink("/etc/passwd", "/output/file-link")
        os.symlink("/etc", "/output/folder-link")
        os.mkfifo("/output/pipe")
        open("/output/honest", "w").write("kept")
    """,
    "lingers": """
        import subprocess
        subprocess.Popen(["sleep", "600"], start_new_session=True)
    """,
    "innocent": "print('unharmed')",
}
KEYS = {"fills": "memory: 64m", "chatters": "symptom: the needle"}


@pytest.fixture(scope="module")
def run(harness_cli, tmp_path_factory):
    folder = tiny_project(tmp_path_factory.mktemp("strangers"), SCRIPTS, **KEYS)
    done = harness_cli("build-and-run", "--json", cwd=folder)
    return folder / "results", cells(done.stdout)


@pytest.mark.parametrize(
    ("scenario", "status", "reason"),
    [
        ("forks", "error", "limit of 4096 processes"),
        ("floods", "error", "more than 256 MiB"),
        ("fills", "error", "filled /output"),
        ("chatters", "fail", "the needle"),
        ("lingers", "pass", ""),
        ("innocent", "pass", ""),
    ],
)
def test_verdict(run, scenario, status, reason):
    cell = run[1][scenario]
    assert cell["status"] == status, cell["reason"]
    assert reason in cell["reason"]


def test_logs_are_bounded(run):
    assert max(log.stat().st_size for log in run[0].glob("logs/*/*")) < 2_200_000


def test_only_regular_files_come_back(run):
    assert [path.name for path in (run[0] / "outputs/links").rglob("*")] == ["tiny", "honest"]
    log = (run[0] / run[1]["links"]["log"]).read_text()
    assert "/output/file-link is a link into the image, and was not kept" in log
    assert "/output/pipe is a socket, a pipe or a device, and was not kept" in log
