"""Call one PEP 517 hook on the uploaded project, and print the metadata that it wrote, if any.

A line `Harness-Read: PATH` follows for each file of the project that the backend read.
"""

import glob
import importlib
import io
import json
import os
import shutil
import sys

backend_name, backend_path, hook = json.loads(sys.argv[1])
shutil.copytree("/harness/project", "/tmp/project")
os.chdir("/tmp/project")
os.mkdir("/tmp/built")
# The copy has no version control to take a version from.
os.environ.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", "0.0.0")
os.environ["PATH"] += ":/tmp/build-tools/bin"
sys.path[:0] = [os.path.abspath(path) for path in backend_path]

read = set()


def note(path, mode):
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

module, _, attribute = backend_name.partition(":")
backend = importlib.import_module(module)
getattr(getattr(backend, attribute) if attribute else backend, hook)("/tmp/built")
for path in glob.glob("/tmp/built/*.dist-info/METADATA"):
    with open(path, "rb") as metadata:
        sys.stdout.write("\n" + metadata.read().decode("ascii", "ignore").split("\n\n")[0] + "\n")
# Before Python 3.8, an import opens its file unseen.
if not hasattr(sys, "addaudithook"):
    for loaded in list(sys.modules.values()):
        note(getattr(loaded, "__dict__", {}).get("__file__") or "/", "r")
for path in sorted(read):
    if path.startswith("/tmp/project/"):
        name = os.path.relpath(path, "/tmp/project")
        sys.stdout.write("Harness-Read: %s\n" % json.dumps(name))
