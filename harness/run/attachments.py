"""A scenario's script, `files` and `data`: checking them, and getting them into a container."""

import ast
import codecs
import os
import re
import stat
import warnings
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

from harness.engine.client import Engine
from harness.engine.container import UPLOADS, ContainerSpec, run_once
from harness.errors import EngineError
from harness.matrix.model import Attachment, Scenario
from harness.stored import digest
from harness.tree import UnusableFile, attached_under, content_digest

WORK = "/work"
# A `data` file up to this size is copied into memory, which is quicker than a mount.
_SMALL_FILE_BYTES = 1 << 20
_SCRIPT_BYTES = 16 << 20
_OTHER_LANGUAGES = {".sh", ".bash", ".zsh", ".r", ".jl", ".js", ".c", ".cc", ".cpp", ".cu", ".md"}
_SHELL = re.compile(rb"#!.*\b(ba|da|z|k)?sh\b")
_USE_COMMAND = "Run it with `command`, and list it under `files`."


@dataclass
class Placement:
    """How the attachments reach the working folder."""

    uploads: dict[str, Path] = field(default_factory=dict)
    """By path under `UPLOADS`. The launcher copies those in `work/` to the working folder."""
    mounts: dict[str, Path] = field(default_factory=dict)
    volumes: dict[str, dict[str, Path]] = field(default_factory=dict)
    """Folders of `data` that cannot be mounted, copied to the engine's disk."""
    links: dict[str, str] = field(default_factory=dict)
    """Large files of `data` that cannot be mounted, linked from their uploads."""

    @property
    def parents(self) -> list[str]:
        """The folders between the working folder and each mount or volume."""
        paths = map(PurePosixPath, (*self.mounts, *self.volumes))
        return sorted({str(parent) for path in paths for parent in path.parents} - {"/", WORK})


def scenario_files(scenario: Scenario) -> dict[str, Path]:
    """Return the script and `files`, by their paths in the working folder."""
    return _expand(scenario, (*scenario.files, *filter(None, [scenario.script])))


def data_files(scenario: Scenario) -> dict[str, Path]:
    """Return what `data` holds, by its paths in the working folder."""
    return _expand(scenario, scenario.data)


def attachments_digest(scenario: Scenario) -> str:
    """Return a digest of the content of all that is attached, the same in every checkout."""
    return content_digest(scenario_files(scenario) | data_files(scenario))


