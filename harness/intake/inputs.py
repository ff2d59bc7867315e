"""What a report's script reads besides packages: models on the Hub, and files."""

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from harness.host.tree import attached_under
from harness.intake.source import MAX_BYTES
from harness.model import Attachment, HubModel
from harness.text import decode_text, parse_python

MAX_MODELS = 5
_MODEL = re.compile(r"((?:\w[\w.-]{0,95}/)?\w[\w.-]{0,95})(?:@(\w[\w./-]*))?", re.ASCII)
# The calls that take a model's name, with the position of that argument.
_LOADERS = {
    "from_pretrained": 0,
    "SentenceTransformer": 0,
    "CrossEncoder": 0,
    "hf_hub_download": 0,
    "snapshot_download": 0,
    "pipeline": 1,
}
_KEYWORDS = ("pretrained_model_name_or_path", "model_name_or_path", "repo_id", "model")
_SAVERS = ("save_pretrained", "save_model", "save", "makedirs", "mkdir")
_SAVES = re.compile(r"\b(?:save\w*|dump|export|to_pickle)\(")
_MAX_MODULES = 100


def strangers_model(text: str) -> HubModel | None:
    """Return the model that `NAME` or `NAME@REVISION` names, or None if it is no such name."""
    match = _MODEL.fullmatch(text)
    if not match or ".." in text or "--" in text:
        return None
    return HubModel(match[1], match[2] or "", is_strangers=True)


def hands_over_a_file(first: str, second: str) -> bool:
    """Return whether one script saves under a name that another, which saves nothing, loads."""
    if not _SAVES.search(first) or _SAVES.search(second):
        return False
    ours, theirs = (
        {x.value for x in nodes_of(code) if isinstance(x, ast.Constant) and type(x.value) is str}
        for code in (first, second)
    )
    return bool(ours & theirs)


def models_in(code: str) -> list[HubModel]:
    """Return the models that the code plainly loads by name. Only a run can tell of others."""
    nodes = list(nodes_of(code))
    constants = {}
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            constants[node.targets[0].id] = node.value

    def text_of(node: ast.expr | None) -> str:
        node = constants.get(node.id) if isinstance(node, ast.Name) else node
        return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""

    models: dict[str, HubModel] = {}
    saved: set[str] = set()
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        function = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        keywords = {each.arg: each.value for each in call.keywords}
        if function in _SAVERS:
            saved.update(map(text_of, call.args))
        if function not in _LOADERS or "repo_type" in keywords:
            continue
        named = [keywords[word] for word in _KEYWORDS if word in keywords]
        name = text_of(next(iter(named + call.args[_LOADERS[function] :]), None))
        if function == "SentenceTransformer" and name and "/" not in name:
            name = f"sentence-transformers/{name}"
        revision = text_of(keywords.get("revision"))
        if model := strangers_model(f"{name}@{revision}" if revision else name):
            models[name] = model
    return [model for name, model in models.items() if name not in saved][:MAX_MODELS]


def nodes_of(code: str) -> Iterator[ast.AST]:
    """Yield every node of the code's syntax tree, or none if it does not parse."""
    try:
        yield from ast.walk(parse_python(code))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return


def paths_in(files: Sequence[Attachment]) -> dict[str, Path]:
    """Return every file in the attachments, by its path in the working folder."""
    paths: dict[str, Path] = {}
    for each in files:
        paths |= attached_under(each.source, each.target, ())
    return paths


def modules_in(files: Sequence[Attachment]) -> dict[str, str]:
    """Return the code of the attached Python files, by the top-level module that has them."""
    sources = [(name, path) for name, path in paths_in(files).items() if name.endswith(".py")]
    modules: dict[str, str] = {}
    for name, path in sources[:_MAX_MODULES]:
        module = name.partition("/")[0].removesuffix(".py")
        with path.open("rb") as file:
            modules[module] = f"{modules.get(module, '')}\n{decode_text(file.read(MAX_BYTES))}"
    return modules


class LocalPaths:
    """Matches the paths and addresses in a script to the files that it has been given."""

    def __init__(self, files: Sequence[Attachment]) -> None:
        paths = [PurePosixPath(name) for name in paths_in(files)]
        self._known = {str(each) for path in paths for each in (path, *path.parents[:-1])}
        self._by_name: dict[str, list[str]] = {}
        for path in paths:
            self._by_name.setdefault(path.name, []).append(str(path))

    def of(self, text: str) -> str | None:
        """Return the attached path that a path on another machine, or a URL, stands for."""
        if not text.isprintable() or text.removeprefix("./").rstrip("/") in self._known:
            return None
        path = text.partition("?")[0].replace("\\", "/")
        parts = path.rstrip("/").split("/")
        if " " in parts[0] and len(parts) > 1:  # It is a sentence.
            return None
        for start in range(1, len(parts)):
            tail = "/".join(parts[start:])
            if tail in self._known:
                return tail + "/" * path.endswith("/")
        same_name = self._by_name.get(parts[-1], [])
        return same_name[0] if len(same_name) == 1 and "." in parts[-1] else None
