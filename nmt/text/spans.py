"""Spans: the parts of a sentence that must arrive whole, such as numbers, addresses and names in another script.

The page's JavaScript takes these patterns as they are, so they use only what both languages have.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import regex

from nmt.text import evenly
from nmt.text.languages import SCRIPTS, UNSPACED, letter_pattern, letters_of

# A model that was trained with them reads one of these in a span's place. Unicode keeps them for programs' own use.
PLACEHOLDERS = "".join(map(chr, range(0xFDD0, 0xFDD8)))

APOSTROPHES = "'’ʼ‘´`"
QUOTES = '"“”„«»'

_NAME = r"[\p{sc=Latn}0-9_\-]"
_ENDING = (
    r"(?!ra\b|na\b|ssa\b)[a-z][a-z0-9]{1,5}|JPE?G|PNG|PDF|DOCX?|XLSX?|TXT|CSV|ZIP|MP[34]"  # not sig.ra or dott.ssa
)
_IN_URL = r"(?:[^\s<>\"()。、，]|\([^\s()]*\))*(?:[^\s<>\"().,;:!?'*»”’\]。、，]|\([^\s()]*\))"
_DIGITS = r"\d+(?:[.,:/\-–\xa0\u202f]\d+| \d{3}(?!\d))*"
SPAN = regex.compile(
    "|".join(
        [
            rf"(?<![\p{{sc=Latn}}0-9._%+\-])[\p{{sc=Latn}}0-9._%+\-]+@{_NAME}+(?:\.{_NAME}+)+",
            rf"(?<!\w)[A-Z]:\\(?:[^\\\n:*?\"<>|]{{1,60}}\\){{0,20}}{_IN_URL}",
            rf"(?:[A-Za-z]{{2,10}}://|www\.|(?<![^\s(\"“«])(?:~|\.\.?)?/(?=[A-Za-z.][\w.\-]*[/.]\w)){_IN_URL}",
            # A host's or a file's name, with any path.
            rf"(?<![\w.@/\-])(?:{_NAME}{{1,60}}[./]){{0,12}}{_NAME}{{0,60}}[A-Za-z]{_NAME}\.(?:{_ENDING})\b(?:/{_IN_URL})?",
            r"\$?\{\{[^{}]{0,80}\}\}|\$?\{[^{}]{0,80}\}|\[X\d+X\]|(?<!\w)[@#]\p{L}\w+(?:@\w+(?:\.\w+)+)?",
            r"(?<!\d)%(?:(?:\([A-Za-z_]+\)|\d\$)?\d*(?:\.\d+)?[sdf](?![a-z])|\d(?!\d))",  # %s, %.2f, %1
            r"</?[A-Za-z][A-Za-z0-9]*(?: [^<>]{0,200})?/?>|&#?[A-Za-z0-9]{2,8};|[\ufdd0-\ufdd7]",
            r"\d{0,9}[¼-¾⅐-⅞]",
            r"\+\d[\d \-]{6,20}\d",  # a telephone number
            r"(?<!\w)(?:[A-Za-z]+-?(?<![a-z]-)\d|\d+[A-Z])[A-Za-z0-9]*(?:[.\-]\d+)*",  # A320, COVID-19, 3D
            rf"(?<number>(?:(?<![^\s(])[\-−+±])?(?:\p{{Sc}}\s?{_DIGITS}|{_DIGITS}(?:\s?(?:[%‰]|°[CF]\b|\p{{Sc}}(?!\d)))?))",
        ]
    )
)
# Emoji and the marks of footnotes, which the model does not read at all.
UNREAD = regex.compile(
    r"(?:\[\d{1,3}\]|[¹²³⁰-⁹]|[0-9#*]\ufe0f?\u20e3|[\p{Extended_Pictographic}\p{Regional_Indicator}]"
    r"[\p{Emoji_Modifier}\ufe0f\u200d\U000e0020-\U000e007f]*)+"
)
LETTER = rf"(?:(?!{letters_of(*UNSPACED)})[\p{{L}}\p{{M}}\u200c\u200d])"
# What alignments are made of: a number, a word, or any other character. In the output, "don't" is one word.
UNIT = regex.compile(rf"\d+|{LETTER}+|\S\p{{M}}*")
OUTPUT_UNIT = regex.compile(rf"\d+|{LETTER}+(?:['’]{LETTER}+)*|\S\p{{M}}*")

_OTHER_SCRIPTS = "other"
_RARE_SCRIPT = 0.01  # of the letters
_SAMPLE = 20_000  # sentences


class Alphabet(NamedTuple):
    """What a model's training sources are written with."""

    scripts: tuple[str, ...]
    marks: str  # the apostrophes and quotation marks that they use, commonest first
    keeps_numbers: bool = True  # whether their translations mostly write a number as they do

    @classmethod
    def of(cls, sources: Sequence[str], targets: Sequence[str] = ()) -> Self:
        characters = Counter("".join(evenly(sources, _SAMPLE)))
        scripts: Counter[str] = Counter()
        for character, count in characters.items():
            if character.isalpha():
                scripts[next((x for x in SCRIPTS if letter_pattern(x).match(character)), _OTHER_SCRIPTS)] += count
        marks = ""
        for kind in (APOSTROPHES, QUOTES):
            most = max(characters[mark] for mark in kind)
            marks += "".join(mark for mark, count in characters.most_common() if mark in kind and count > most / 20)
        pairs = zip(evenly(sources, _SAMPLE), evenly(targets, _SAMPLE), strict=False)
        kept = [number in target for source, target in pairs for number in regex.findall(r"\d+", source)]
        common = [script for script, count in scripts.items() if count >= _RARE_SCRIPT * scripts.total()]
        return cls(tuple(sorted(common)), marks, len(kept) < 20 or sum(kept) >= len(kept) / 2)

    def joined(self, other: Self) -> Self:
        scripts, marks = sorted({*self.scripts, *other.scripts}), dict.fromkeys(self.marks + other.marks)
        return type(self)(tuple(scripts), "".join(marks), self.keeps_numbers)

    @property
    def foreign(self) -> "regex.Pattern[str]":
        """Matches a stretch of words in the scripts that it all but lacks."""
        return _foreign(self.scripts)


