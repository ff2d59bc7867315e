"""Files and folders that a matrix names, and their places in a container's working folder."""

import os
from contextlib import suppress
from pathlib import Path

from harness.errors import BadFile
from harness.matrix.model import Attachment
from harness.matrix.names import is_glob
from harness.matrix.nodes import Node, items_of, word_of
from harness.matrix.problems import each
from harness.text import nearest


def existing(node: Node) -> Path:
    """A readable file or folder. A path typed on Windows works too."""
    text = word_of(node, "a path")
    try:
        for spelling in (text, text.replace("\\", "/")):
            path = Path(os.path.normpath(node.folder / Path(spelling).expanduser()))
            if path.is_file() or path.is_dir():
                if not os.access(path, os.R_OK):
                    raise node.refusal(f"{node} cannot be read.", "Check its permissions.")
                return path
    except (OSError, RuntimeError) as error:
        raise unreadable(node, error) from error
    raise node.refusal(f"There is no file or folder {node}.", _remedy(node, Path(spelling)))


def existing_file(node: Node) -> Path:
    path = existing(node)
    if not path.is_file():
        raise node.refusal(f"{node} is a folder, where a file belongs.", "Name a file in it.")
    return path


def unreadable(node: Node, error: Exception) -> BadFile:
    reason = str(getattr(error, "strerror", error)).rstrip(".")
    return node.refusal(f"{node} cannot be read: {reason}.", "Check the path and its permissions.")


def absolute(path: Path) -> Path:
    """With no `..`, and with links left alone, so that a linked file keeps its own name."""
    return Path(os.path.normpath(path.absolute()))


def attachment(node: Node, path: Path) -> Attachment:
    """What lies outside the matrix's folder goes by its base name."""
    source, folder = absolute(path), absolute(node.folder)
    target = source.relative_to(folder).as_posix() if source.is_relative_to(folder) else source.name
    if not target:
        raise node.refusal(f"{node} is the whole file system.", "Name the files that are needed.")
    return Attachment(source, target)


def attachments(node: Node) -> tuple[Attachment, ...]:
    found = (attachment(node, path) for paths in each(_expand, items_of(node)) for path in paths)
    return tuple(dict.fromkeys(found))


def _expand(node: Node) -> list[Path]:
    try:
        return [existing(node)]
    except BadFile:
        pattern = word_of(node, "a path")
        with suppress(OSError, ValueError, NotImplementedError):
            if is_glob(pattern) and (matches := sorted(node.folder.glob(pattern))):
                return matches
        raise


def _remedy(node: Node, typed: Path) -> str:
    with suppress(OSError):
        neighbours = [path.name for path in (node.folder / typed).parent.iterdir()]
        if (match := nearest(typed.name, neighbours)) and match != typed.name:
            return f"Did you mean `{typed.parent / match}`?"
    return f"Check the path. It is relative to {absolute(node.folder)}."
