"""Small projects on disk, and what a run of one leaves."""

import json
import os
import subprocess
import sys
import time
from textwrap import dedent

from harness.runtime.docker.engine import OWNER

TINY = "environments:\n  tiny: {python: 3.11, as_of: 2024-01-01, packages: {six: 1.16.0}}\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text))
    return folder


def tiny_project(folder, scripts, **keys):
    """One scenario for each script, in one small environment. `keys` adds YAML by scenario."""
    scenarios = "".join(
        f"  {name}: {{script: {name}.py, {keys.get(name, '')}}}\n" for name in scripts
    )
    files = {f"{name}.py": text for name, text in scripts.items()}
    return write(folder, {"matrix.yaml": f"{TINY}scenarios:\n{scenarios}", **files})


def cells(document, key="scenario"):
    return {cell[key]: cell for cell in json.loads(document)["cells"]}


def start_harness(*arguments, cwd, env=None):
    command = [sys.executable, "-m", "harness", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env={**os.environ, **(env or {})}, **pipes)


def containers_of(api, process, *, running=False):
    listed = api.containers(all=not running, filters={"label": OWNER})
    if running:  # a scenario, and not the idle containers of the resolver and the store
        listed = [each for each in listed if not each["Command"].startswith("sleep")]
    return [each for each in listed if each["Labels"][OWNER].endswith(f"/{process.pid}")]


def wait_until(condition, seconds=600):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.1)
