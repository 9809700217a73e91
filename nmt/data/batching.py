"""Cutting sentences of like length into batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nmt.config.schema import DataConfig
from nmt.data.sequences import Sequences
from nmt.text.symbols import PAD

# A training batch may hold this many source × target positions for each pair or token it is meant to have. Attention
# keeps a vector for each position, so batches of very long pairs shrink.
_POSITIONS_PER_PAIR = 64 * 64
_POSITIONS_PER_TOKEN = 128


@dataclass  # not frozen, since Lightning rebuilds batches field by field
class Batch:
    source: Tensor  # [B, S]
    source_lengths: Tensor  # [B]; stays on the host
    target: Tensor  # [B, T]
    scored: Tensor  # where the real tokens are in target.flatten(); found here so that the step need not wait for it
    loss_scale: float  # turns this share's summed loss into the mean over all ranks and accumulated batches
    pairs: int  # over all ranks
    tokens: int
    step_tokens: int  # over the accumulated batches too

    def to(self, device: torch.device) -> "Batch":
        names = ("source", "target", "scored")
        early = device.type == "cuda"  # on MPS such a copy may read memory that has been freed since
        return replace(self, **{name: getattr(self, name).to(device, non_blocking=early) for name in names})


@dataclass(frozen=True)
class TrainingPairs:
    sources: Sequences
    targets: Sequences
    kept: np.ndarray  # the main corpus's rows within the length limits
    subword_dropout: float = 0.0
    halves: tuple[np.ndarray, ...] = ()  # for subword dropout, one table a side
    shares: tuple[tuple[np.ndarray, int], ...] = ()  # of several corpora: each one's rows, and its count in an epoch

    def rows(self, random: np.random.Generator) -> np.ndarray:
        """One epoch's, shuffled. A share is drawn evenly from short to long, so that every epoch fits the same cuts."""
        drawn = [
            _by_length(random.permutation(rows), self.sources, self.targets)[
                (np.arange(count) * len(rows) + random.integers(len(rows))) // count
            ]
            for rows, count in self.shares
        ]
        return random.permutation(np.concatenate(drawn) if drawn else self.kept)

    def sample(self, random: np.random.Generator) -> tuple[Sequences, Sequences]:
        if not self.subword_dropout:
            return self.sources, self.targets
        return (
            self.sources.with_pieces_split(self.halves[0], self.subword_dropout, random),
            self.targets.with_pieces_split(self.halves[1], self.subword_dropout, random),
        )


class TrainingBatches:
    """One rank's share of every batch, in an order that depends on the seed and the epoch alone.

    Pairs are sorted by length with ties broken at random, so batch sizes and their number never change: Lightning
    asks for the length once, and ranks with unequal counts hang.
    """

    def __init__(
        self, pairs: TrainingPairs, config: DataConfig, seed: int, rank: int = 0, ranks: int = 1, accumulate: int = 1
    ) -> None:
        self.pairs, self.seed, self.rank, self.ranks, self.accumulate = pairs, seed, rank, ranks, accumulate
        order = _by_length(pairs.rows(np.random.default_rng(seed)), pairs.sources, pairs.targets)
        self._cuts = _cuts(pairs.sources.lengths[order], pairs.targets.lengths[order], config)
        self._epoch = self._position = 0

    def __len__(self) -> int:
        return len(self._cuts) + 1

    def __iter__(self) -> Iterator[Batch]:
        random = np.random.default_rng([self.seed, self._epoch])
        sources, targets = self.pairs.sample(random)
        buckets = np.split(_by_length(self.pairs.rows(random), sources, targets), self._cuts)
        batches = [buckets[index] for index in random.permutation(len(buckets))]
        tokens = np.array([targets.lengths[rows].sum() for rows in batches])
        for index in range(self._position, len(batches)):
            first = index - index % self.accumulate
            self._position = index + 1
            yield self._share(batches[index], sources, targets, int(tokens[first : first + self.accumulate].sum()))
        self._position = 0

    def _share(self, rows: np.ndarray, sources: Sequences, targets: Sequences, step_tokens: int) -> Batch:
        scale = self.ranks * self.accumulate / step_tokens  # DDP divides by the one, and Lightning by the other
        own = rows[self.rank :: self.ranks]
        if not len(own):  # fewer pairs than ranks: this rank still steps, with no weight
            own, scale = rows[:1], 0.0
        (source, lengths), (target, _) = (map(torch.from_numpy, side.padded(own)) for side in (sources, targets))
        scored = (target.flatten() != PAD).nonzero().squeeze(1)
        tokens = int(targets.lengths[rows].sum())
        return Batch(source, lengths, target, scored, scale, len(rows), tokens, step_tokens)

    @property
    def sampler(self) -> "TrainingBatches":
        """Lightning calls `set_epoch` on a loader's sampler."""
        return self

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._epoch, self._position = epoch, 0

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self._epoch, "position": self._position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._epoch, self._position = state["epoch"], state["position"]


def _by_length(rows: np.ndarray, sources: Sequences, targets: Sequences) -> np.ndarray:
    # Source lengths run up and down in turn, so that a batch which spans two target lengths stays even.
    target_lengths = targets.lengths[rows]
    return rows[np.lexsort((sources.lengths[rows] * (-1) ** target_lengths, target_lengths))]


def _cuts(source_lengths: np.ndarray, target_lengths: np.ndarray, config: DataConfig) -> list[int]:
    budget = config.batch_tokens
    positions = budget * _POSITIONS_PER_TOKEN if budget else config.batch_size * _POSITIONS_PER_PAIR
    cuts, size, widest = [], 0, 0
    for index, (source, target) in enumerate(zip(source_lengths.tolist(), target_lengths.tolist(), strict=True)):
        widest = max(widest, source)
        full = (size + 1) * target > budget if budget else size == config.batch_size
        if size and (full or (size + 1) * max(widest, 16) * max(target, 16) > positions):
            cuts.append(index)
            size, widest = 0, source
        size += 1
    return cuts
