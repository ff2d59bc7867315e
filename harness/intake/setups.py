"""The environments that a report asks for: what fails, what works, and their twins on a CPU."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date

from harness.intake.catalogue import CUDA, CUDNN, PLATFORM, PYTHON, family, moved_by
from harness.intake.claims import numbers, series
from harness.intake.findings import KERAS_BACKENDS, Findings
from harness.intake.history import History
from harness.intake.notes import Notes
from harness.intake.selection import ANY, select_packages
from harness.matrix.model import GAP, Expectation

AUTO = "auto"


@dataclass(frozen=True)
class Setup:
    purpose: str
    expect: Expectation
    packages: Mapping[str, str]
    """By family; `builds.distributions` says what to install."""
    python: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    backend: str | None = None
    is_twin: bool = False


def is_version(text: str) -> bool:
    return text[0].isdigit()


def failing_setup(findings: Findings, notes: Notes) -> Setup:
    packages = select_packages(findings, notes)
    python = _python(findings.version(PYTHON), notes)
    if not packages and not python:
        python = GAP
        notes.miss("Every version: the report names no package, and no Python.")
    elif not python:
        notes.guess("No Python version is given: the newest that the packages have wheels for.")
    backend = findings.backend.value if findings.backend and "keras" in packages else None
    setup = Setup("What the report says fails.", "fail", packages, python, backend=backend)
    return _on_gpu(setup, findings, notes) if findings.gpu else setup


def working_setup(
    failing: Setup, findings: Findings, history: History, day: date, notes: Notes
) -> Setup | None:
    said = {family(name): claim.version for name, claim in findings.stacks.working.items()}
    if not said:
        return _stand_in(failing, history, day, notes)
    changes = {name: version for name, version in said.items() if name not in PLATFORM}
    setup = _changed(failing, changes, history, notes)
    if failing.cuda:
        cuda, cudnn = (series(said[x]) if x in said else None for x in (CUDA, CUDNN))
        setup = replace(
            setup, cuda=cuda or setup.cuda, cudnn=cudnn or (None if cuda else setup.cudnn)
        )
    setup = replace(setup, python=_python(said.get(PYTHON), notes) or setup.python)
    if setup == failing:
        return _stand_in(failing, history, day, notes)
    return replace(setup, purpose="What the report says works.", expect="pass")


def cpu_twin(setup: Setup) -> Setup:
    purpose = "The same without CUDA, for a machine with no GPU."
    return replace(setup, purpose=purpose, expect="any", cuda=None, cudnn=None, is_twin=True)


def _python(version: str | None, notes: Notes) -> str | None:
    """The series: conda-forge skipped some patch releases."""
    if version and not re.match(r"2\.7|3\.(?:[4-9]|\d\d)|[23]$", version):
        notes.miss(f"A Python that can be installed: the report's is {version}.")
        return GAP
    return None if version == "3" else version and series(version)


def _on_gpu(setup: Setup, findings: Findings, notes: Notes) -> Setup:
    cuda, cudnn = findings.version(CUDA), findings.version(CUDNN)
    if "torch" in setup.packages and not {"tensorflow", "jax", "theano"} & set(setup.packages):
        notes.guess("torch brings its own CUDA. For a build other than PyPI's, add `indexes`.")
        return replace(setup, cuda=AUTO)
    if not cuda:
        notes.guess(
            "A GPU was used, but no CUDA version is given: what the framework was built for."
        )
    return replace(setup, cuda=series(cuda) if cuda else AUTO, cudnn=cudnn and series(cudnn))


def _stand_in(failing: Setup, history: History, day: date, notes: Notes) -> Setup | None:
    name, version = next(iter(failing.packages.items()), ("", ANY))
    if not is_version(version):
        return None
    previous = history.series_before(name, version, day)
    if previous is None and history.first_day(name, series(version)):
        notes.miss(f"A version that works: {name} has no series before {series(version)}.")
        return None
    previous = previous or f"<{series(version)}"
    notes.guess(f"No version is said to work: the previous series, {name} {previous}, stands in.")
    setup = _changed(failing, {name: previous}, history, notes)
    return replace(setup, purpose="The previous series. Nobody says that it works.", expect="any")


def _changed(failing: Setup, changes: Mapping[str, str], history: History, notes: Notes) -> Setup:
    """`failing` with other versions, and whatever cannot stay as it is beside them set free."""
    tied = moved_by(changes)
    if re.match(r"<3$|<?2\.(?:[6-9]|\d\d)", changes.get("keras", "")):
        tied.add("tensorflow")  # Each of these Keras releases belongs to one TensorFlow.
    packages = {name: ANY if name in tied else old for name, old in failing.packages.items()}
    setup = replace(failing, packages={**packages, **changes})
    if engines := [
        name for name in KERAS_BACKENDS if name in {*changes, *tied} & {*setup.packages}
    ]:
        setup = replace(setup, cuda=setup.cuda and AUTO, cudnn=None)
        if "keras" in setup.packages and engines[-1] not in failing.packages:
            setup = replace(setup, backend=engines[-1])
    for name, version in changes.items():
        python = setup.python or GAP
        if is_version(python) and is_version(version) and history.rules_out(name, version, python):
            notes.guess(f"{name} {version} has no wheel for Python {python}, so it gets another.")
            setup = replace(setup, python=None)
    return setup


def has_keras_3_over_2(setup: Setup) -> bool:
    """TensorFlow before 2.16 asks for Keras 2, and people upgrade Keras over it all the same."""
    keras, tensorflow = setup.packages.get("keras", ANY), setup.packages.get("tensorflow")
    if not tensorflow or not is_version(keras) or numbers(keras) < (3,):
        return False
    return not is_version(tensorflow) or (2, 6) <= numbers(tensorflow) < (2, 16)
