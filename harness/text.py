"""Text from logs and user files made safe to show, and the phrases that every layer shares."""

import difflib
import re
from collections.abc import Iterable

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]{1,2048}@")


def without_colour(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub("", text)


def printable(text: str) -> str:
    """Drop terminal escape sequences, and spell out any other control character."""
    text = without_colour(text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def without_logins(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask the login in every URL, and each of `secrets` wherever it stands."""
    for secret in secrets:
        text = text.replace(secret, "***")
    return _URL_LOGIN.sub("***@", text)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a misspelling of."""
    matches = difflib.get_close_matches(word, list(choices), n=1)
    return matches[0] if matches else None


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
