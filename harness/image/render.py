"""From a lock to the text of its Dockerfile. Pure."""

import re
import shlex
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files

import jinja2

from harness.engine.ownership import LABEL
from harness.image.layers import layers_of
from harness.lock.model import CondaPackage, Distribution, Lock, needs_pip
from harness.matrix.model import Environment
from harness.network import HostNetwork

_HELPERS = {
    "/usr/local/bin/with-host": "with-host",
    "/usr/local/bin/install-wheels": "install-wheels",
    "/opt/harness/install_conda.py": "install_conda.py",
}
_UV = "install-wheels --require-hashes"
_PIP = "python -m pip install --no-cache-dir --no-deps --require-hashes -r /dev/stdin"


def render_dockerfile(environment: Environment, lock: Lock) -> str:
    return _render(environment, lock.python, lock.interpreter, lock)


def render_interpreter(
    environment: Environment, python: str, interpreter: Sequence[CondaPackage]
) -> str:
    """The first steps alone: the image in which PyPI is resolved."""
    return _render(environment, python, interpreter, None)


def render_host_settings(network: HostNetwork) -> str:
    return _templates().get_template("host.sh.j2").render(network=network)


def steps_of(dockerfile: str) -> list[str]:
    return dockerfile.strip().split("\n\n")


def in_image_script(name: str) -> str:
    return files("harness.image").joinpath("in_image", name).read_text()


def requirement_line(package: Distribution) -> str:
    hashes = (f"--hash=sha256:{digest}" for digest in package.hashes)
    return " ".join((package.pin, *hashes))


def _render(
    environment: Environment, python: str, interpreter: Sequence[CondaPackage], lock: Lock | None
) -> str:
    values = {
        "environment": environment,
        "python": python,
        "interpreter": interpreter,
        "lock": lock,
        "layers": layers_of(lock) if lock else [],
        "label": LABEL,
        "installer": _PIP if needs_pip(python) else _UV,
        "index_urls": {index.name: index.url for index in environment.indexes},
        "tools": files("harness.image").joinpath("templates/tools.txt").read_text().split(),
        "helpers": {
            path: [line for line in in_image_script(name).splitlines() if _is_code(line)]
            for path, name in _HELPERS.items()
        },
    }
    text = _templates().get_template("Dockerfile.j2").render(values)
    return re.sub(r"\n{3,}", "\n\n", text).rstrip() + "\n"


def _by_index(packages: Iterable[Distribution]) -> list[tuple[str, list[Distribution]]]:
    groups: dict[str, list[Distribution]] = {}
    for package in packages:
        groups.setdefault(package.index or "", []).append(package)
    return sorted(groups.items())


def _is_code(line: str) -> bool:
    return bool(line) and not line.startswith("# ")


def _one_line(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise ValueError(f"A line break cannot be part of a Dockerfile value: {text!r}")
    return text


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.image"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "quote": lambda text: shlex.quote(_one_line(text)),
        "docker_string": lambda text: '"' + re.sub(r'([\\"$])', r"\\\1", _one_line(text)) + '"',
        "conda_line": lambda package: f"{package.subdir}/{package.file} {package.sha256}",
        "requirement_line": requirement_line,
        "by_index": _by_index,
    }
    return templates
