"""Cutting sentences of like length into batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from nmt.config.schema import DataConfig
from nmt.text.tokenizers import Sequences

# A training batch may hold this many source × target positions for each pair or token it is meant to have. Attention
# keeps a vector for each position, so batches of very long pairs shrink.
_POSITIONS_PER_PAIR = 64 * 64
_POSITIONS_PER_TOKEN = 128


@dataclass  # not frozen, since Lightning rebuilds batches field by field
class Batch:
    """Source and target ids to train on. Each sentence ends with EOS, and is then filled up with PAD."""

    source: Tensor  # [B, S]
    target: Tensor  # [B, T]
    weight: float  # makes each token count equally, over all ranks and accumulated batches
    pairs: int  # over all ranks
    tokens: int
    step_tokens: int  # over the accumulated batches too

    def to(self, device: torch.device) -> "Batch":
        early = device.type == "cuda"  # on MPS such a copy may read memory that has been freed since
        source, target = (ids.to(device, non_blocking=early) for ids in (self.source, self.target))
        return replace(self, source=source, target=target)


@dataclass(frozen=True)
class TrainingPairs:
    """All training pairs as ids."""

    sources: Sequences
    targets: Sequences
    kept: np.ndarray  # the main corpus's rows within the length limits
    subword_dropout: float = 0.0
    halves: tuple[np.ndarray, ...] = ()  # for subword dropout, one table a side
    shares: tuple[tuple[np.ndarray, int], ...] = ()  # of several corpora: each one's rows, and its count in an epoch

    def rows(self, rng: np.random.Generator) -> np.ndarray:
        """Returns one epoch's rows, shuffled.

        A share is drawn evenly from short to long, so every epoch fits the same cuts.
        """
        drawn = []
        for rows, count in self.shares:
            by_length = _by_length(rng.permutation(rows), self.sources, self.targets)
            drawn.append(by_length[(np.arange(count) * len(rows) + rng.integers(len(rows))) // count])
        return rng.permutation(np.concatenate(drawn) if drawn else self.kept)

    def sample(self, rng: np.random.Generator) -> tuple[Sequences, Sequences]:
        """Returns one epoch's sources and targets, after any subword dropout."""
        if not self.subword_dropout:
            return self.sources, self.targets
        return (
            self.sources.with_pieces_split(self.halves[0], self.subword_dropout, rng),
            self.targets.with_pieces_split(self.halves[1], self.subword_dropout, rng),
        )


class TrainingBatches(Dataset[Batch]):
    """One rank's share of every batch, by epoch and number. The order depends on the seed and the epoch alone.

    Pairs are sorted by length with ties broken at random, so batch sizes and their number never change: Lightning
    asks for the length once, and ranks with unequal counts hang.
    """

    def __init__(
        self, pairs: TrainingPairs, config: DataConfig, seed: int, rank: int = 0, ranks: int = 1, accumulate: int = 1
    ) -> None:
        self.pairs, self.seed, self.rank, self.ranks, self.accumulate = pairs, seed, rank, ranks, accumulate
        order = _by_length(pairs.rows(np.random.default_rng(seed)), pairs.sources, pairs.targets)
        self._cuts = _cuts(pairs.sources.lengths[order], pairs.targets.lengths[order], config)
        self._epoch: int | None = None

    def __len__(self) -> int:
        return len(self._cuts) + 1

    def __getitem__(self, place: tuple[int, int]) -> Batch:
        epoch, number = place
        if epoch != self._epoch:
            self._deal(epoch)
        rows, first_of_step = self._batches[number], number - number % self.accumulate
        step_tokens = sum(self._tokens[first_of_step : first_of_step + self.accumulate])
        share = rows[self.rank :: self.ranks]
        # DDP divides the gradients by the ranks, and Lightning by the accumulated batches.
        weight = int(self._targets.lengths[share].sum()) * self.ranks * self.accumulate / step_tokens
        if not len(share):  # fewer pairs than ranks: this rank still steps, with no weight
            share = rows[:1]
        source = torch.from_numpy(self._sources.padded(share)[0])
        target = torch.from_numpy(self._targets.padded(share)[0])
        return Batch(source, target, weight, len(rows), self._tokens[number], step_tokens)

    def _deal(self, epoch: int) -> None:
        rng = np.random.default_rng([self.seed, epoch])
        self._sources, self._targets = self.pairs.sample(rng)
        buckets = np.split(_by_length(self.pairs.rows(rng), self._sources, self._targets), self._cuts)
        self._batches = [buckets[index] for index in rng.permutation(len(buckets))]
        self._tokens = [int(self._targets.lengths[rows].sum()) for rows in self._batches]
        self._epoch = epoch


class _ResumableOrder(DistributedSampler[Any]):
    """Counts through an epoch from where it stopped. Lightning leaves a sampler of this kind alone under DDP."""

    def __init__(self, batches: TrainingBatches) -> None:
        super().__init__(batches, num_replicas=1, rank=0, shuffle=False)
        self.position = 0

    def __iter__(self) -> Iterator[tuple[int, int]]:
        for number in range(self.position, len(self)):
            self.position = number + 1
            yield self.epoch, number
        self.position = 0

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch, self.position = epoch, 0


class TrainingLoader(DataLoader[Batch]):
    """A loader whose place Lightning keeps in checkpoints, so that a run resumes in the middle of an epoch."""

    def __init__(self, batches: TrainingBatches) -> None:
        self._order = _ResumableOrder(batches)
        super().__init__(batches, None, sampler=self._order, collate_fn=_as_it_is, generator=torch.Generator())

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self._order.epoch, "position": self._order.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._order.epoch, self._order.position = state["epoch"], state["position"]


def loader_of(batches: Sequence[Any]) -> DataLoader[Any]:
    """Returns a loader for batches that are ready, and are this rank's share already."""
    dataset: Any = batches
    in_order: DistributedSampler[int] = DistributedSampler(dataset, num_replicas=1, rank=0, shuffle=False)
    return DataLoader(dataset, None, sampler=in_order, collate_fn=_as_it_is, generator=torch.Generator())


def _as_it_is(batch: Any) -> Any:
    return batch


def _by_length(rows: np.ndarray, sources: Sequences, targets: Sequences) -> np.ndarray:
    # Source lengths run up and down in turn, so that a batch which spans two target lengths stays even.
    target_lengths = targets.lengths[rows]
    source_order = np.where(target_lengths % 2, -sources.lengths[rows], sources.lengths[rows])
    return rows[np.lexsort((source_order, target_lengths))]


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
