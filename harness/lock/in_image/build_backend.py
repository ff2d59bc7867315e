"""Call one PEP 517 hook on a copy of the project, and print the metadata that it wrote, if any.

A line `Harness-Read: PATH` follows for each file of the project that the backend read.
This runs in the environment's Python, from 2.7 on.
"""

import glob
import importlib
import io
import json
import os
import shutil
import sys

CALL = json.loads(sys.argv[1])
# Python 2 reads JSON strings as unicode, which old build tools refuse as paths.
PROJECT, OUTPUT = os.path.realpath(str(CALL["copy"])), str(CALL["output"])
shutil.copytree(str(CALL["source"]), PROJECT)
os.chdir(PROJECT)
os.mkdir(OUTPUT)
# The copy has no version control to take a version from. PKG-INFO has it, as in an sdist.
version = "0.0.0"
if os.path.isfile("PKG-INFO"):
    with io.open("PKG-INFO", encoding="utf-8", errors="replace") as info:
        version = next((str(x[9:].strip()) for x in info if x.startswith("Version: ")), version)
os.environ.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", version)
os.environ["PATH"] += ":%s/bin" % str(CALL["build_tools"])
sys.path[:0] = [os.path.abspath(path) for path in CALL["backend_path"]]

read = set()


def note(path, mode):
    """Remember a file that is opened for reading. A number is a file descriptor."""
    if str(mode).startswith("r") and not isinstance(path, int):
        read.add(os.path.abspath(str(path) if sys.version_info[0] > 2 else path))


def noting(real_open):
    def open_and_note(file, mode="r", *arguments, **options):
        note(file, mode)
        return real_open(file, mode, *arguments, **options)

    return open_and_note


if hasattr(sys, "addaudithook"):
    sys.addaudithook(lambda event, details: note(*details[:2]) if event == "open" else None)
else:
    io.open, __builtins__.open = noting(io.open), noting(open)

module, _, attribute = CALL["backend"].partition(":")
backend = importlib.import_module(module)
if attribute:
    backend = getattr(backend, attribute)
getattr(backend, CALL["hook"])(OUTPUT)

for path in glob.glob(OUTPUT + "/*.dist-info/METADATA"):
    with open(path, "rb") as metadata:
        headers = metadata.read().decode("ascii", "ignore").split("\n\n")[0]
    sys.stdout.write("\n" + headers + "\n")
# Before Python 3.8, an import opens its file unseen.
if not hasattr(sys, "addaudithook"):
    for loaded in list(sys.modules.values()):
        note(getattr(loaded, "__dict__", {}).get("__file__") or "/", "r")
for path in sorted(read):
    if path.startswith(PROJECT + "/"):
        name = os.path.relpath(path, PROJECT)
        sys.stdout.write("Harness-Read: %s\n" % json.dumps(name))
