"""From groups to environments: the product of each group's axes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from harness.matrix import limits
from harness.matrix.environment import Chosen, make_environment
from harness.matrix.layers import Layer
from harness.matrix.model import Environment
from harness.matrix.names import Names, is_name, read_name
from harness.matrix.nodes import Scalar
from harness.matrix.problems import Budget, Problems, quoted
from harness.matrix.settings import Choice, Setting, Slot

_VARIANT: Slot = ("variants", "")


@dataclass(frozen=True)
class _Combination:
    name: str
    chosen: Chosen
    order: tuple[int, ...]


class Expansion:
    """The environments of the groups that were added so far."""

    def __init__(self, defaults: Layer, problems: Problems, *, defaults_first: bool) -> None:
        self.environments: dict[str, Environment] = {}
        self.unknown_groups: list[str] = []
        self._defaults = defaults
        self._defaults_first = defaults_first
        self._problems = problems
        self._exclusions: dict[Scalar, bool] = {}
        self._count = Budget(limits.ENVIRONMENTS, "environments")
        self._size = Budget(limits.SETTINGS, "settings, over all environments")

    def add(self, name: Scalar, group: Layer) -> None:
        """A group with problems is still given its names, where they are beyond doubt."""
        reports = self._problems.reports
        with self._problems.noting():
            read_name(name)
            if group.names_are_known and self._defaults.names_are_known:
                self._expand(name, group)
                if self._problems.reports == reports:
                    return
        self.unknown_groups.append(name.text)

    def _expand(self, name: Scalar, group: Layer) -> None:
        combinations = [
            combination
            for place, settings in enumerate(self._merged(group))
            for combination in self._combine(name, settings, place)
        ]
        for combination in sorted(combinations, key=lambda each: each.order):
            if self._excluded(combination):
                continue
            self._check_name(name, combination.name)
            if group.is_sound and self._defaults.is_sound:
                made = make_environment(
                    combination.name, combination.chosen, name.where, self._problems
                )
            else:
                # Only its name is known. The gap spares it the scenarios' checks on its contents.
                made = Environment(combination.name, gaps=("unread",), where=name.where)
            self.environments[made.name] = made

    def check_exclusions(self) -> None:
        if self.unknown_groups:
            return
        names = Names(self.environments)
        for glob, used in self._exclusions.items():
            if not used:
                cause = f"{glob} excludes nothing: it is matched against this group's full names."
                self._problems.add(glob.refusal(cause, names.remedy(glob.text)))

    def _merged(self, group: Layer) -> Iterator[dict[Slot, Setting]]:
        """For each variant, the settings that win, in file order."""
        variants = self._defaults.variants | group.variants
        owner = group if group.variants else self._defaults
        layers = (self._defaults, group) if self._defaults_first else (group, self._defaults)
        for name, variant in variants.values() or [(None, Layer())]:
            own = dict(variant.settings)
            if name:
                own = {_VARIANT: Setting("", (Choice(name, None, name.text),), True), **own}
            winners = self._defaults.settings | group.settings | own
            in_order = []
            for layer in layers:
                entries = list(layer.settings.items())
                if layer is owner:
                    entries[layer.variants_after : layer.variants_after] = own.items()
                in_order += entries
            yield {slot: setting for slot, setting in in_order if winners[slot] is setting}

    def _combine(
        self, group: Scalar, settings: dict[Slot, Setting], variant_place: int
    ) -> Iterator[_Combination]:
        axes = {slot: setting.choices for slot, setting in settings.items() if setting.is_axis}
        count = math.prod(map(len, axes.values()))
        self._count.spend(count, group.where)
        self._size.spend(count * sum(map(_weight, settings.values())), group.where)
        fixed = {slot: setting.choices[0] for slot, setting in settings.items()}
        for picks in itertools.product(*(enumerate(choices) for choices in axes.values())):
            picked = dict(zip(axes, picks, strict=True))
            yield _Combination(
                name="-".join([group.text, *(choice.label for _, choice in picks)]),
                chosen=fixed | {slot: choice for slot, (_, choice) in picked.items()},
                order=tuple(
                    variant_place if slot == _VARIANT else place
                    for slot, (place, _) in picked.items()
                ),
            )

    def _excluded(self, combination: _Combination) -> bool:
        setting = combination.chosen.get(("exclude", ""))
        globs = (setting.value or ()) if setting else ()
        hits = {glob for glob in globs if fnmatchcase(combination.name, glob.text.lower())}
        for glob in globs:
            self._exclusions[glob] = self._exclusions.get(glob, False) or glob in hits
        return bool(hits)

    def _check_name(self, group: Scalar, name: str) -> None:
        if not is_name(name):
            cause = f"{quoted(name)} is longer than {limits.NAME_CHARACTERS} characters."
            raise group.refusal(cause, "Use `variants`, to give these values shorter names.")
        if other := self.environments.get(name):
            cause = f"Two environments are named `{name}`: from here and from {other.where}."
            raise group.refusal(cause, "Remove the repeated value, or rename a group or variant.")


def _weight(setting: Setting) -> int:
    """Roughly, the work that a setting costs in each environment."""
    value = setting.choices[0].value
    parts = getattr(value, "packages", value)
    return 1 + (len(parts) if isinstance(parts, tuple) else 0)
