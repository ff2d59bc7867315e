"""The files through which a step talks to GitHub's runner. Elsewhere, nothing is written."""

import os
from collections.abc import Mapping
from pathlib import Path

from harness.errors import HostError


def is_present() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def workspace() -> Path:
    return Path(os.environ.get("GITHUB_WORKSPACE", "."))


def set_outputs(outputs: Mapping[str, str]) -> None:
    _append("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        try:
            with Path(path).open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise HostError(
                f"Could not write {path}: {error.strerror}.", f"Check ${variable}."
            ) from error
