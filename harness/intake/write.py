"""Adding a proposal to the user's matrix file, and summing it up."""

import hashlib
import itertools
import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import platformdirs
from filelock import FileLock
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from harness.errors import BadFile, HarnessError, HostError, Location, UsageError
from harness.files import replacing, write_text
from harness.intake.packages import (
    CUDA,
    CUDNN,
    DRIVER,
    PLATFORM,
    PYTHON,
    Claim,
    ReportedStatus,
    covers,
    family,
)
from harness.intake.parse import Findings, read_report
from harness.intake.propose import Keys, Notes, Proposal, ReleaseLookup, propose
from harness.intake.source import Report
from harness.lock.index import PackageIndex
from harness.matrix import yaml as limits
from harness.matrix.load import FORMAT, load_matrix, parse_matrix
from harness.matrix.model import GAP, Expectation, Matrix
from harness.matrix.values import is_name, name_from

# Adding entries to YAML text. Every character that was there stays as it was.


_PLAIN = re.compile(r"\w[\w./-]*", re.ASCII)
_WIDTH = 100


@dataclass(frozen=True)
class Entry:
    key: str
    value: str | list[str] | Keys
    comment: str = ""


def keys_at(text: str, *path: str) -> list[str]:
    """The keys that are written in the mapping at `path`."""
    node = _descend(_compose(text), path)
    return [key.value for key, _ in node.value] if isinstance(node, MappingNode) else []


def add_entries(text: str, path: Sequence[str], entries: Sequence[Entry]) -> str:
    """Add to the mapping at `path`, whose last key is made if it is not there."""
    root = _compose(text)
    node = _descend(root, path)
    if node is None:
        grown = add_entries(text, path[:-1], [Entry(path[-1], {})])
        return add_entries(grown, path, entries)
    if isinstance(node, MappingNode) and node.value and not node.flow_style:
        last_key = node.value[-1][0]
        indent = " " * last_key.start_mark.column
        return _insert(text, _end_of_block(text, last_key), _block(entries, indent))
    parent = _descend(root, path[:-1])
    if not isinstance(parent, MappingNode) or parent.flow_style or node.value not in ([], ""):
        return _add_in_flow(text, node, entries)
    return _fill_empty(text, parent, path[-1], entries)


def _compose(text: str) -> Node:
    # Character for character, so that positions hold in the real text.
    text = re.sub("[\x1a\ufeff]", " ", re.sub("[\x7f-\x9f\ud800-\udfff]", "?", text))
    node: Node = next(iter(YAML(typ="safe", pure=True).compose_all(text)))
    return node


def _descend(node: Node | None, path: Sequence[str]) -> Node | None:
    for name in path:
        pairs = node.value if isinstance(node, MappingNode) else ()
        node = next((value for key, value in pairs if key.value == name), None)
    return node


def _fill_empty(text: str, parent: MappingNode, name: str, entries: Sequence[Entry]) -> str:
    """`key:` or `key: {}` becomes a block."""
    key, value = next(pair for pair in parent.value if pair[0].value == name)
    if not isinstance(value, ScalarNode):
        text = text[: value.start_mark.index].rstrip(" ") + text[value.end_mark.index :]
    indent = " " * (key.start_mark.column + 2)
    return _insert(text, _end_of_block(text, key), _block(entries, indent))


def _add_in_flow(text: str, node: Node, entries: Sequence[Entry]) -> str:
    added = json.dumps({entry.key: entry.value for entry in entries})
    if not isinstance(node, MappingNode):  # `null`, `~`
        return text[: node.start_mark.index] + added + text[node.end_mark.index :]
    at = text.index("{", node.start_mark.index) + 1
    return text[:at] + added[1:-1] + (", " if node.value else "") + text[at:]


