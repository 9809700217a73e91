"""Which words of one side go with which words of the other, by how often they stand in the same pair."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

Lines = Sequence[Sequence[str]]  # each with its distinct words

_FEWEST_USES = 3  # a rarer word says too little
_CELLS_AT_ONCE = 10_000_000


class Cooccurrences:
    """Counts the lines that have each word, and each two words of opposite sides.

    A side's words are numbered from 1, commonest first. 0 stands for padding, and for a word that is too rare.
    """

    def __init__(self, first: Lines, second: Lines, most_words: int | None = None) -> None:
        width = max((len(line) for side in (first, second) for line in side), default=0) or 1
        counts = [Counter(word for line in side for word in line).most_common(most_words) for side in (first, second)]
        self.words = [["", *(word for word, uses in side if uses >= _FEWEST_USES)] for side in counts]
        self.ids = [word_ids(side, words[1:], width) for side, words in zip((first, second), self.words, strict=True)]
        self.alone = [np.bincount(ids.ravel(), minlength=1) for ids in self.ids]

    def pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the ids of each two words that occur together, one array a side, and how often they do."""
        first, second = self.ids
        columns, cells = len(self.words[1]), []
        for rows in np.array_split(np.arange(len(first)), first.size * first.shape[1] // _CELLS_AT_ONCE + 1):
            a, b = first[rows, :, None].astype(np.int64), second[rows, None, :]
            cells.append((a * columns + b)[(a > 0) & (b > 0)])
        cell, together = np.unique(np.concatenate(cells), return_counts=True)
        return cell // columns, cell % columns, together


def word_ids(lines: Lines, words: Sequence[str], width: int) -> np.ndarray:
    """Returns [lines, width]: each word's place among `words`, counted from 1, or 0."""
    numbers = {word: number for number, word in enumerate(words, start=1)}
    ids = np.zeros((len(lines), width), np.int32)
    for row, line in enumerate(lines):
        ids[row, : len(line)] = [numbers.get(word, 0) for word in line]
    return ids
