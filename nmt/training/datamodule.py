"""The Lightning data module: loaders of batches, from a prepared corpus."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from nmt.config.schema import Config
from nmt.corpus.dataset import read_dataset
from nmt.corpus.downloads import local_path, with_preset_files
from nmt.corpus.pairs import Seen
from nmt.corpus.splits import Splits, corpus_of_pairs
from nmt.evaluation.outputs import HeldOut, ReferencedBatch, held_out_batches
from nmt.messages import InputError
from nmt.text.tokenizers import Tokenizers
from nmt.training.batches import Batch, TrainingBatches, TrainingLoader, loader_of
from nmt.training.preparation import Prepared, Start, prepare

_PREDICTED_AT_ONCE = 512  # sentences


class TranslationDataModule(LightningDataModule):
    """Reads and splits a corpus, learns tokenizers from its train split unless they are given, and makes batches.

    A list of (source, target) `pairs` takes the place of the config's corpus. They are split as a file would be or, if
    the config has `data.val`, all trained on.
    """

    def __init__(
        self, config: Config, tokenizers: Tokenizers | None = None, *, pairs: Iterable[Sequence[str]] | None = None
    ) -> None:
        super().__init__()
        data = config.data if pairs is None else replace(config.data, preset=None, path=None, train=None)
        if tokenizers and len(tokenizers.directions) > 1:  # their tags name languages
            data = data.with_languages(*tokenizers.directions[0].codes)
        self.draft = replace(config, data=data)
        self.in_memory = None if pairs is None else corpus_of_pairs(pairs)
        self.given_tokenizers = tokenizers

    @cached_property
    def prepared(self) -> Prepared:
        """The corpus, ready to train on. It is read on first use, unless nmt-train has already set this."""
        return self._prepare(self.given_tokenizers, Seen())

    @property
    def config(self) -> Config:
        """The final settings."""
        return self.prepared.config

    @property
    def tokenizers(self) -> Tokenizers:
        return self.prepared.tokenizers

    @property
    def splits(self) -> Splits:
        return self.prepared.dataset.splits

    def prepare_data(self) -> None:
        """Downloads the corpus, if it still has to be read."""
        if "prepared" not in vars(self):
            config = self.draft.data if self.in_memory else with_preset_files(self.draft.data)
            for location in config.locations():
                local_path(location)

    def setup(self, stage: str) -> None:
        """Splits the corpus so that what the module has trained on before stays out of validation and the test."""
        module: Any = self.trainer and self.trainer.lightning_module
        if stage == "fit" and (provenance := getattr(module, "provenance", None)) and provenance.seen:
            goes_on_with_it = "prepared" in vars(self) and provenance.split == self.prepared.dataset.fingerprint
            if not goes_on_with_it:
                self.prepared = self._prepare(module.tokenizers, provenance.seen)

    def train_dataloader(self) -> DataLoader[Batch]:
        accumulate = self.trainer.accumulate_grad_batches if self.trainer else 1
        batches = TrainingBatches(self.prepared.pairs, self.config.data, self.config.seed, *self._rank(), accumulate)
        return TrainingLoader(batches)

    def val_dataloader(self) -> DataLoader[ReferencedBatch] | list[DataLoader[ReferencedBatch]]:
        """Returns a loader for the main direction, and one for each further corpus or direction that is validated."""
        limit = self.trainer.limit_val_batches if self.trainer else 1.0
        loaders = [self._held_out_loader(held_out, 1, limit) for held_out in self.prepared.validation_sets]
        return loaders if len(loaders) > 1 else loaders[0]

    def test_dataloader(self) -> DataLoader[ReferencedBatch] | list[DataLoader[ReferencedBatch]]:
        if not (test_sets := self.prepared.test_sets):
            raise InputError("There is no test split", remedy="give data.test, or a share of data.ratios")
        limit = self.trainer.limit_test_batches if self.trainer else 1.0
        loaders = [self._held_out_loader(held_out, self.config.search.width, limit) for held_out in test_sets]
        return loaders if len(loaders) > 1 else loaders[0]

    def predict_dataloader(self) -> DataLoader[str]:
        sources: Any = self.splits.test.sources
        return DataLoader(sources, batch_size=_PREDICTED_AT_ONCE)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch.to(device) if isinstance(batch, Batch) else batch

    def _prepare(self, tokenizers: Tokenizers | None, inherited: Seen) -> Prepared:
        dataset = read_dataset(self.draft.data, inherited, self.in_memory)
        return prepare(self.draft, dataset, Start(tokenizers) if tokenizers else None)

    def _rank(self) -> tuple[int, int]:
        """Returns this process's rank, and the number of ranks."""
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _held_out_loader(self, held_out: HeldOut, width: int, limit: int | float) -> DataLoader[ReferencedBatch]:
        """Returns this rank's batches of a set. Under a `limit` they hold an even sample, and not just the shortest."""
        rank, ranks = self._rank()
        device_type = self.trainer.strategy.root_device.type if self.trainer else "cpu"
        batches = held_out_batches(self.tokenizers, held_out, width, device_type)
        length = math.ceil(len(batches) / ranks)
        room = ranks * max(limit if isinstance(limit, int) else int(limit * length), 1)
        whole, by_length = held_out, np.array([row for batch in batches for row in batch.rows])
        while len(batches) > room:  # an even sample, until it fits
            size = max(len(held_out.corpus) * room // len(batches), 1)
            rows = by_length[((np.arange(size) + 0.5) * len(by_length) / size).astype(int)]
            held_out = whole._replace(corpus=whole.corpus.select(sorted(rows.tolist())))
            batches = held_out_batches(self.tokenizers, held_out, width, device_type)
        share = [ReferencedBatch(held_out, batch) for batch in batches[rank::ranks]]
        if share and not held_out.name:  # the longer sentences have the more telling attention maps
            share[len(share) * 3 // 4].for_display = True
        return loader_of(share + [ReferencedBatch(held_out, None)] * (length - len(share)))