def _end_of_block(text: str, key: Node) -> int:
    """Just after the last line under `key`. A comment further left belongs to what follows."""
    lines = re.finditer(r"[^\n]*\n|[^\n]+", text[key.start_mark.index :])
    end: int = key.start_mark.index + next(lines).end()
    for line in lines:
        content = line[0].strip()
        depth = len(line[0]) - len(line[0].lstrip(" ")) - key.start_mark.column
        if content and (depth > 0 or (depth == 0 and re.match(r"- |[\]}]", content))):
            end = key.start_mark.index + line.end()
        elif content and not content.startswith("#"):
            break
    return end


def _insert(text: str, at: int, lines: Iterator[str]) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    lead = "" if text[:at].endswith("\n") else newline
    return text[:at] + lead + "".join(line + newline for line in lines) + text[at:]


def _block(entries: Sequence[Entry], indent: str) -> Iterator[str]:
    for entry in entries:
        if not indent:
            yield ""
        if entry.comment:
            yield f"{indent}# {entry.comment}"
        key, value = f"{indent}{_flow(entry.key)}:", entry.value
        if (
            isinstance(value, dict)
            and value
            and (entry.comment or len(key + _flow(value)) >= _WIDTH)
        ):
            yield key
            yield from _block([Entry(*item) for item in value.items()], indent + "  ")
        elif isinstance(value, list) and len(key + _flow(value)) >= _WIDTH:
            yield key
            yield from (f"{indent}  - {_flow(item)}" for item in value)
        else:
            yield f"{key} {_flow(value)}"


def _flow(value: str | list[str] | Keys) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if _PLAIN.fullmatch(value) and value.lower() != "null":
        return value
    return "'" + value.replace("'", "''") + "'" if value.isprintable() else json.dumps(value)


# Adding a proposal to a project: a new script, and new entries in the matrix file.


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


# What `new` tells its user, as text and as JSON.


_MAX_PACKAGES_SHOWN = 12


@dataclass(frozen=True)
class Found:
    what: str
    value: str
    line: int | None


