"""Word alignment: which words of a pair translate each other.

It is IBM model 2 with a prior that favours the diagonal (Dyer et al., 2013), run in both directions. A *cell* is one
source word with one target word of the same pair. All pairs' cells stand in one flat array, so a round is a few sums.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nmt.corpus.pairs import Corpus
from nmt.text import evenly
from nmt.text.spans import OUTPUT_UNIT

_LONGEST_SENTENCE = 120  # words; without spaces, characters
_STEM = 5  # characters, which a word's other forms mostly share
_ROUNDS = 6
_PULL = 3.0  # towards the diagonal
_UNALIGNED = 0.08  # the chance that a word translates nothing
_SPARSENESS = 0.05  # of the Dirichlet prior, which keeps a rare word from claiming all the words around it
_LINKED = 0.4  # the least chance of a link, on average over both directions
_OFTEN, _MOST_SOURCES = 0.1, 4  # the share of a token's uses that makes a source likely, and how many are kept
MOST_CELLS = 15_000_000  # source words times target words, over all the pairs that are aligned


class Words(NamedTuple):
    """A sentence, cut into words."""

    text: str
    spans: list[tuple[int, int]]  # in characters
    words: list[str]

    @classmethod
    def of(cls, text: str) -> "Words":
        spans = [word.span() for word in OUTPUT_UNIT.finditer(text)]
        return cls(text, spans, [text[start:end] for start, end in spans])


def aligned_pairs(corpus: Corpus, most_cells: int = MOST_CELLS) -> Iterator[tuple[Words, Words, np.ndarray]]:
    """Yields each pair with its links. Time and memory grow with the cells, so a large corpus gives an even sample."""
    rows = evenly(range(len(corpus)), most_cells // 100)
    pairs = [(Words.of(corpus.sources[row]), Words.of(corpus.targets[row])) for row in rows]
    pairs = [pair for pair in pairs if all(0 < len(side.words) <= _LONGEST_SENTENCE for side in pair)]
    if not pairs:
        return
    cells = sum(len(source.words) * len(target.words) for source, target in pairs)
    sources, targets = zip(*evenly(pairs, len(pairs) * most_cells // cells), strict=True)
    links = align(*([list(map(stem, sentence.words)) for sentence in side] for side in (sources, targets)))
    yield from zip(sources, targets, links, strict=True)


def likely_sources(pairs: Sequence[tuple[list[int], list[int]]], vocabulary: int) -> np.ndarray:
    """Returns [vocabulary, some]: the source ids that each target id is often linked to, filled up with -1."""
    pairs = [(source, target) for source, target in pairs if source and target]
    cells = sum(len(source) * len(target) for source, target in pairs)
    pairs = evenly(pairs, len(pairs) * MOST_CELLS // max(cells, 1))
    links: Counter[tuple[int, int]] = Counter()
    for (source, target), linked in zip(pairs, align(*zip(*pairs, strict=True)) if pairs else [], strict=True):
        links.update((source[i], target[j]) for i, j in zip(*linked.nonzero(), strict=True))
    uses = Counter(token for _, target in pairs for token in target)
    table, filled = np.full((vocabulary, _MOST_SOURCES), -1), np.zeros(vocabulary, int)
    for (read, written), count in links.most_common():
        if count > _OFTEN * (uses[written] + 1) and filled[written] < _MOST_SOURCES:
            table[written, filled[written]] = read
            filled[written] += 1
    return table


def stem(word: str) -> str:
    return word.lower()[:_STEM]


def align(sources: Sequence[Sequence[Hashable]], targets: Sequence[Sequence[Hashable]]) -> list[np.ndarray]:
    """Returns, for each pair of lists of stems or ids, [source words, target words]: whether the two are linked."""
    sizes = np.array([(len(source), len(target)) for source, target in zip(sources, targets, strict=True)])
    cells = sizes.prod(axis=1)
    pair = np.repeat(np.arange(len(sizes)), cells)
    places = np.divmod(np.arange(cells.sum()) - (cells.cumsum() - cells)[pair], sizes[pair, 1])
    # For each side, each cell's word among all that side's words, and its stem's number.
    words = [(lengths.cumsum() - lengths)[pair] + place for lengths, place in zip(sizes.T, places, strict=True)]
    stems = [_numbered(side) for side in (sources, targets)]
    distance = np.abs((places[0] + 0.5) / sizes[pair, 0] - (places[1] + 0.5) / sizes[pair, 1])
    nearness = np.exp(-_PULL * distance)
    # The table of translations has an entry only for two stems that meet in some pair.
    width = stems[1].max() + 1
    entries, entry = np.unique(stems[0][words[0]] * width + stems[1][words[1]], return_inverse=True)
    forward = _chances(entry, entries // width, words[1], stems[1], nearness)
    backward = _chances(entry, entries % width, words[0], stems[0], nearness)
    links = np.split((forward + backward) / 2 > _LINKED, cells.cumsum()[:-1])
    return [linked.reshape(size) for linked, size in zip(links, sizes.tolist(), strict=True)]


def _numbered(sentences: Sequence[Sequence[Hashable]]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(word, len(numbers)) for words in sentences for word in words], np.int64)


def _chances(
    entry: np.ndarray, given: np.ndarray, word: np.ndarray, stems: np.ndarray, nearness: np.ndarray
) -> np.ndarray:
    """Returns, for each cell, the chance that its `word` comes from its word on the other side.

    `given` has that other side's stem for each entry of the table, and `stems` has the stem of each `word`.
    """
    prior = (1 - _UNALIGNED) * nearness / np.bincount(word, nearness)[word]
    table, from_nothing = np.ones(len(given)), np.ones(stems.max() + 1)
    for _ in range(_ROUNDS):
        weights, unaligned = prior * table[entry], _UNALIGNED * from_nothing[stems]
        totals = np.bincount(word, weights, len(stems)) + unaligned
        chances = weights / totals[word]
        counts, unaligned_counts = (
            np.bincount(entry, chances) + _SPARSENESS,
            np.bincount(stems, unaligned / totals) + _SPARSENESS,
        )
        table = _discounted(counts) / _discounted(np.bincount(given, counts))[given]
        from_nothing = _discounted(unaligned_counts) / _discounted(unaligned_counts.sum())
    return chances


def _discounted(counts: np.ndarray) -> np.ndarray:
    """Returns exp(digamma(count)), which variational Bayes uses for a count. It is about a half less, or near zero."""
    shifted = counts + 3
    return (shifted - 0.5 + 1 / (24 * shifted - 12)) * np.exp(-1 / counts - 1 / (counts + 1) - 1 / (counts + 2))
