"""What had to be guessed, and what only a person can supply."""

from dataclasses import dataclass, field


@dataclass
class Notes:
    guessed: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    def guess(self, sentence: str) -> None:
        if sentence not in self.guessed:
            self.guessed.append(sentence)

    def miss(self, sentence: str) -> None:
        if sentence not in self.missing:
            self.missing.append(sentence)
