"""Making equal text look equal."""

import unicodedata
from collections.abc import Iterable

import regex

from nmt.text.languages import UNSPACED, letters_of

ZERO_WIDTH_SPACE = "\u200b"
# Soft hyphens, direction marks and word joiners. ZWJ and ZWNJ are not among them: they change how letters are written.
INVISIBLE = regex.compile(r"[\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069]")
WORD_BREAK = regex.compile(rf"(?<={letters_of(*UNSPACED)})\u200b(?=\u200b*{letters_of(*UNSPACED)})")


def clean(text: str) -> str:
    """What every sentence gets: composed accents and single spaces. Nothing that a reader would see changes."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\ufeff", "").split()))


def visible(text: str, word_break: str, kept: frozenset[str] = frozenset()) -> str:
    """What a tokenizer reads. A zero-width space between words of Thai or Khmer, say, becomes `word_break`."""
    if text.isprintable():
        return text

    def replacement(match: "regex.Match[str]") -> str:
        if match[0] in kept:
            return match[0]
        return word_break if WORD_BREAK.match(text, match.start()) else ""

    stripped = INVISIBLE.sub(replacement, text)
    return text if stripped == text else clean(stripped) or text  # a sentence must keep a token


def invisible_in(vocabulary: Iterable[str]) -> frozenset[str]:
    """A tokenizer from the first release may have learnt some invisible characters, and goes on reading those."""
    return frozenset(INVISIBLE.findall("".join(vocabulary)))


def fold(text: str) -> str:
    """What word models read: compatibility characters and apostrophes in one form."""
    return unicodedata.normalize("NFKC", text).replace("’", "'").replace("`", "'")
