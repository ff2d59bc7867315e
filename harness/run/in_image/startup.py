"""Runs as each of a cell's Pythons starts, from a .pth file, on Python 2.7 to current.

It only waits for pytest or unittest to be imported, so that a plain script pays for nothing else.
The .pth file defines HELPERS and RECORDS, two folders. Nothing here enters `sys.modules`.
"""
# ruff: noqa: F821

import atexit
import errno
import os
import sys

PATCHES = {"_pytest.config": "patch_pytest", "unittest.suite": "patch_unittest"}
recorder = {"__name__": "harness_recorder", "RECORDS": RECORDS}


def patch(module):
    if "RunnerSession" not in recorder:
        path = os.path.join(HELPERS, "recorder.py")
        with open(path) as file:
            exec(compile(file.read(), path, "exec"), recorder)
    recorder[PATCHES[module.__name__]](module)


class ImportWatcher(object):
    """Lets the usual machinery import a module of PATCHES, and patches it afterwards."""

    def __init__(self):
        self.importing = set()

    def find_spec(self, name, path=None, target=None):
        if name not in PATCHES or name in self.importing:
            return None
        import importlib.util

        self.importing.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.importing.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = PatchingLoader(spec.loader)
        return spec

    def find_module(self, name, path=None):  # Python 2
        return self if name in PATCHES and name not in self.importing else None

    def load_module(self, name):
        self.importing.add(name)
        try:
            __import__(name)
        finally:
            self.importing.discard(name)
        patch(sys.modules[name])
        return sys.modules[name]


class PatchingLoader(object):
    def __init__(self, loader):
        self.loader = loader

    def __getattr__(self, name):
        return getattr(self.loader, name)

    def exec_module(self, module):
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        patch(module)


def note_closed_pipe():
    """Python ignores SIGPIPE, so `python train.py | head` ends in an exception instead."""
    if getattr(getattr(sys, "last_value", None), "errno", None) != errno.EPIPE:
        return
    try:
        with open(os.path.join(RECORDS, "closed-pipes"), "a") as file:
            file.write("%d\n" % os.fstat(1).st_ino)
    except EnvironmentError:
        pass


sys.meta_path.insert(0, ImportWatcher())
atexit.register(note_closed_pipe)
