"""Fetching a pinned image and checking it again, on any machine."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from harness.errors import BuildError, HarnessError, HostError
from harness.events import Event, activity
from harness.image.model import Build
from harness.matrix.model import Environment, Index, Matrix, Project
from harness.pin.model import Evidence, Pin
from harness.pin.publish import checksum
from harness.pin.qualify import covering, focus, own_cells, passed_tests, portable_digest
from harness.pipeline import Workshop, run_matrix
from harness.results import CellResult, Results
from harness.run import legacy

# Getting a pinned image from wherever its pin says, and making sure that it is that image.


class Mismatch(HarnessError):
    """What the pin points to is not what was pinned."""

    exit_code = 1


def retrieve(shop: Workshop, pin: Pin, folder: Path, archive: Path | None = None) -> str:
    """The image's id on this engine. `folder` holds the pin.

    Every copy within reach is checked, since production may use any of them.
    """
    sources: list[Callable[[], str]] = []
    if pin.digest and not archive:
        sources.append(partial(_from_registry, shop, pin, pin.digest))
    if archive or (archive := _recorded_archive(pin, folder)):
        sources.append(partial(_from_archive, shop, pin, archive))
    if shop.runtime.images.identify(pin.tag):
        local = _checked(shop, pin, pin.tag, f"The local tag {pin.tag}")
        if not sources:
            return local
    if not sources:
        raise HostError(
            f"{pin.tag} is not on this engine, and was neither pushed nor exported.",
            "Where it was pinned, run `harness pin` again with --push or --export.",
        )
    return _from_any(shop, pin, sources)


def _from_any(shop: Workshop, pin: Pin, sources: list[Callable[[], str]]) -> str:
    images, faults = [], []
    for source in sources:
        try:
            images.append(source())
        except HostError as fault:
            faults.append(fault)
    for missed in faults[0 if images else 1 :]:
        shop.listener(Event("warning", pin.environment, missed.cause))
    if not images:
        raise faults[0]
    return images[0]


def _recorded_archive(pin: Pin, folder: Path) -> Path | None:
    if pin.archive is None:
        return None
    recorded = Path(os.path.relpath((folder / pin.archive.path).resolve()))
    return next(filter(Path.is_file, (recorded, folder / recorded.name)), recorded)


def _from_registry(shop: Workshop, pin: Pin, digest: str) -> str:
    with activity(shop.listener, pin.environment, f"pulling {digest}"):
        shop.runtime.images.pull(digest, pin.lock.platform)
    return _checked(shop, pin, digest, digest)


def _from_archive(shop: Workshop, pin: Pin, path: Path) -> str:
    with activity(shop.listener, pin.environment, f"reading {path}"):
        found = checksum(path)
        # Loading moves whatever tags the archive names, so a swapped one is refused before that.
        if pin.archive and found != pin.archive.sha256:
            raise Mismatch(
                f"{path} is not the pinned archive: its SHA-256 differs.",
                "Do not use it. Copy it again from where it was exported.",
            )
        with path.open("rb") as file:
            loaded = shop.runtime.images.load(file)
    return _checked(shop, pin, loaded[0] if loaded else pin.tag, f"The image in {path}")


def _checked(shop: Workshop, pin: Pin, reference: str, subject: str) -> str:
    found = shop.runtime.images.identify(reference)
    if found is None:
        raise HostError(f"{reference} did not arrive on this engine.", "Run it again.")
    if not found.matches(pin.identity):
        raise Mismatch(
            f"{subject} is not the pinned image: it is {found.id[:19]}, with content "
            f"{found.content[:19]}, and the pin has {pin.image[:19]}, with {pin.content[:19]}.",
            "Do not use it. Restore the image, or the pin, from a source that you trust.",
        )
    return found.id


# Checking a pin again, on any machine.


@dataclass(frozen=True)
class Verification:
    failures: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    """What the pin claims and this run could not confirm."""
    results: Results | None = None

    @property
    def exit_code(self) -> int:
        return 1 if self.failures else 3 if self.unchecked else 0

    @property
    def outcome(self) -> str:
        return {0: "verified", 1: "failed", 3: "incomplete"}[self.exit_code]


def verify(
    shop: Workshop, pin: Pin, folder: Path, matrix: Matrix | None, archive: Path | None = None
) -> Verification:
    """`folder` holds the pin. No stored run counts: every scenario runs afresh."""
    try:
        build = _adopt(shop, pin, matrix, retrieve(shop, pin, folder, archive))
    except Mismatch as mismatch:
        return Verification(failures=(str(mismatch),))
    shop.listener(Event("note", pin.environment, "it is the pinned image, and matches its lock"))
    if matrix is None:
        return Verification(unchecked=("No scenario ran, for want of a matrix; use --matrix.",))
    _mention_the_uncovered(shop, pin, matrix)
    names = [each.scenario for each in pin.evidence if each.scenario in matrix.scenarios]
    results = _rerun(shop, pin, matrix, build, names) if names else None
    cells = own_cells(results, pin.environment, names) if results else {}
    gaps = (gap for each in pin.evidence for gap in _gaps(matrix, each, cells.get(each.scenario)))
    failures = (_told(cell) for cell in cells.values() if cell.contradicts)
    return Verification(tuple(failures), tuple(gaps), results)


def _rerun(shop: Workshop, pin: Pin, matrix: Matrix, build: Build, names: list[str]) -> Results:
    device = shop.options.device
    if pin.waived.gpu and device == "auto":
        device = "cpu"
    focused, cells = focus(matrix, build.environment, names)
    experiments = shop.experiments(focused, cells, device=device, builds={pin.environment: build})
    return run_matrix(shop, list(experiments.values()), shop.options.output)


def _adopt(shop: Workshop, pin: Pin, matrix: Matrix | None, image: str) -> Build:
    try:
        build = shop.adopt(_environment(pin, matrix), pin.lock, image)
    except BuildError as error:
        raise Mismatch(error.cause, "The pin was edited; restore it.") from error
    return replace(build, image=replace(build.image, base=pin.base))


def _environment(pin: Pin, matrix: Matrix | None) -> Environment:
    """As it was pinned. The matrix's entry may have moved on since, or be gone."""
    lock = pin.lock
    today = (matrix.environments if matrix else {}).get(pin.environment)
    today = today or Environment(pin.environment)
    # A lock names its indexes but holds no address. They serve only the report's Dockerfile.
    indexes = {p.index: Index(p.index, f"<{p.index}>", ()) for p in lock.packages if p.index}
    return Environment(
        pin.environment,
        python=lock.python,
        project=Project(Path()) if pin.has_project else None,
        cuda=lock.cuda.cuda if lock.cuda else None,
        cudnn=lock.cuda.cudnn if lock.cuda else None,
        indexes=tuple((indexes | {index.name: index for index in today.indexes}).values()),
        env=lock.env,
        base=today.base,
        platform=lock.platform,
    )


