"""Asking uv, and reading its answer."""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from harness.engine.container import UPLOADS
from harness.errors import LockError, host_error
from harness.lock.model import Distribution
from harness.lock.question import ONLY_WHEELS, Question, UnbuildableSource, Unsatisfiable
from harness.lock.sandbox import UV, Sandbox

_SEPARATOR = "# --- pylock ---"
# One format has the graph and the other has the files. The second run answers from the cache.
_COMPILE_TWICE = f"""
mkdir -p /tmp/ask && cd /tmp/ask && rm -f pylock.toml && cp {UPLOADS}/ask/* . &&
"$@" -o pins.txt && echo '{_SEPARATOR}' && "$@" -c pins.txt -o pylock.toml
"""


@dataclass(frozen=True)
class Answer:
    packages: tuple[Distribution, ...]
    source_urls: Mapping[str, str]
    """Where each release that has no wheel lies. Addresses stay out of the lock."""


def ask_uv(sandbox: Sandbox, question: Question, python: str = "/opt/env/bin/python") -> Answer:
    if not question.requirements:
        return Answer((), {})
    sandbox.put({f"ask/{name}": text.encode() for name, text in _input_files(question).items()})
    done = sandbox.run("sh", "-c", _COMPILE_TWICE, "sh", *_command(question), "--python", python)
    if done.exit_code:
        raise _failure(done.stderr.decode())
    pins, _, pylock = done.stdout.decode().partition(_SEPARATOR)
    answer = read_answer(question, pins, pylock)
    # uv learns where a package lies only by being asked for it. One that nothing needs must not
    # have bent the answer.
    listed = {name for index in question.indexes for name in index.packages}
    unneeded = listed - {package.name for package in answer.packages} - set(question.omit)
    return ask_uv(sandbox, question.forbidding(unneeded), python) if unneeded else answer


def read_answer(question: Question, pins: str, pylock: str) -> Answer:
    requires = _dependency_graph(pins)
    entries = {entry["name"]: entry for entry in tomllib.loads(pylock).get("packages", ())}
    needed = _reachable((requirement.name for requirement in question.requirements), requires)
    kept = [entries[name] for name in sorted(needed & entries.keys())]
    return Answer(
        tuple(_distribution(entry, question, requires[entry["name"]]) for entry in kept),
        {entry["name"]: entry["sdist"]["url"] for entry in kept if not entry.get("wheels")},
    )


def _command(question: Question) -> list[str]:
    command = [UV, "pip", "compile", "pyproject.toml", "--no-header", "--annotation-style=line"]
    command += ["--no-build-isolation", "--only-binary", ",".join(ONLY_WHEELS)]
    command += ["-c", "constraints.txt", "--overrides", "overrides.txt", "--excludes", "omit.txt"]
    if question.as_of:
        command.append(f"--exclude-newer={question.as_of + timedelta(days=1)}T00:00:00Z")
        command += [f"--exclude-newer-package={name}=false" for name in sorted(question.undated)]
    return command


def _input_files(question: Question) -> dict[str, str]:
    sourced = {name: index for index in question.indexes for name in index.packages}
    dependencies = [*map(str, question.requirements), *sourced]
    pyproject = [
        '[project]\nname = "the-environment"\nversion = "0"',
        f"dependencies = {json.dumps(dependencies)}",
        "[tool.uv.sources]",
        *(f'"{name}" = {{ index = "{index.name}" }}' for name, index in sourced.items()),
        *(
            f'[[tool.uv.index]]\nname = "{index.name}"\nurl = {json.dumps(index.url)}\n'
            "explicit = true"
            for index in question.indexes
        ),
    ]
    return {
        "pyproject.toml": "\n".join(pyproject),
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


def _distribution(entry: dict[str, Any], question: Question, requires: set[str]) -> Distribution:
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
