"""Putting word tokens back together as text."""

from collections.abc import Sequence

import regex

# Each pattern matches spaces that ordinary writing does not have.
SURPLUS_SPACES = regex.compile(
    "|".join(
        [
            r" (?=[%…\p{Terminal_Punctuation}\p{Pe}])",  # full stops, commas and their kin, in every script
            r" (?=་)|(?<=་) ",  # Tibetan's mark between syllables
            r"(?<=[¿¡#\p{Ps}]) ",
            r"(?<=\p{Sc}) (?=\d)",  # $3
            r"(?<=\d [.:]) (?=\d)",  # 3.50, 2:30
            r"(?<=\d ,) (?=\d{1,3}\b)",  # 1,000 and 3,50, but not "may 5, 1990"
            r"(?<=\b\p{L} \.) (?=\p{L} \.)",  # p.m.
            r"(?<=\w) (?=[-/] \w)|(?<=\w [-/]) (?=\w)",  # well-known
            r"(?<=\w) (?='(?: |$))",
            r"(?<=\w ') (?=(?:s|t|d|m|re|ve|ll)\b)",  # don't, james's
            r"(?<=\w ')(?<!\ws '|\bpo ') (?=\w)",  # l'amico, but "the boys' room" and "un po' di"
            r" (?=[。、」』])|(?<=[。、「『]) ",
        ]
    )
)
# Two marks that cannot be apostrophes: no English ending follows, and no word that elision cuts short comes before.
_LONE = r"(?<!\b(?:[cdjlmnst]|qu|un|po|dov|com|anch|senz|quest|\w*[a-u]ll) )'(?! (?:s|t|d|m|re|ve|ll|clock)\b)"
SINGLE_QUOTATION = regex.compile(rf"(^|(?<!s) ){_LONE} ([^']+?) {_LONE}")
QUOTATION = regex.compile(r'(["“„«]) (.*?) ?(["”“»]|$)')


def join_words(tokens: Sequence[str]) -> str:
    text = SURPLUS_SPACES.sub("", SINGLE_QUOTATION.sub(r"\1'\2'", " ".join(tokens)))
    return QUOTATION.sub(r"\1\2\3", text)