def _mention_the_uncovered(shop: Workshop, pin: Pin, matrix: Matrix) -> None:
    known = {*(each.scenario for each in pin.evidence), *pin.waived.scenarios}
    for name in covering(matrix, pin.environment):
        if name not in known:
            shop.listener(Event("warning", name, "not run, as it is newer than the pin"))


def _gaps(matrix: Matrix, evidence: Evidence, cell: CellResult | None) -> Iterator[str]:
    name = evidence.scenario
    if cell is None:
        yield f"{name}: it is no longer in the matrix"
        return
    if not _is_unchanged(matrix, evidence):
        yield f"{name}: its script, files or rules changed, so the evidence is stale; pin again"
    if cell.status != "pass" and not cell.contradicts:
        yield _told(cell)
    elif (evidence.device, cell.device) == ("gpu", "cpu"):
        yield f"{name}: it ran on the CPU, and the pin's evidence is from a GPU"
    elif cell.status == "pass" and passed_tests(cell) < evidence.tests_passed:
        yield (
            f"{name}: {passed_tests(cell):,} of the pin's {evidence.tests_passed:,} tests passed; "
            "the others were skipped or did not run"
        )


def _is_unchanged(matrix: Matrix, evidence: Evidence) -> bool:
    scenario = matrix.scenarios[evidence.scenario]
    digests = (portable_digest, legacy.pin_digest)
    try:
        return any(digest(matrix, scenario) == evidence.scenario_digest for digest in digests)
    except HarnessError:
        return False  # Its cell names the file, and the other scenarios still count.


def _told(cell: CellResult) -> str:
    return f"{cell.scenario}: {cell.status}: {cell.explanation}"
