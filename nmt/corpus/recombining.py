"""New pairs from a corpus's word alignment: stretches of its pairs, and its pairs with stretches swapped for others.

From a few thousand pairs a model learns whole sentences by heart. These teach it that their parts translate alone.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nmt.corpus.aligner import aligned_pairs, stem
from nmt.corpus.pairs import Corpus
from nmt.text.spans import OUTPUT_UNIT

_LONGEST_PART, _LONGEST_SWAP = 12, 4  # words; without spaces, characters
_TRIES = 4  # stretches of a sentence that are drawn to be swapped, of which some are too long or overlap
_FROM_DICTIONARY = 0.3  # the share of single words that are swapped for a dictionary's entry, if there is one
_SHORTEST_ENTRY = 4  # characters; a shorter word is mostly grammar, and no entry could stand for it

Pair = tuple[str, str]


class _Stretch(NamedTuple):
    """Words of a source and of its target that are linked to each other and to no others.

    The places count characters.
    """

    source: slice
    target: slice
    words: int  # of the source
    context: str  # the stem before it, or nothing at the start


def recombined_pairs(corpus: Corpus, count: int, rng: random.Random, dictionary: Sequence[Pair] = ()) -> Corpus:
    """Returns `count` pairs, half of them stretches and half with swaps.

    A `dictionary`'s entries are swapped in too.
    """
    aligned = [(pair, stretches) for pair, stretches in _with_stretches(corpus) if stretches]
    if not aligned:  # nothing could be aligned, so the pairs stand for themselves
        return corpus.select(rng.choices(range(len(corpus)), k=count))
    # Stretches that are as long and follow the same word mostly play the same part in their sentences.
    alike: dict[tuple[str, int], list[Pair]] = defaultdict(list)
    for pair, stretches in aligned:
        for stretch in stretches:
            if stretch.words <= _LONGEST_SWAP:
                alike[stretch.context, stretch.words].append(_text_of(stretch, pair))

    def replacement(stretch: _Stretch) -> Pair:
        is_a_content_word = stretch.words == 1 and stretch.source.stop - stretch.source.start >= _SHORTEST_ENTRY
        if dictionary and stretch.context and is_a_content_word and rng.random() < _FROM_DICTIONARY:
            return rng.choice(dictionary)
        return rng.choice(alike[stretch.context, stretch.words])

    pairs = []
    for number, (pair, stretches) in enumerate(rng.choices(aligned, k=count)):
        if number % 2:
            pairs.append(_text_of(rng.choice(stretches), pair))
        else:
            pairs.append(_swapped(pair, [(stretch, replacement(stretch)) for stretch in _to_swap(stretches, rng)]))
    return Corpus([source for source, _ in pairs], [[target for _, target in pairs]])


def dictionary_entries(corpus: Corpus) -> list[Pair]:
    """Returns the pairs that are a word or a short phrase, with no stop."""

    def is_entry(text: str) -> bool:
        return len(text) < 50 and len(OUTPUT_UNIT.findall(text)) <= _LONGEST_SWAP and text[-1] not in ".!?。！？"

    return [pair for pair in zip(corpus.sources, corpus.targets, strict=True) if all(map(is_entry, pair))]


def _with_stretches(corpus: Corpus) -> Iterator[tuple[Pair, list[_Stretch]]]:
    for source, target, links in aligned_pairs(corpus):
        stretches = [
            _Stretch(
                slice(source.spans[a][0], source.spans[b][1]),
                slice(target.spans[c][0], target.spans[d][1]),
                b - a + 1,
                stem(source.words[a - 1]) if a else "",
            )
            for a, b, c, d in _consistent(links)
            if b > a or source.words[a][0].isalnum()
        ]
        yield (source.text, target.text), stretches


def _consistent(links: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
    """Yields the first and last source word and target word of each block that no link leaves (Och and Ney, 2004)."""
    linked = [np.flatnonzero(row).tolist() for row in links]
    up_to_column = [0, *links.sum(axis=0).cumsum().tolist()]
    for first in (word for word, columns in enumerate(linked) if columns):
        low, high, inside = len(up_to_column), 0, 0
        for last in range(first, min(first + _LONGEST_PART, len(linked))):
            if columns := linked[last]:
                low, high, inside = min(low, columns[0]), max(high, columns[-1]), inside + len(columns)
                if up_to_column[high + 1] - up_to_column[low] == inside and high - low <= 2 * (last - first + 1):
                    yield first, last, low, high


def _text_of(stretch: _Stretch, pair: Pair) -> Pair:
    return pair[0][stretch.source], pair[1][stretch.target]


def _to_swap(stretches: list[_Stretch], rng: random.Random) -> list[_Stretch]:
    """Draws a few short stretches that overlap on neither side."""
    chosen: list[_Stretch] = []
    for new in rng.sample(stretches, min(_TRIES, len(stretches))):
        sides = [(ours, theirs) for old in chosen for ours, theirs in zip(new[:2], old[:2], strict=True)]
        if new.words <= _LONGEST_SWAP and all(a.stop <= b.start or b.stop <= a.start for a, b in sides):
            chosen.append(new)
    return chosen


def _swapped(pair: Pair, swaps: list[tuple[_Stretch, Pair]]) -> Pair:
    def with_replaced(text: str, changes: list[tuple[slice, str]]) -> str:
        for place, new in sorted(changes, key=lambda change: -change[0].start):
            text = text[: place.start] + new + text[place.stop :]
        return text

    source = with_replaced(pair[0], [(stretch.source, new[0]) for stretch, new in swaps])
    return source, with_replaced(pair[1], [(stretch.target, new[1]) for stretch, new in swaps])
