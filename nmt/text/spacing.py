"""Putting word tokens back together as text."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import regex

WORD = regex.compile(r"[\p{L}\p{N}\p{M}_\u200c\u200d]+")  # Hindi and Persian need the marks and the joiners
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


def spaces_by_rule(tokens: Sequence[str]) -> list[bool]:
    """Whether ordinary writing has a space between each token and the next."""
    text = SURPLUS_SPACES.sub("", SINGLE_QUOTATION.sub(r"\1'\2'", " ".join(tokens)))
    return spaces_in(QUOTATION.sub(r"\1\2\3", text), tokens)


def spaces_in(text: str, tokens: Sequence[str]) -> list[bool]:
    """Whether `text`, which consists of these tokens, has a space between each and the next."""
    spaces, position = [], 0
    for token in tokens:
        start = text.index(token, position)
        spaces.append(start > position)
        position = start + len(token)
    return spaces[1:]


def spaces_between(tokens: Sequence[str], habits: Mapping[str, bool]) -> list[bool]:
    """By the corpus's habits where it has any, and else by rule."""
    spaces = spaces_by_rule(tokens)
    for place, (left, right) in enumerate(pairwise(tokens)):
        for context in _contexts(left, right):
            spaces[place] = habits.get(context, spaces[place])
    return spaces


def learn_habits(sentences: Iterable[tuple[str, list[str]]]) -> dict[str, bool]:
    """From texts and their tokens: the contexts in which always or never having a space is right more often than the
    rules are, such as `+` inside a Wixarika word, or `?` after a space in French.
    """
    gaps: Counter[tuple[str, str, bool, bool]] = Counter()
    for text, tokens in sentences:
        for (left, right), true, ruled in zip(
            pairwise(tokens), spaces_in(text, tokens), spaces_by_rule(tokens), strict=True
        ):
            if not (WORD.match(left) and WORD.match(right)):
                gaps[left, right, true, ruled] += 1
    habits: dict[str, bool] = {}
    for level in range(2):
        gains: Counter[tuple[str, bool]] = Counter()  # how many more gaps each habit would get right
        for (left, right, true, ruled), count in gaps.items():
            contexts = _contexts(left, right)
            so_far = habits.get(contexts[0], ruled)
            gains[contexts[level], not so_far] += count if so_far != true else -count
        habits |= {context: space for (context, space), gain in reversed(gains.most_common()) if gain > 1}
    return habits


def _contexts(left: str, right: str) -> tuple[str, str]:
    """The wider one first, in which `a` stands for any word."""
    return f"{'a' if WORD.match(left) else left}|{'a' if WORD.match(right) else right}", f"{left} {right}"
