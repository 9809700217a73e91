"""Token ids in two flat arrays, however many sentences there are."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from nmt.text.symbols import EOS, PAD


@dataclass(frozen=True)
class Sequences:
    ids: np.ndarray  # all sentences end to end, each closed by EOS
    offsets: np.ndarray  # sentence i is ids[offsets[i] : offsets[i + 1]]

    @classmethod
    def of(cls, sentences: Iterable[Sequence[int]]) -> Self:
        ids, offsets = array("i"), array("q", [0])
        for sentence in sentences:
            ids.extend(sentence)
            ids.append(EOS)
            offsets.append(len(ids))
        return cls(np.asarray(ids), np.asarray(offsets))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def padded(self, rows: np.ndarray, longest: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Ids [rows, length] and lengths [rows]. Sentences over `longest` tokens are cut, and keep their EOS."""
        lengths = self.lengths[rows] if longest is None else self.lengths[rows].clip(max=longest + 1)
        columns = np.arange(lengths.max())
        ids = np.where(columns < lengths[:, None], self.ids.take(self.offsets[rows, None] + columns, mode="clip"), PAD)
        ids[np.arange(len(rows)), lengths - 1] = EOS
        return ids.astype(np.int64), lengths

    def with_pieces_split(self, halves: np.ndarray, chance: float, random: np.random.Generator) -> "Sequences":
        """Subword dropout: undoes each piece's merge with this chance, then its halves' merges, and so on."""
        ids, offsets = self.ids, self.offsets
        fresh = np.ones(len(ids), bool)
        while (split := fresh & (halves[ids, 0] != PAD) & (random.random(len(ids)) < chance)).any():
            offsets = offsets + np.concatenate([[0], split.cumsum()])[offsets]
            fresh = split.repeat(split + 1)
            ids, parents = ids.repeat(split + 1), ids[split]
            ids[fresh] = halves[parents].ravel()
        return Sequences(ids, offsets)
