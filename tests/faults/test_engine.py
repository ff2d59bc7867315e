"""An engine that restarts, fills up, lies elsewhere, or is shared with other people's images."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from harness.runtime.docker.engine import LABEL
from tests.support.private_engine import PrivateEngine, can_start_engines
from tests.support.projects import (
    cells,
    containers_of,
    start_harness,
    tiny_project,
    wait_until,
    write,
)

pytestmark = [pytest.mark.engine, can_start_engines]

SCRIPTS = {"quick": "pass", "slow": "import time; time.sleep(600)"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tiny_project(tmp_path_factory.mktemp("engine"), SCRIPTS, slow="expect: {tiny: fail}")


@pytest.fixture(scope="module")
def own(harness_cli, engine, project):
    [built] = json.loads(harness_cli("build", "--json", cwd=project).stdout)["environments"]
    bases = [tag for tag in ("harness-debian:12-amd64", "debian:12-slim") if engine.find_image(tag)]
    private = PrivateEngine(disk="1500m")
    try:
        private.copy_images(built["tag"], *bases)
        private.tag = built["tag"]
        yield private
    finally:
        private.destroy()


def test_a_restart_is_an_error_and_the_next_run_recovers(harness_cli, own, project):
    process = start_harness("build-and-run", "slow", "--json", cwd=project, env=own.env)
    next(line for line in process.stderr if "running" in line)
    wait_until(lambda: containers_of(own.api, process, running=True))
    own.stop()
    stdout, _ = process.communicate(timeout=120)
    own.start()
    assert (process.returncode, cells(stdout)["slow"]["status"]) == (3, "error")
    assert harness_cli("build-and-run", "quick", cwd=project, env=own.env).returncode == 0
    assert own.api.containers(all=True) == []


def test_a_full_engine_is_an_error_and_the_next_run_recovers(harness_cli, own, project):
    filler = own.data / "filler"
    with filler.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(own.data).free)
    full = harness_cli("build-and-run", "quick", "--json", cwd=project, env=own.env)
    filler.unlink()
    assert (full.returncode, cells(full.stdout)["quick"]["status"]) == (3, "error")
    assert "harness clean" in cells(full.stdout)["quick"]["reason"]
    assert harness_cli("build-and-run", "quick", cwd=project, env=own.env).returncode == 0


def in_own_mounts(script, folder):
    command = ["unshare", "--mount", "sh", "-ec", script, sys.executable, folder]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_data_arrives_where_the_engine_sees_other_files(tmp_path):
    reads = {"reads": "assert open('data/word').read() == 'ours'"}
    seen = write(tiny_project(tmp_path / "seen", reads, reads="data: [data]"), {"data/word": "no"})
    ours = write(shutil.copytree(seen, tmp_path / "ours"), {"data/word": "ours"})
    os.utime(ours / "data")
    script = 'mount --bind "$1/ours" "$1/seen"; cd "$1/seen"; "$0" -m harness build-and-run'
    done = in_own_mounts(script, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_full_project_disk_is_an_error(project, tmp_path):
    script = f"""
        mount -t tmpfs -o size=1m x "$1"; cp -r {project}/*.* {project}/images "$1"; cd "$1"
        cat /dev/zero > filler || "$0" -m harness build-and-run quick
    """
    done = in_own_mounts(script, tmp_path)
    assert done.returncode == 3
    assert "No space left on device" in done.stderr.splitlines()[-2]
    assert "Traceback" not in done.stderr


def test_no_permission_on_the_socket_says_how_to_get_it(harness_cli, own, project):
    socket = own.folder / "docker.sock"
    socket.chmod(0)
    # Root without these capabilities is held to a file's mode like anyone else.
    command = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", sys.executable]
    command += ["-m", "harness", "build-and-run", "quick"]
    done = subprocess.run(command, cwd=project, env=os.environ | own.env, capture_output=True)
    socket.chmod(0o660)
    assert done.returncode == 3
    assert b"no permission to use Docker's socket" in done.stdout


def test_clean_spares_pinned_running_and_foreign_images(harness_cli, own, project):
    def derive(tag, instruction):
        build = [
            "docker",
            "--host",
            own.host,
            "build",
            "--quiet",
            *(["-t", tag] if tag else []),
            "-",
        ]
        text = f"FROM {own.tag}\n{instruction}"
        return subprocess.check_output(
            build, input=text, text=True, stderr=subprocess.DEVNULL
        ).strip()

    def clean(*options):
        env = own.env | {"XDG_CACHE_HOME": str(project / "cache")}  # and not the user's own
        done = harness_cli("clean", "--json", *options, cwd=project, env=env)
        return json.loads(done.stdout)["images"]

    def ids():
        return set(own.api.images(quiet=True, filters={"label": LABEL}))

    running = start_harness("build-and-run", "slow", cwd=project, env=own.env)
    next(line for line in running.stderr if "running" in line)
    spared = clean()
    running.terminate()
    running.communicate()
    assert spared == []

    stale = derive("harness-env:stale", "ENV KIND=stale")
    pinned = derive("harness-env:pinned", "ENV KIND=pinned")
    own.api.tag(pinned, "harness-pin", "tiny")
    foreign = {derive("their-app:1", "ENV KIND=theirs"), derive(None, "ENV KIND=untagged")}
    assert clean("--older-than=1d", "--dry-run").count("harness-env:stale") == 0
    assert clean("--max-size=10GB") == []
    assert "harness-env:stale" in clean("--dry-run")
    assert stale in ids()
    clean()
    assert stale not in ids()
    assert {pinned, *foreign} <= ids()

    for image in ("harness-pin:tiny", "harness-env:pinned", *foreign):
        own.api.remove_image(image)
    assert own.tag in clean()
    assert ids() == set()
