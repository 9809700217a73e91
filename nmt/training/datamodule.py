import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule

from nmt.config.limits import MAX_SENTENCE_TOKENS
from nmt.config.schema import Config
from nmt.data.batching import Batch, TrainingBatches, TrainingPairs
from nmt.data.corpus import Corpus
from nmt.data.sequences import Sequences
from nmt.data.splits import Splits, load_splits
from nmt.errors import InputError
from nmt.evaluation.translating import ReferencedBatch, referenced_batches
from nmt.text.normalize import sentence_hashes
from nmt.text.subwords import SubwordTokenizer
from nmt.text.tokenizers import Tokenizers

log = logging.getLogger(__name__)


class TranslationDataModule(LightningDataModule):
    """Reads the corpus on first use. Tokenizers are learnt from the train split, unless they are given.

    With the `fingerprint` of an earlier run, the splits must be that run's.
    """

    def __init__(
        self, config: Config, tokenizers: Tokenizers | None = None, fingerprint: dict[str, str] | None = None
    ) -> None:
        super().__init__()
        self.config = config
        self._given_tokenizers, self._expected = tokenizers, fingerprint

    @cached_property
    def tokenizers(self) -> Tokenizers:
        train = self.splits.train
        return self._given_tokenizers or Tokenizers.train(train.sources, train.targets, self.config.tokenizer)

    def train_dataloader(self) -> "_Loader":
        accumulate = self.trainer.accumulate_grad_batches if self.trainer else 1
        return TrainingBatches(self.pairs, self.config.data, self.config.seed, *self._place(), accumulate)

    def val_dataloader(self) -> "_Loader":
        return self._scored_batches(self.splits.val, beam_size=1)

    def test_dataloader(self) -> "_Loader":
        return self._scored_batches(self.splits.test, self.config.search.beam_size)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch.to(device) if isinstance(batch, Batch) else batch

    @cached_property
    def splits(self) -> Splits:
        return load_splits(self.config.data, self._expected)

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return self.splits.fingerprint()

    @cached_property
    def source_hashes(self) -> np.ndarray:
        return np.unique(sentence_hashes(self.splits.train.sources)[self.pairs.kept])

    @cached_property
    def pairs(self) -> TrainingPairs:
        train, config, (source, target) = self.splits.train, self.config.data, vars(self.tokenizers).values()
        sources = Sequences.of(map(source.encode, train.sources))
        targets = Sequences.of(map(target.encode, train.targets))
        limits = [min(n or np.inf, MAX_SENTENCE_TOKENS) for n in (config.max_source_tokens, config.max_target_tokens)]
        kept = np.flatnonzero((sources.lengths - 1 <= limits[0]) & (targets.lengths - 1 <= limits[1]))
        if not len(kept):
            raise InputError("No training pair is within data.max_source_tokens and data.max_target_tokens")
        if dropped := len(train) - len(kept):
            log.warning(f"Left out {dropped:,} training pairs of over {limits[0]} source or {limits[1]} target tokens")
        if self.config.tokenizer.dropout and isinstance(source, SubwordTokenizer):
            halves = source.halves(), target.halves()
            return TrainingPairs(sources, targets, kept, self.config.tokenizer.dropout, halves)
        return TrainingPairs(sources, targets, kept)

    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _scored_batches(self, corpus: Corpus, beam_size: int) -> "_Loader":
        rank, ranks = self._place()
        device_type = self.trainer.strategy.root_device.type if self.trainer else "cpu"
        batches = referenced_batches(self.tokenizers, corpus, beam_size, device_type)
        return _Batches(batches[rank::ranks] or [()])  # a rank without a batch must still take part


class _Batches:
    """Lightning would take a plain list for several loaders."""

    def __init__(self, batches: Sequence[ReferencedBatch | tuple[()]]) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Any:
        return iter(self._batches)


_Loader = TrainingBatches | _Batches
