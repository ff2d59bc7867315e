"""Which of a report's packages it is about."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass

from harness.intake.catalogue import PLATFORM, Vocabulary, family, is_framework
from harness.intake.claims import Claim, Stance
from harness.intake.layout import Layout
from harness.intake.markup import Line

_MAX_LINES = 200
_INSTALLED_MODULE = re.compile(r"-packages[/\\](\w+)")
_FORM_LABEL = re.compile(r"version\b[^:]{0,60}:|installed from|have you|have I\b", re.IGNORECASE)


@dataclass(frozen=True)
class Interest:
    """Where each family of packages is named."""

    title: Sequence[str]
    spoken: Sequence[str]
    imported: Sequence[str]
    traced: Set[str]

    @classmethod
    def of(
        cls, layout: Layout, prose: Sequence[Line], imported: Sequence[str], vocabulary: Vocabulary
    ) -> "Interest":
        def names(lines: Sequence[Line]) -> list[str]:
            return [family(x.subject) for line in lines for x in vocabulary.find(line.text)]

        first_post = [line for line in layout.outside_code if line.text and not line.post]
        sentences = [x for x in prose if x.text and not x.post and not _FORM_LABEL.search(x.text)]
        modules = {name for line in first_post for name in _INSTALLED_MODULE.findall(line.text)}
        traced = {family(subject) for name in modules if (subject := vocabulary.subject(name))}
        return cls(names(sentences[:1]), names(sentences[:_MAX_LINES]), imported, traced)

    @property
    def discussed(self) -> Set[str]:
        return {*self.spoken, *self.imported, *filter(is_framework, self.traced)}

    def rank(self, claims: Sequence[Claim]) -> list[str]:
        """The suspects, the likeliest first. Other things equal, the first to have a version."""
        in_order = sorted(claims, key=lambda claim: claim.line.number)
        versioned = dict.fromkeys(
            family(x.subject) for x in in_order if x.stance is not Stance.GOOD
        )
        judged = {
            family(x.subject) for x in claims if x.stance is not Stance.USED and not x.line.post
        }
        names = dict.fromkeys(
            [*versioned, *sorted(judged), *self.imported, *filter(is_framework, self.spoken)]
        )
        discussed = self.discussed
        return sorted(
            (name for name in names if name not in PLATFORM),
            key=lambda name: (
                name not in versioned
                or not (name in judged or name in discussed or is_framework(name)),
                name not in self.title,
                name not in judged,
                name not in discussed,
                not is_framework(name),
                name not in self.imported,
            ),
        )