@dataclass(frozen=True)
class Summary:
    findings: Findings
    proposal: Proposal
    addition: Addition
    is_written: bool

    def as_json(self) -> dict[str, object]:
        findings, proposal, addition = self.findings, self.proposal, self.addition
        packages, script = findings.packages, findings.script
        return {
            "version": 1,
            **{subject: findings.version(subject) for subject in (PYTHON, CUDA, CUDNN)},
            "packages": {name: claim.version for name, claim in packages.items()},
            "script": script and script.code,
            "local_versions": {name: x.local for name, x in packages.items() if x.local},
            "good": self._said(ReportedStatus.GOOD),
            "bad": self._said(ReportedStatus.BAD),
            "driver": findings.version(DRIVER),
            "os": findings.system and findings.system.value,
            "env": {"KERAS_BACKEND": findings.backend.value} if findings.backend else {},
            "as_of": proposal.as_of and str(proposal.as_of),
            "symptom": proposal.symptom,
            "scenario": addition.scenario,
            "environments": {
                f"{addition.scenario}-{x.label}": x.keys for x in proposal.environments
            },
            "files": [str(addition.script), str(addition.matrix)],
            "written": self.is_written,
            "found": [vars(found) for found in self._found(packages)],
            "guessed": proposal.notes.guessed,
            "missing": proposal.notes.missing,
        }

    def as_text(self) -> str:
        notes, addition = self.proposal.notes, self.addition
        verb = "Wrote" if self.is_written else "Would write"
        sections = {
            f"Found in {self.findings.origin}": self._table() or ["No versions, code or symptom."],
            "Guessed": notes.guessed,
            "Missing": notes.missing,
            f"{verb} {addition.script}, and in {addition.matrix}": [
                f"{name}  (expect: {expected})" for name, expected in addition.expectations.items()
            ],
        }
        blocks = ["\n  ".join([title, *rows]) for title, rows in sections.items() if rows]
        return "\n\n".join([*blocks, self._next_step()])

    def _next_step(self) -> str:
        if not self.is_written:
            return "Nothing was written."
        matrix = str(self.addition.matrix)
        option = "" if matrix == "matrix.yaml" else f" --matrix {matrix}"
        has_gaps = GAP in f"{self.proposal.source}{[x.keys for x in self.proposal.environments]}"
        first = f"Fill in each {GAP}" if has_gaps else "Read the script"
        return f"{first}, then: harness build-and-run {self.addition.scenario}{option}"

    def _table(self) -> list[str]:
        packages = self.findings.packages
        rank = {name: index for index, name in enumerate(self.findings.stacks.suspects)}
        shown = sorted(packages, key=lambda name: rank[family(name)])[:_MAX_PACKAGES_SHOWN]
        rows = list(self._found({name: packages[name] for name in shown}))
        width = max((len(row.what) for row in rows), default=0)
        lines = [
            f"{f'line {row.line}' if row.line else '':<10} {row.what:<{width}}  {row.value}"
            for row in rows
        ]
        more = len(packages) - len(shown)
        return lines + ([f"and {more} more packages"] if more else [])

    def _found(self, packages: Mapping[str, Claim]) -> Iterator[Found]:
        findings, stacks = self.findings, self.findings.stacks
        platform = {name: stacks.failing[name] for name in PLATFORM if name in stacks.failing}
        for name, claim in {**packages, **platform}.items():
            local = f"+{claim.local}" if claim.local else ""
            yield Found(name, claim.version + local, claim.line.number)
        for name, claim in stacks.working.items():
            yield Found("works with", f"{name} {claim.version}", claim.line.number)
        for what, fact in (
            ("GPU", findings.gpu),
            ("system", findings.system),
            ("backend", findings.backend),
        ):
            if fact:
                yield Found(what, fact.value, fact.line)
        if dating := findings.dating:
            yield Found("date", f"{dating.day}, {dating.basis}", dating.line)
        if script := findings.script:
            yield Found("script", f"to line {script.span[1]}", script.span[0])
        if symptom := findings.symptom:
            yield Found("symptom", symptom.pattern, symptom.line)

    def _said(self, stance: ReportedStatus) -> dict[str, list[str]]:
        """By package. A report that names a version that works implies that its own does not."""
        stacks = self.findings.stacks
        failing = {family(name): claim for name, claim in stacks.failing.items()}
        claims = [claim for claim in stacks.claims if claim.stance is stance]
        if stance is ReportedStatus.BAD:
            claims = [*(stacks.failing[x] for x in stacks.working if x in stacks.failing), *claims]
        said: dict[str, dict[str, None]] = {}
        for claim in claims:
            own = failing.get(family(claim.subject))
            is_own = own is not None and covers(claim.version, own.version)
            if not (is_own and stance is ReportedStatus.GOOD):
                chosen = own if own and is_own else claim
                said.setdefault((own or claim).subject, {})[chosen.version] = None
        return {name: list(versions) for name, versions in said.items()}


# The whole of `new`: read the report, propose, and add to the project.


@dataclass(frozen=True)
class NewRequest:
    matrix: Path
    today: date
    name: str | None = None
    as_of: date | None = None
    dry_run: bool = False


def new_from_report(report: Report, request: NewRequest) -> Summary:
    findings = read_report(report, request.today)
    history = ReleaseLookup(None if request.dry_run else PackageIndex().releases)
    proposal = propose(findings, history, request.today, request.as_of)
    if history.has_failed:
        proposal.notes.guess("The package index did not answer, so no version was checked.")
    name = request.name or name_for(report.name, findings.title)
    with nullcontext() if request.dry_run else exclusively(request.matrix):
        planned = prepare(proposal, request.matrix, name, must_be_so_named=bool(request.name))
        if not request.dry_run:
            write(planned)
    return Summary(findings, proposal, planned, is_written=not request.dry_run)
