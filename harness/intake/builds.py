"""From a family and a version to the distribution that an image can install."""

from dataclasses import dataclass

from packaging.version import Version

from harness.intake.claims import numbers
from harness.intake.findings import Findings
from harness.intake.history import History
from harness.intake.notes import Notes
from harness.intake.setups import Setup, is_version
from harness.matrix.model import GAP


@dataclass(frozen=True)
class Builds:
    findings: Findings
    history: History
    notes: Notes

    def distributions(self, setup: Setup) -> dict[str, str]:
        return dict(self._checked(setup, name, version) for name, version in setup.packages.items())

    def name(self, setup: Setup, family: str, version: str) -> str:
        if family == "onnxruntime" and setup.cuda:
            return "onnxruntime-gpu"
        return self._tensorflow(setup, version) if family == "tensorflow" else family

    def _checked(self, setup: Setup, family: str, version: str) -> tuple[str, str]:
        name = self.name(setup, family, version)
        if not is_version(version):
            return name, version
        if self.history.lacks(name, version):
            self.notes.miss(f"A release of {name}: the package index has no {version}.")
            return name, GAP
        return name, str(Version(version))

    def _tensorflow(self, setup: Setup, version: str) -> str:
        if "dev" in version:
            return "tf-nightly"
        is_known = is_version(version.lstrip("<"))
        if is_known and (numbers(version.lstrip("<")) < (2, 1) or version == "<2.1"):
            # Before 2.1 the plain name was the CPU's build.
            return "tensorflow-gpu" if setup.cuda else "tensorflow"
        if setup.cuda:
            is_as_reported = "tensorflow-gpu" in self.findings.packages and is_version(version)
            return (
                "tensorflow-gpu" if is_as_reported and numbers(version) < (2, 12) else "tensorflow"
            )
        # A companion would pull in the full wheel too, which owns the same files.
        is_alone = not any(x.startswith(("tensorflow-", "tf-", "keras-")) for x in setup.packages)
        is_wanted = setup.is_twin or "tensorflow-cpu" in self.findings.packages
        is_there = not is_version(version) or not self.history.lacks("tensorflow-cpu", version)
        return "tensorflow-cpu" if is_wanted and is_alone and is_there else "tensorflow"
