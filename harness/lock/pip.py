"""Asking pip, for Python 2.7 to 3.5. It reports no dependency graph."""

import json
import re
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from harness.errors import host_error
from harness.lock.model import Distribution
from harness.lock.request import (
    ONLY_WHEELS,
    ResolvedPackages,
    ResolveRequest,
    Unsatisfiable,
    missing_dates,
)
from harness.lock.sandbox import Sandbox
from harness.matrix.model import Requirement


def ask_pip(sandbox: Sandbox, question: ResolveRequest, default_index: str) -> ResolvedPackages:
    """pip has no overrides, so they are plain requirements wherever nothing declares otherwise."""
    if not question.overrides:
        return _resolve_preferring(sandbox, question, default_index)
    forced = sorted(override.name for override in question.overrides)
    others = (replace(r, specifier="") if r.name in forced else r for r in question.requirements)
    plain = replace(question, requirements=(*question.overrides, *others), overrides=())
    try:
        return _resolve_preferring(sandbox, plain, default_index)
    except Unsatisfiable:
        answer = _resolve_preferring(sandbox, question, default_index)
    warning = (
        f"pip cannot force a version, so {', '.join(forced)} may have the dependencies of "
        "another release. Name any that are missing under `packages`."
    )
    return replace(answer, warnings=(warning,))


def _resolve_preferring(
    sandbox: Sandbox, question: ResolveRequest, default_index: str
) -> ResolvedPackages:
    """pip has no preferences, so they are constraints until it names them in a conflict."""
    bounds = (*question.requirements, *question.constraints, *question.overrides)
    kept = [
        Requirement(name, f"=={version}")
        for name, version in question.preferences.items()
        if all(SpecifierSet(r.specifier).contains(version, True) for r in bounds if r.name == name)
    ]
    while kept:
        try:
            held = replace(question, constraints=(*question.constraints, *kept))
            return _resolve(sandbox, held, default_index)
        except Unsatisfiable as failure:
            conflict = str(failure).partition("ERROR:")[2]
            blamed = set(map(canonicalize_name, re.findall(r"[\w.-]*\w", conflict)))
            innocent = [each for each in kept if each.name not in blamed]
            kept = innocent if innocent != kept else []
    return _resolve(sandbox, question, default_index)


def _resolve(sandbox: Sandbox, question: ResolveRequest, default_index: str) -> ResolvedPackages:
    if not question.requirements:
        return ResolvedPackages(())
    forced = {override.name for override in question.overrides}
    request = {
        "requirements": [r.name if r.name in forced else str(r) for r in question.requirements],
        "constraints": [str(c) for c in question.constraints if c.name not in forced],
        "overrides": list(map(str, question.overrides)),
        "override_bounds": [str(c) for c in question.constraints if c.name in forced],
        "as_of": question.as_of and str(question.as_of),
        "undated": sorted(question.undated),
        "only_binary": ONLY_WHEELS,
        "default_index": default_index,
        "indexes": question.tied,
    }
    sandbox.put({"request.json": json.dumps(request).encode()})
    sandbox.run("rm", "-rf", "/tmp/files", "/tmp/pip")
    done = sandbox.run_script(
        "/usr/bin/python3", "resolve_with_pip.py", f"{sandbox.paths.uploads}/request.json"
    )
    if done.exit_code:
        account = done.stderr.decode()
        raise host_error(account) or Unsatisfiable(account)
    files = sorted(json.loads(done.stdout), key=lambda file: file["name"])
    packages = tuple(
        Distribution(
            **file, index=index.name if (index := question.index_of(file["name"])) else None
        )
        for file in files
        if file["name"] not in question.omit
    )
    return ResolvedPackages(packages, missing_dates=missing_dates(done.stderr.decode()))
