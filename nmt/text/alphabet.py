"""What a model's corpus has taught it to read and to write. It copies everything else."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import regex

from nmt.text import evenly
from nmt.text.languages import SCRIPTS, letter_pattern, letters_of

APOSTROPHES = "'’ʼ‘´`"
QUOTES = '"“”„«»'

# The punctuation of prose, which each language uses in its own way, so that it is translated and not copied.
PUNCTUATION = regex.compile(r"[\p{Terminal_Punctuation}\p{Quotation_Mark}\p{Pd}¿¡·・…´`]|(?!\p{sc=Zyyy})\p{P}")
# What a translation must have just as its source does: a number, or any other character that is not part of prose.
NUMBER_OR_SIGN = regex.compile(rf"\d+|(?!{PUNCTUATION.pattern})[^\p{{L}}\p{{M}}\p{{Cf}}\s]")

_OTHER_SCRIPTS = "other"
_RARE_SCRIPT = 0.01  # of the letters
_TAUGHT_SHARE, _TAUGHT_USES = 0.005, 10  # a character is taught if this share of the pairs has it, and this many
_SAMPLE = 20_000  # sentences


class Alphabet(NamedTuple):
    """How the training pairs of one direction are written."""

    scripts: tuple[str, ...]  # of the sources
    marks: str  # the apostrophes and quotation marks that they use, commonest first
    keeps_numbers: bool = True  # whether the translations mostly write a number as the sources do
    signs: str = ""  # common signs that the translations keep, such as brackets
    spelling: str | None = None  # the signs and digits that belong to the source language, as in ye7 or m+k+
    written: str | None = None  # and those that belong to the target language; older models stored neither

    @classmethod
    def of(cls, sources: Sequence[str], targets: Sequence[str] = ()) -> Self:
        """Measures a corpus."""
        sources, targets = evenly(sources, _SAMPLE), evenly(targets, _SAMPLE)
        characters = Counter("".join(sources))
        scripts: Counter[str] = Counter()
        for character, count in characters.items():
            if character.isalpha():
                scripts[next((x for x in SCRIPTS if letter_pattern(x).match(character)), _OTHER_SCRIPTS)] += count
        common = [script for script, count in scripts.items() if count >= _RARE_SCRIPT * scripts.total()]
        marks = ""
        for kind in (APOSTROPHES, QUOTES):
            most = max(characters[mark] for mark in kind)
            marks += "".join(mark for mark, count in characters.most_common() if mark in kind and count > most / 20)

        read, written = ([set(NUMBER_OR_SIGN.findall(text)) for text in side] for side in (sources, targets))
        kept = [x in theirs for ours, theirs in zip(read, written, strict=False) for x in ours if x.isdecimal()]
        keeps_numbers = len(kept) < 20 or sum(kept) >= len(kept) / 2
        signs, spelling = _taught(read, written)
        return cls(tuple(sorted(common)), marks, keeps_numbers, signs, spelling, _taught(written, read)[1])

    def joined(self, other: Self) -> Self:
        """Returns the alphabet of a model that goes on to train on a second corpus."""

        def both(field: str) -> str:
            return "".join(dict.fromkeys((getattr(self, field) or "") + (getattr(other, field) or "")))

        scripts = tuple(sorted({*self.scripts, *other.scripts}))
        return type(self)(scripts, both("marks"), self.keeps_numbers, both("signs"), both("spelling"), both("written"))

    @property
    def foreign(self) -> "regex.Pattern[str]":
        """Matches a stretch of words in the scripts that the sources all but lack."""
        return _foreign(self.scripts)

    @property
    def in_words(self) -> "regex.Pattern[str]":
        """Matches the signs and digits that are part of a word's spelling."""
        return _beside_letters(self.spelling or "")


def any_of(characters: str) -> str:
    """Returns a pattern for one of these characters, which Python and JavaScript read alike."""
    return "[" + regex.sub(r"[\\\[\]^\-]", r"\\\g<0>", characters) + "]" if characters else "(?:(?!))"


def _taught(side: list[set[str]], other_side: list[set[str]]) -> tuple[str, str]:
    """Returns the common signs that the other side keeps, and the common signs and digits that it often lacks."""
    uses: Counter[str] = Counter()
    alone: Counter[str] = Counter()
    for ours, theirs in zip(side, other_side, strict=False):
        uses.update(set("".join(ours)))
        alone.update(set("".join(ours - theirs)))
    least = max(_TAUGHT_SHARE * len(side), _TAUGHT_USES)
    own = {character for character, count in alone.items() if count >= max(least, uses[character] / 4)}
    kept = {character for character, count in uses.items() if count >= least and not character.isdecimal()}
    return "".join(sorted(kept - own)), "".join(sorted(own))


@cache
def _beside_letters(characters: str) -> "regex.Pattern[str]":
    one = any_of(characters)
    return regex.compile(rf"(?<=[\p{{L}}\p{{M}}]){one}+|(?<!{one}){one}+(?=\p{{L}})" if characters else one)


@cache
def _foreign(scripts: tuple[str, ...]) -> "regex.Pattern[str]":
    known = {*scripts, *(("Hani", "Jpan", "Kore") if {"Jpan", "Kore"} & {*scripts} else ())}
    letters = letters_of(*(known - {_OTHER_SCRIPTS}), "Zyyy", "Zinh")
    among = letters_of(*SCRIPTS) if _OTHER_SCRIPTS in known else r"\p{L}"
    word = rf"(?:(?!{letters})(?=\p{{L}}){among}\p{{M}}*)+"
    return regex.compile(rf"{word}(?:[ '’\-.,&]{{1,3}}{word})*")
