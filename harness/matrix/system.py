"""Values that reach a Dockerfile. Each is held to the grammar of its kind."""

import re

from harness.matrix.keys import Key, Section
from harness.matrix.model import Index, Project
from harness.matrix.nodes import Mapping, Node, Scalar, word_of, words_of
from harness.matrix.packages import package_names
from harness.matrix.paths import absolute, existing
from harness.matrix.problems import each
from harness.matrix.shapes import STRING, TEXT, one_or_more

PLATFORMS = ("linux/amd64", "linux/arm64")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "arm64/v8": "arm64"}
_APT = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?(=[0-9][A-Za-z0-9.+:~-]*(?<!-))?")
_IMAGE = re.compile(
    r"([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*"
    r"(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?",
    re.ASCII,
)
_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?(/[\w.~%+/=,:@-]*)?", re.ASCII)
_CONDA_NAME = re.compile(r"[a-z0-9_][a-z0-9_.-]*")
_CONDA_BOUND = r"(==|=|!=|<=|>=|<|>|~=)?[0-9*][\w.*+!]*"
_CONDA_VERSION = re.compile(rf"{_CONDA_BOUND}([,|]{_CONDA_BOUND})*(=[\w.*+]+)?", re.ASCII)


def apt_packages(node: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each(_apt_package, words_of(node, "a Debian package"))))


def _apt_package(word: Scalar) -> str:
    if not _APT.fullmatch(word_of(word, "a Debian package")):
        remedy = "Write it like `libgomp1` or `g++=4:12.2.0-3`, in lower case and with no options."
        raise word.refusal(f"{word} is not a Debian package.", remedy)
    return word.text


def base_image(node: Node) -> str:
    reference = word_of(node, "an image")
    if not _IMAGE.fullmatch(reference):
        remedy = "Write it like `debian:12-slim` or `name@sha256:...`."
        raise node.refusal(f"{node} is not an image reference.", remedy)
    return reference


def platform(node: Node) -> str:
    architecture = word_of(node, "a platform").lower().removeprefix("linux/")
    name = f"linux/{_ARCHITECTURES.get(architecture, architecture)}"
    if name not in PLATFORMS:
        raise node.refusal(f"{node} is not a supported platform.", f"Use {' or '.join(PLATFORMS)}.")
    return name


def conda_name(node: Node) -> str:
    name = word_of(node, "a conda package").lower().removeprefix("conda-forge::")
    if not _CONDA_NAME.fullmatch(name):
        remedy = "Write it like `pygpu: 0.7.6`. The only channel is conda-forge."
        raise node.refusal(f"{node} is not a conda-forge package name.", remedy)
    if name == "python":
        raise node.refusal("Python is not chosen under `conda`.", "Use the `python` key.")
    return name


def conda_version(node: Node) -> str:
    """What follows the name in a match spec."""
    text = "*" if node.is_null else word_of(node, "a version")
    text = re.sub(r"(?<=[\w*]) +(?=[\w*])", "=", text).replace(" ", "")
    text = re.sub(r"^v(?=[0-9])|\.x$", "", text)
    if not _CONDA_VERSION.fullmatch(text):
        remedy = 'Write it like `0.7.6`, `">=1,<2"` or `"*"`.'
        raise node.refusal(f"{node} is not a conda version.", remedy)
    if text == "*":
        return ""
    return text if text[0] in "=!<>~" else f"={text}"


def _index_url(node: Node) -> str:
    url = word_of(node, "a URL")
    if re.match(r"([^/]*//)?[^/]*@|.*\?", url):
        cause = "The index URL holds a login or a query, which would be committed with it."
        raise node.refusal(cause, "Remove it, and put the login in ~/.netrc.")
    if not _URL.fullmatch(url):
        remedy = "Write it like `https://example.org/simple`."
        raise node.refusal("This is not the URL of an index.", remedy)
    return url


INDEX = Section(
    "an index",
    "{url: https://example.org/simple, packages: [torch]}",
    {
        "url": Key(_index_url, STRING, "A simple index, with no login: those come from netrc."),
        "packages": Key(package_names, one_or_more(STRING), "What comes from this index only."),
    },
)


def index(name: str, node: Node) -> Index:
    values = INDEX.read(node, required=("url", "packages"))
    if not values["packages"]:
        raise node.refusal("The index has no packages.", "List those that come from it.")
    return Index(name, **values)


def _project_folder(node: Node) -> Project:
    path = existing(node)
    if not any((path / name).is_file() for name in ("pyproject.toml", "setup.py")):
        cause = f"{node} is not a folder with a pyproject.toml or a setup.py."
        raise node.refusal(cause, "Name your package's top folder. Loose modules go under `files`.")
    return Project(absolute(path))


PROJECT = Section(
    "a project",
    "{path: ., extras: [test]}",
    {
        "path": Key(_project_folder, TEXT, "The folder with pyproject.toml or setup.py."),
        "extras": Key(
            package_names, one_or_more(STRING), "The extras to install with it.", may_be_empty=True
        ),
    },
)


def project(node: Node) -> Project:
    if isinstance(node, Mapping):
        values = PROJECT.read(node, required=("path",))
        return Project(values["path"].path, values.get("extras", ()))
    if pip_style := re.fullmatch(r"(.+)\[(.*)\]", word_of(node, "a path")):
        folder = _project_folder(node.holding(pip_style[1]))
        return Project(folder.path, package_names(node.holding(pip_style[2])))
    return _project_folder(node)
