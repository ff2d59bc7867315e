"""Asking uv, and reading its answer."""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

from harness.errors import LockError, host_error
from harness.lock.model import Distribution
from harness.lock.request import (
    ONLY_WHEELS,
    ResolvedPackages,
    ResolveRequest,
    UnbuildableSource,
    Unsatisfiable,
    missing_dates,
)
from harness.lock.sandbox import Sandbox

_SEPARATOR = "# --- pylock ---"
# One format has the graph and the other has the files. The second run answers from the cache.
_COMPILE_TWICE = f"""
mkdir -p /tmp/ask && cd /tmp/ask && rm -f pylock.toml && cp "$0"/ask/* . &&
"$@" -o pins.txt && echo '{_SEPARATOR}' && "$@" -c pins.txt -o pylock.toml
"""
_UNKNOWN_EXTRA = re.compile(r"package `(\S+?)==(\S+)` does not have an extra named `(\S+)`")


def ask_uv(
    sandbox: Sandbox, question: ResolveRequest, python: str = "/opt/env/bin/python"
) -> ResolvedPackages:
    if not question.requirements:
        return ResolvedPackages(())
    sandbox.put({f"ask/{name}": text.encode() for name, text in _input_files(question).items()})
    shell = ("sh", "-c", _COMPILE_TWICE, sandbox.paths.uploads, sandbox.paths.uv)
    command = (*shell, *_command(question), "--python", python)
    done = sandbox.run_uv(question.tied, *command)
    output = done.stderr.decode()
    if done.exit_code:
        raise _failure(output)
    pins, _, pylock = done.stdout.decode().partition(_SEPARATOR)
    asked = {
        (r.name, extra) for r in (*question.requirements, *question.overrides) for extra in r.extras
    }
    warnings = [
        f"{name} {version} has no extra `{extra}`, so nothing was installed for it."
        for name, version, extra in sorted(set(_UNKNOWN_EXTRA.findall(output)))
        if (name, extra) in asked
    ]
    answer = read_answer(question, pins, pylock)
    return replace(answer, missing_dates=missing_dates(output), warnings=tuple(warnings))


def read_answer(question: ResolveRequest, pins: str, pylock: str) -> ResolvedPackages:
    requires = _dependency_graph(pins)
    entries = {entry["name"]: entry for entry in tomllib.loads(pylock).get("packages", ())}
    needed = _reachable((requirement.name for requirement in question.requirements), requires)
    kept = [entries[name] for name in sorted(needed & entries.keys())]
    return ResolvedPackages(
        tuple(_distribution(entry, question, requires[entry["name"]]) for entry in kept),
        {entry["name"]: entry["sdist"]["url"] for entry in kept if not entry.get("wheels")},
    )


def _command(question: ResolveRequest) -> list[str]:
    command = ["pip", "compile", "pyproject.toml", "--no-header", "--annotation-style=line"]
    command += ["--no-build-isolation", "--only-binary", ",".join(ONLY_WHEELS)]
    command += ["-c", "constraints.txt", "--overrides", "overrides.txt", "--excludes", "omit.txt"]
    if question.as_of:
        command.append(f"--exclude-newer={question.as_of + timedelta(days=1)}T00:00:00Z")
        command += [f"--exclude-newer-package={name}=false" for name in sorted(question.undated)]
    return command


def _input_files(question: ResolveRequest) -> dict[str, str]:
    dependencies = json.dumps(list(map(str, question.requirements)))
    pyproject = f'[project]\nname = "the-environment"\nversion = "0"\ndependencies = {dependencies}'
    return {
        "pyproject.toml": pyproject,
        "constraints.txt": "\n".join(map(str, question.constraints)),
        "overrides.txt": "\n".join(map(str, question.overrides)),
        "omit.txt": "\n".join(question.omit),
        "pins.txt": "\n".join(f"{name}=={v}" for name, v in question.preferences.items()),
    }


def _failure(output: str) -> Exception:
    account = "\n".join(line for line in output.splitlines() if not line.startswith("warning: Req"))
    if trouble := host_error(account):
        return trouble
    if re.search("Failed to (download and )?build", account):
        return UnbuildableSource(account)
    if "No solution found" in account:
        return Unsatisfiable(account)
    return LockError("The resolver failed.", "Its output is in the log.", details=account)


def _dependency_graph(pins: str) -> defaultdict[str, set[str]]:
    requires = defaultdict(set)
    for name, parents in re.findall(r"^([\w.-]+)==.*?# via (.*)$", pins, re.MULTILINE):
        for parent in parents.split(","):
            requires[parent.strip()].add(name)
    return requires


def _reachable(roots: Iterable[str], requires: Mapping[str, set[str]]) -> set[str]:
    found, pending = set(), list(roots)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += requires.get(name, ())
    return found


def _distribution(
    entry: dict[str, Any], question: ResolveRequest, requires: set[str]
) -> Distribution:
    name = entry["name"]
    files = entry.get("wheels") or [entry["sdist"]]
    hashes = sorted({digest for file in files if (digest := file["hashes"].get("sha256"))})
    if not hashes:
        cause = f"The index gives no SHA-256 for {name} {entry['version']}, so it cannot be locked."
        raise LockError(cause, "Use an index that publishes hashes.")
    index = question.index_of(name)
    return Distribution(
        name=name,
        version=entry["version"],
        hashes=tuple(hashes),
        size=max(file.get("size", 0) for file in files),
        from_source=not entry.get("wheels"),
        requires=tuple(sorted(requires)),
        index=index.name if index else None,
    )
