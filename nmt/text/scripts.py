"""Writing systems, by their ISO 15924 codes."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import regex

from nmt.text.samples import evenly

# Scripts that do not put spaces between words.
UNSPACED = ("Hani", "Jpan", "Thai", "Khmr", "Laoo", "Mymr", "Tibt", "Lana", "Tale", "Talu", "Yiii", "Java", "Bali")
_MIXES = {"Hans": ["Hani"], "Hant": ["Hani"], "Jpan": ["Hani", "Hira", "Kana"], "Kore": ["Hang", "Hani"]}
_OTHERS = (
    "Latn Cyrl Arab Deva Beng Grek Hebr Ethi Cher Cans Armn Geor Taml Telu Knda Mlym Gujr Guru Orya Sinh Thaa Mong "
    "Tfng Nkoo Adlm Olck Mtei Syrc Vaii Osge Copt Lisu Kore"
)
_SAMPLE = 2000


def letters_of(*scripts: str) -> str:
    """A pattern for one character of these scripts."""
    return "[" + "".join(rf"\p{{sc={part}}}" for script in scripts for part in _MIXES.get(script, [script])) + "]"


@cache
def letter_pattern(script: str) -> "regex.Pattern[str]":
    return regex.compile(letters_of(script))


def main_script(sentences: Sequence[str]) -> str | None:
    """The script in which most of the text is written. None if that is no script listed here."""
    letters = Counter(filter(str.isalpha, "".join(evenly(sentences, _SAMPLE))))
    counts = {
        script: sum(count for letter, count in letters.items() if letter_pattern(script).match(letter))
        for script in (*UNSPACED, *_OTHERS.split())
    }
    for mix in ("Jpan", "Kore"):  # these include Han, and count only where their own letters are common too
        counts[mix] *= counts[mix] > 1.1 * counts["Hani"]
    for dense in ("Hani", "Jpan", "Kore"):  # one of these stands for several letters
        counts[dense] *= 2
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > letters.total() / 3 else None


def is_written_in(sentences: Sequence[str], script: str | None) -> bool:
    return script is not None and main_script(sentences) == ("Hani" if script in ("Hans", "Hant") else script)
