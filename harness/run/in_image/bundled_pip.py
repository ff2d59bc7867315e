"""Stands in for the `pip` package in an environment that has none. Runs on Python 2.7 and later.

It loads the pip that this Python carries for `ensurepip`, which suits it and adds nothing to
the environment's packages.
"""

import glob
import os
import sys

wheels = glob.glob(os.path.join(os.path.dirname(os.__file__), "ensurepip/_bundled/pip-*.whl"))


def load(wheel):
    # Python 2 empties a module that nothing refers to, even while it runs.
    stand_in = sys.modules.pop("pip")
    os.environ.setdefault("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    sys.path.insert(0, wheel)
    try:
        __import__("pip")._stand_in = stand_in
    finally:
        sys.path.remove(wheel)


if __name__ == "__main__":
    # The same file is the package's `__main__`, which runs only if no real pip replaced it.
    reason = "this Python carries no pip: add `pip` to the environment's `packages`"
    with open(os.path.join(os.environ.get("HARNESS_RECORDS", "/records"), "refused"), "w") as file:
        file.write(reason)
    sys.exit(reason)
elif wheels:
    load(wheels[0])
