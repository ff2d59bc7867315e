#!/usr/bin/python3
"""Takes the place of nvidia-container-runtime-hook on a host with no GPU.

It records what the engine was asked and what the container was told, and gives the container an
nvidia-smi that lists two GPUs. There is no driver behind them.
"""

import json
import sys
from pathlib import Path

NVIDIA_SMI = """#!/bin/sh
echo "0, GPU-aaaa, Stand-in Kepler, 550.54.15, 11441, 3.7"
echo "1, GPU-bbbb, Stand-in Ampere, 550.54.15, 24576, 8.6"
"""

state = json.load(sys.stdin)
config = json.loads(Path(state["bundle"], "config.json").read_text())
hosts = next(mount for mount in config["mounts"] if mount["destination"] == "/etc/hosts")
asked = json.loads(Path(hosts["source"]).with_name("hostconfig.json").read_text())
variables = dict(entry.split("=", 1) for entry in config["process"]["env"])
call = {"requests": asked["DeviceRequests"], "visible": variables["NVIDIA_VISIBLE_DEVICES"]}
with Path(__file__).with_name("calls.jsonl").open("a") as calls:
    print(json.dumps(call), file=calls)

tool = Path(state["bundle"], config["root"]["path"], "usr/bin/nvidia-smi")
tool.write_text(NVIDIA_SMI)
tool.chmod(0o755)
