"""Adding a proposal to a project: a new script, and new entries in the matrix file."""

import hashlib
import itertools
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock
from ruamel.yaml.error import YAMLError

from harness.errors import BadFile, HarnessError, HostError, Location, UsageError
from harness.files import replacing, write_text
from harness.intake.notes import Notes
from harness.intake.proposal import Keys, Proposal
from harness.intake.splice import Entry, add_entries, keys_at
from harness.matrix import limits
from harness.matrix.load import FORMAT, load_matrix, parse_matrix
from harness.matrix.model import GAP, Expectation, Matrix
from harness.matrix.names import is_name, name_from

_MAX_NAME = 32
_UNDOINGS = {"python": "auto", "cuda": "none", "cudnn": "none"}


@dataclass(frozen=True)
class Addition:
    scenario: str
    script: Path
    source: str
    matrix: Path
    matrix_content: bytes
    expectations: Mapping[str, Expectation]
    """By the new environments' names."""


def name_for(*hints: str | None) -> str:
    """A short name, from the first hint that says something."""
    for hint in hints:
        words = re.findall(r"[a-z0-9]+", (hint or "")[:200].lower())
        fitting = (x for x in itertools.accumulate(words, "{}-{}".format) if len(x) <= _MAX_NAME)
        if name := max(fitting, key=len, default=""):
            return name
    return "report"


@contextmanager
def exclusively(matrix: Path) -> Iterator[None]:
    """Two additions at once would each start from the same file, and one would be lost."""
    digest = hashlib.sha256(bytes(matrix.resolve())).hexdigest()[:16]
    lock = FileLock(platformdirs.user_cache_path("harness") / f"new-{digest}.lock")
    try:
        lock.acquire()
    except OSError as error:
        raise HostError(
            f"Could not take {lock.lock_file}: {error}.", "Set XDG_CACHE_HOME."
        ) from error
    try:
        yield
    finally:
        lock.release()


def prepare(proposal: Proposal, path: Path, name: str, *, must_be_so_named: bool) -> Addition:
    """Work out the new matrix file, and check it. Nothing is written."""
    before, text, encoding = _existing(path)
    name = _free_name(name, before, path, must_be_so_named)
    script = f"scenarios/{_module(name)}.py"
    try:
        text = _with_environments(_holding_scenarios(text, before, proposal.notes), name, proposal)
        expectations = _expectations(parse_matrix(_readable(text), path), before, name, proposal)
        # The reader wants a script that exists, and a gap is the one other thing that it takes.
        after = parse_matrix(
            _readable(_with_scenario(text, name, GAP, expectations, proposal)), path
        )
    except (BadFile, YAMLError) as error:
        cause = (
            f"The report's environments do not fit into {path}, which is left as it was:\n{error}"
        )
        raise UsageError(cause, "Write to a file of its own with `--matrix FILE`.") from error
    _note_bystanders(before, after, proposal.notes)
    text = _with_scenario(text, name, script, expectations, proposal)
    content = text.encode(encoding, "surrogateescape")
    return Addition(name, path.parent / script, proposal.source, path, content, expectations)


def write(addition: Addition) -> None:
    """The script goes first, so that the matrix never names a file that is not there."""
    write_text(addition.script, addition.source)
    target = addition.matrix.resolve()
    try:
        with replacing(target) as file:
            file.write(addition.matrix_content)
            if target.exists():
                shutil.copymode(target, file.name)
    except (HarnessError, KeyboardInterrupt):
        addition.script.unlink()
        raise


