"""The environments that scenarios refer to, by name or by glob."""

import re
from collections.abc import Iterable, Mapping

from harness.matrix import limits
from harness.matrix.model import Environment
from harness.matrix.names import Names, is_glob
from harness.matrix.nodes import Scalar
from harness.matrix.problems import Budget, listed


class Catalogue:
    def __init__(
        self, environments: Mapping[str, Environment], unknown_groups: Iterable[str]
    ) -> None:
        self.environments = environments
        self.names = Names(environments)
        self._unknown_groups = tuple(group.lower() for group in unknown_groups)
        self._comparisons = Budget(limits.GLOB_COMPARISONS, "comparisons of a glob with a name")

    def matching(self, glob: Scalar) -> tuple[str, ...]:
        if is_glob(glob.text):
            self._comparisons.spend(len(self.environments), glob.where)
        names = self.names.matching(glob.text)
        if not names and not self.is_uncertain(glob):
            verb = "matches" if is_glob(glob.text) else "is named"
            raise glob.refusal(f"No environment {verb} {glob}.", self.names.remedy(glob.text))
        return names

    def one(self, name: Scalar) -> str | None:
        """None where it cannot be told whether the environment exists."""
        if is_glob(name.text):
            remedy = f"Name one of: {listed(self.names.matching(name.text) or self.environments)}."
            raise name.refusal(f"{name} is a glob, where one environment belongs.", remedy)
        return next(iter(self.matching(name)), None)

    def is_uncertain(self, glob: Scalar) -> bool:
        """Whether it may mean a group with a problem of its own, whose names are unknown."""
        start = re.split(r"[*?\[]", glob.text.lower())[0]
        return start.startswith(self._unknown_groups) or (
            is_glob(glob.text) and any(group.startswith(start) for group in self._unknown_groups)
        )
