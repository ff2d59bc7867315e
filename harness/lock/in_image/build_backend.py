"""Call one PEP 517 hook on the uploaded project, and print the metadata that it wrote, if any."""

import glob
import importlib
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

module, _, attribute = backend_name.partition(":")
backend = importlib.import_module(module)
getattr(getattr(backend, attribute) if attribute else backend, hook)("/tmp/built")
for path in glob.glob("/tmp/built/*.dist-info/METADATA"):
    with open(path, "rb") as metadata:
        sys.stdout.write("\n" + metadata.read().decode("ascii", "ignore").split("\n\n")[0] + "\n")