@cache
def _foreign(scripts: tuple[str, ...]) -> "regex.Pattern[str]":
    known = {*scripts, *(("Hani", "Jpan", "Kore") if {"Jpan", "Kore"} & {*scripts} else ())}
    letters = letters_of(*(known - {_OTHER_SCRIPTS}), "Zyyy", "Zinh")
    among = letters_of(*SCRIPTS) if _OTHER_SCRIPTS in known else r"\p{L}"
    word = rf"(?:(?!{letters})(?=\p{{L}}){among}\p{{M}}*)+"
    return regex.compile(rf"{word}(?:[ '’\-.,&]{{1,3}}{word})*")


def find_spans(text: str, alphabet: Alphabet, with_numbers: bool = True) -> list[tuple[int, int]]:
    """Where each begins and ends, in order."""
    spans = [match.span() for match in SPAN.finditer(text) if with_numbers or not match["number"]]
    if alphabet.foreign.search(text):
        masked = SPAN.sub(lambda match: "\0" * len(match[0]), text)
        spans = sorted(spans + [match.span() for match in alphabet.foreign.finditer(masked)])
    return spans


def with_replaced(text: str, old: str, new: str) -> str | None:
    """The first time that it stands as a whole, or None if it never does."""
    start = -1
    while (start := text.find(old, start + 1)) >= 0:
        end = start + len(old)
        if not any(
            len(edge) == 2 and UNIT.fullmatch(edge) for edge in (text[start - 1 : start + 1], text[end - 1 : end + 1])
        ):
            return text[:start] + new + text[end:]
    return None