def _existing(path: Path) -> tuple[Matrix, str, str]:
    """The matrix, its text and its encoding. Bytes that do not decode survive the round trip."""
    try:
        with path.open("rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
    except FileNotFoundError:
        content = b""
    except OSError as error:
        raise BadFile.at(Location(str(path)), f"{error.strerror}.", "Check --matrix.") from error
    encoding = json.detect_encoding(content)
    text = content.decode(encoding, "surrogateescape" if "8" in encoding else "replace")
    is_blank = all(line.lstrip()[:1] in ("", "#") for line in text.split("\n"))
    if is_blank and len(content) <= limits.FILE_BYTES:
        lead = "\n" if text and not text.endswith("\n") else ""
        return Matrix(path.parent, {}, {}), f"{text}{lead}version: {FORMAT}\n", encoding
    return load_matrix(path), text, encoding


def _readable(text: str) -> str:
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def _module(name: str) -> str:
    """A script called `keras.py` or `random.py` would shadow what it imports."""
    stem = re.sub(r"[.-]", "_", name)
    return f"report_{stem}" if not stem.startswith("report") else stem


def _free_name(wish: str, matrix: Matrix, path: Path, must_be_so_named: bool) -> str:
    def is_taken(name: str) -> bool:
        script = path.parent / "scenarios" / f"{_module(name)}.py"
        is_a_prefix = any(f"{x}-".startswith(f"{name}-") for x in matrix.environments)
        return name in matrix.scenarios or is_a_prefix or script.exists() or script.is_symlink()

    if must_be_so_named and (not is_name(wish) or len(wish) > 2 * _MAX_NAME):
        raise UsageError(f"`{wish}` cannot be a scenario's name.", f"Try `{name_from(wish)}`.")
    if must_be_so_named and is_taken(wish):
        cause = f"a scenario, a script or an environment is already called `{wish}`"
        raise BadFile.at(Location(str(path)), cause, "Choose another --name. Nothing was changed.")
    candidates = itertools.chain([wish], (f"{wish}-{n}" for n in itertools.count(2)))
    return next(name for name in candidates if not is_taken(name))


def _holding_scenarios(text: str, matrix: Matrix, notes: Notes) -> str:
    """A scenario with no `environments` runs in all, and must not start to run in the new ones."""
    for name, scenario in matrix.scenarios.items():
        keys = keys_at(text, "scenarios", name)
        is_everywhere = len(scenario.environments) == len(matrix.environments)
        if keys and "environments" not in keys and is_everywhere:
            entry = Entry("environments", list(scenario.environments))
            text = add_entries(text, ("scenarios", name), [entry])
            notes.guess(f"`{name}` ran in every environment. It now lists them, to run as before.")
    return text


def _with_environments(text: str, name: str, proposal: Proposal) -> str:
    defaults = keys_at(text, "defaults")
    undone: Keys = {key: value for key, value in _UNDOINGS.items() if key in defaults}
    if inherited := [key for key in defaults if key not in (*_UNDOINGS, "as_of")]:
        proposal.notes.guess(f"The matrix's `defaults` apply too: {', '.join(inherited)}.")
    entries = []
    for environment in proposal.environments:
        cudnn: Keys = {"cudnn": "auto"} if "cudnn" in undone and "cuda" in environment.keys else {}
        keys = {**environment.keys, **undone, **cudnn, **environment.keys}
        entries.append(Entry(f"{name}-{environment.label}", keys, environment.purpose))
    return add_entries(text, ("environments",), entries)


def _expectations(
    after: Matrix, before: Matrix, name: str, proposal: Proposal
) -> dict[str, Expectation]:
    """An axis in `defaults` makes several environments of each group."""
    groups = sorted(proposal.environments, key=lambda group: -len(group.label))
    return {
        new: next(x.expect for x in groups if f"{new}-".startswith(f"{name}-{x.label}-"))
        for new in after.environments
        if new not in before.environments
    }


def _with_scenario(
    text: str, name: str, script: str, expectations: Mapping[str, Expectation], proposal: Proposal
) -> str:
    keys: Keys = {"script": script, "environments": list(expectations)}
    if proposal.symptom:
        keys["symptom"] = proposal.symptom
    keys["expect"] = {x: expected for x, expected in expectations.items() if expected != "pass"}
    return add_entries(text, ("scenarios",), [Entry(name, keys, "From a bug report.")])


def _note_bystanders(before: Matrix, after: Matrix, notes: Notes) -> None:
    for name, scenario in before.scenarios.items():
        if after.scenarios[name].environments != scenario.environments:
            notes.guess(f"The `environments` of `{name}` match the new ones too. Narrow them?")
