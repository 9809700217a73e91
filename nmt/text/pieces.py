"""Grouping a model's tokens into the words that a reader sees."""

from collections.abc import Sequence

import regex

from nmt.text.scripts import UNSPACED, letters_of
from nmt.text.subwords import SPACE, spelt
from nmt.text.symbols import EOS, SYMBOLS

# Where there are no spaces between words, each piece counts as one.
IN_A_WORD = regex.compile(rf"(?!{letters_of(*UNSPACED)})[\p{{L}}\p{{N}}\p{{M}}'’]")
_FIRST_BYTE, _LATER_BYTE = regex.compile("<0x[C-F][0-9A-F]>"), regex.compile("<0x[89AB][0-9A-F]>")


def words_of(tokens: Sequence[str]) -> list[tuple[str, list[int]]]:
    """Each word or mark, and the places of its tokens. A word model's tokens are words already."""
    if not any(token.startswith(SPACE) for token in tokens):
        return [(token, [place]) for place, token in enumerate(tokens)]
    characters: list[list[int]] = []  # the bytes of one character stay together
    for place, token in enumerate(tokens):
        if characters and _LATER_BYTE.fullmatch(token) and _FIRST_BYTE.fullmatch(tokens[characters[-1][0]]):
            characters[-1].append(place)
        else:
            characters.append([place])
    words: list[tuple[str, list[int]]] = []
    for places in characters:
        text, (last, earlier) = spelt([tokens[place] for place in places]), words[-1] if words else ("", [])
        in_word = IN_A_WORD.match(last[-1:]) and IN_A_WORD.match(text)
        if (last.isspace() or in_word) and text != SYMBOLS[EOS]:
            words[-1] = last + text, earlier + places
        else:
            words.append((text, places))
    return [(text.strip(), places) for text, places in words]