def attachments_stamp(scenario: Scenario) -> str:
    """Return a digest that changes when any attachment does, without reading `data`."""
    files = scenario_files(scenario)
    executable = sorted(name for name, path in files.items() if path.stat().st_mode & stat.S_IXUSR)
    data = {}
    for name, path in data_files(scenario).items():
        status = path.stat()
        # Files unpacked from one archive can share a size and a modification time.
        data[name] = (str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return digest(content_digest(files), executable, data)


def check_attachments(scenario: Scenario) -> None:
    """Raise `UnusableFile` if a file cannot be attached, or the script is no Python script."""
    _expand(scenario, _all_attachments(scenario))
    if scenario.script:
        _check_script(scenario.script.source)


def place(scenario: Scenario, engine: Engine, image: str) -> Placement:
    """Decide what is mounted and what is copied, so that all of it looks as it does on the host."""
    check_attachments(scenario)
    data = data_files(scenario)
    copied = scenario_files(scenario) | data
    placement = Placement()
    for part in _outermost(scenario.data):
        is_folder, at = part.source.is_dir(), f"{WORK}/{part.target}"
        if not is_folder and part.source.stat().st_size <= _SMALL_FILE_BYTES:
            continue
        names = [name for name in copied if f"{name}/".startswith(f"{part.target}/")]
        content = {name: copied.pop(name) for name in names}
        is_all_data = content.keys() <= data.keys()
        if is_all_data and can_mount(engine, image, part.source.resolve()):
            placement.mounts[at] = part.source.resolve()
        elif is_folder:
            placement.volumes[at] = {
                os.path.relpath(name, part.target): path for name, path in content.items()
            }
        else:
            placement.uploads[f"data/{part.target}"] = part.source
            placement.links[part.target] = f"{UPLOADS}/data/{part.target}"
    placement.uploads |= {f"work/{name}": path for name, path in copied.items() if name != "."}
    return placement


@cache
def can_mount(engine: Engine, image: str, source: Path) -> bool:
    """Whether the engine sees the very same files, and a cell's user can read all of them."""
    paths = [source]
    for parent, folders, names in os.walk(source):
        paths += [Path(parent, name) for name in (*folders, *names)]
    if not all(_works_when_mounted(path, source) for path in paths):
        return False
    # Another host may have something else at the same path, but not from the same nanosecond.
    look = ContainerSpec(image, ["stat", "-c", "%.9Y", "/data"], mounts={"/data": source})
    try:
        changed = run_once(engine, look).output.strip().replace(".", "")
    except EngineError:
        return False
    return changed == str(source.stat().st_mtime_ns)


def _works_when_mounted(path: Path, mounted: Path) -> bool:
    if path.is_symlink():
        # It must be relative, and never step outside, even to come back.
        route = os.path.normpath(path.parent.relative_to(mounted) / path.readlink())
        return not route.startswith(("/", ".."))
    needed = stat.S_IROTH | stat.S_IXOTH if path.is_dir() else stat.S_IROTH
    return path.stat().st_mode & needed == needed


def _all_attachments(scenario: Scenario) -> tuple[Attachment, ...]:
    return (*scenario.files, *scenario.data, *filter(None, [scenario.script]))


def _expand(scenario: Scenario, attachments: Iterable[Attachment]) -> dict[str, Path]:
    roots = [each.source for each in _all_attachments(scenario)]
    if scenario.where:
        roots.append(Path(scenario.where.file).parent)
    roots = [Path(os.path.realpath(root)) for root in roots]
    found: dict[str, Path] = {}
    for each in attachments:
        for name, path in attached_under(each.source, each.target, roots).items():
            if not os.access(path, os.R_OK):
                raise UnusableFile(f"{path} cannot be read.", "Check its permissions.")
            other = found.setdefault(name, path)
            if other != path and not other.samefile(path):
                cause = f"{other} and {path} would both be {name} in the working folder."
                raise UnusableFile(cause, "Rename one, or attach a folder that holds both.")
    return found


def _outermost(attachments: Iterable[Attachment]) -> list[Attachment]:
    """Leave out those that lie inside another, since one mount covers both."""
    by_target = {PurePosixPath(each.target): each for each in attachments}
    return [each for target, each in by_target.items() if not by_target.keys() & target.parents]


def _check_script(path: Path) -> None:
    """Refuse what Python would reject, or run to no effect, whatever the environment holds."""
    if path.suffix == ".pyc" or _is_zip_application(path):
        return
    with path.open("rb") as file:
        source = file.read(_SCRIPT_BYTES).removeprefix(codecs.BOM_UTF8)
    if problem := _format_problem(source, path.suffix.lower()) or _code_problem(source):
        what, remedy = problem
        raise UnusableFile(f"The script {path.name} {what}.", remedy)


def _is_zip_application(archive: Path) -> bool:
    try:
        with zipfile.ZipFile(archive) as zipped:
            return "__main__.py" in zipped.namelist()
    except zipfile.BadZipFile:
        return False


def _format_problem(source: bytes, suffix: str) -> tuple[str, str] | None:
    """If it is another kind of file, say which, and give the remedy."""
    if suffix == ".ipynb" or re.match(rb'\s*\{\s*"(cells|nbformat|metadata)"\s*:', source):
        remedy = "Convert it with `jupyter nbconvert --to script`, and name the result."
        return "is a notebook, not a Python script", remedy
    if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "is saved as UTF-16, which Python cannot read", "Save it as UTF-8."
    if b"\0" in source:
        return "is a binary file, not a Python script", _USE_COMMAND
    if re.match(rb"\s*<(!doctype|html)", source, re.IGNORECASE):
        return "is a web page, not a Python script", "Download the raw file."
    if suffix in _OTHER_LANGUAGES or (_SHELL.match(source) and suffix != ".py"):
        return "is not a Python script", _USE_COMMAND
    return None


def _code_problem(source: bytes) -> tuple[str, str] | None:
    """If no Python could run it, or it would do nothing, say why, and give the remedy."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body
    except SyntaxError as error:
        if _SHELL.match(source):
            return "is a shell script, not a Python script", _USE_COMMAND
        if re.match(r"\s*(!|%%?)[a-z]", error.text or ""):
            return f"has a notebook's command on line {error.lineno}", "Remove that line."
        return None  # it may be right for the environment's Python, which is not this one
    except (ValueError, RecursionError, MemoryError):
        return None
    if all(map(_is_data, statements)):
        return "holds no code to run", "Name the Python file that reproduces the bug."
    return None


def _is_data(statement: ast.stmt) -> bool:
    """Whether it is a docstring, or JSON or YAML that happens to be valid Python."""
    is_bare = isinstance(statement, ast.Expr) or (
        isinstance(statement, ast.AnnAssign) and statement.value is None
    )
    literal = ast.Constant | ast.Dict | ast.List | ast.Name | ast.UnaryOp
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Name):
        return False  # a NameError can be the point
    parts = (node for node in ast.walk(statement) if isinstance(node, ast.expr))
    return is_bare and all(isinstance(node, literal) for node in parts)
