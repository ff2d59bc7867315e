"""Parsing a user's Python, which is never run on this side of the sandbox."""

import ast
import threading
import warnings

# Two threads that parse at once get a SystemError on Python 3.11 (python/cpython#106905), and
# `catch_warnings` changes the filters of every thread.
_PARSING = threading.Lock()


def parse_python(source: str | bytes) -> ast.Module:
    """Return the source's syntax tree, and print none of its warnings. It raises as `ast` does."""
    with _PARSING, warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
