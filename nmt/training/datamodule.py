"""The Lightning data module: from a corpus to loaders of batches."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from nmt.config.resolve import CorpusFacts, resolve
from nmt.config.schema import MAX_SENTENCE_TOKENS, Config
from nmt.corpus.mixture import Dataset, Part, epoch_sizes, reverse_name, score_groups, with_derived_parts
from nmt.corpus.pairs import Seen, sentence_keys
from nmt.corpus.splits import Splits, corpus_of_pairs
from nmt.evaluation.outputs import HeldOut, ReferencedBatch, held_out_batches
from nmt.inference.devices import trains_on_gpu
from nmt.messages import InputError, counted
from nmt.search.decoding import length_limits
from nmt.text.spans import Alphabet
from nmt.text.subwords import SubwordTokenizer
from nmt.text.tokenizers import Sequences, Tokenizers
from nmt.training.batches import Batch, TrainingBatches, TrainingLoader, TrainingPairs, loader_of

log = logging.getLogger(__name__)

_PREDICTED_AT_ONCE = 512  # sentences


class TranslationDataModule(LightningDataModule):
    """Tokenizers are learnt from the train split, unless they are given.

    A list of (source, target) `pairs` takes the place of the config's corpus. Asking for `config`, `tokenizers` or
    `splits` before Lightning has called `setup` does that work early.
    """

    def __init__(
        self,
        config: Config,
        tokenizers: Tokenizers | None = None,
        *,
        pairs: Iterable[Sequence[str]] | None = None,
        dataset: Dataset | None = None,
    ) -> None:
        super().__init__()
        self._draft, self._given_tokenizers = config, tokenizers
        data = config.data
        if tokenizers and len(tokenizers.directions) > 1:  # their tags name languages
            data = data.with_languages(*tokenizers.directions[0].codes)
        self.dataset = dataset or Dataset(data, in_memory=None if pairs is None else corpus_of_pairs(pairs))

    def prepare_data(self) -> None:
        self.dataset.download()

    def setup(self, stage: str) -> None:
        """Reads and splits the corpus, and learns the tokenizers."""
        _ = self.splits, self.tokenizers

    def train_dataloader(self) -> DataLoader[Batch]:
        accumulate = self.trainer.accumulate_grad_batches if self.trainer else 1
        return TrainingLoader(
            TrainingBatches(self.pairs, self.config.data, self.config.seed, *self._rank(), accumulate)
        )

    def val_dataloader(self) -> DataLoader[ReferencedBatch] | list[DataLoader[ReferencedBatch]]:
        """A loader for the main direction, and one for each further corpus or direction that has validation pairs."""
        limit = self.trainer.limit_val_batches if self.trainer else 1.0
        loaders = [self._held_out_loader(held_out, 1, limit) for held_out in self.validation_sets]
        return loaders if len(loaders) > 1 else loaders[0]

    def test_dataloader(self) -> DataLoader[ReferencedBatch] | list[DataLoader[ReferencedBatch]]:
        if not self.test_sets:
            raise InputError("There is no test split: give data.test, or a share of data.ratios")
        limit = self.trainer.limit_test_batches if self.trainer else 1.0
        loaders = [self._held_out_loader(held_out, self.config.search.width, limit) for held_out in self.test_sets]
        return loaders if len(loaders) > 1 else loaders[0]

    def predict_dataloader(self) -> DataLoader[str]:
        sources: Any = self.splits.test.sources
        return DataLoader(sources, batch_size=_PREDICTED_AT_ONCE)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch.to(device) if isinstance(batch, Batch) else batch

    def inherit(self, seen: Seen) -> None:
        """For training on from weights that have seen these sentences, which the split then keeps to training."""
        if seen and not self.dataset.inherited and self.dataset.expected is None:
            self.dataset = replace(self.dataset, inherited=seen)
            for name in ("parts", "seen", "pairs"):
                vars(self).pop(name, None)

    def prepared(self) -> dict[str, Any]:
        """Does all the work on the text. Another data module for the same text can `adopt` it."""
        return {name: getattr(self, name) for name in ("parts", "tokenizers", "pairs", "seen")}

    def adopt(self, prepared: dict[str, Any]) -> None:
        vars(self).update(prepared)

    @cached_property
    def config(self) -> Config:
        """The final settings."""
        return resolve(self._draft, self._facts, on_gpu=trains_on_gpu(self._draft))

    @property
    def splits(self) -> Splits:
        return self.dataset.splits

    @cached_property
    def parts(self) -> list[Part]:
        given = self._given_tokenizers
        has_placeholders = bool(given.placeholders[0]) if given else self.config.tokenizer.name == "subword"
        return with_derived_parts(self.dataset.parts, self.config.data, has_placeholders)

    @cached_property
    def tokenizers(self) -> Tokenizers:
        untagged = self._given_tokenizers or self.learn_tokenizers()
        tagged = self.tagged(untagged)
        if self._given_tokenizers and tagged.tags != untagged.tags:
            raise InputError("The given tokenizers lack this data's directions or tags; init_from= adds them")
        return replace(tagged, corpus=self._facts)

    @property
    def validation_sets(self) -> list[HeldOut]:
        return [HeldOut(name, part.val, part.direction) for name, part in score_groups(self.parts) if part.val]

    @property
    def test_sets(self) -> list[HeldOut]:
        test, direction = self.splits.test, self.parts[0].direction
        sets = [HeldOut("", test, direction)] if test else []
        if test and self.config.data.both_ways:
            sets.append(HeldOut(reverse_name(direction), test.reversed(), direction.reversed()))
            if sets[-1].name in self.splits.tests:
                raise InputError(f"data.tests.{sets[-1].name} has the name of the reverse direction: choose another")
        return sets + [HeldOut(name, corpus, direction) for name, corpus in self.splits.tests.items()]

    @cached_property
    def seen(self) -> Seen:
        """What weights have seen once they have trained on this data."""
        seen = self.dataset.inherited
        main = self.splits.train.select(self.pairs.kept.tolist())
        for corpus in (main, *(part.corpus for part in self.dataset.parts[1:])):
            seen |= Seen(sentence_keys(corpus.sources), sentence_keys(corpus.targets))
        return seen

    @cached_property
    def pairs(self) -> TrainingPairs:
        """Every part's pairs as ids, one part after another."""
        parts, tokenizers = self.parts, self.tokenizers
        source, target = tokenizers.source, tokenizers.target
        tags = [tokenizers.tag_ids(part.direction.target, part.tag, part.direction.source) for part in parts]
        sources = Sequences.of(
            tag_ids + source.encode(text)
            for part, tag_ids in zip(parts, tags, strict=True)
            for text in part.corpus.sources
        )
        targets = Sequences.of(target.encode(text) for part in parts for text in part.corpus.targets)
        sizes = [len(part.corpus) for part in parts]
        fitting = self._within_limits(sources.lengths - np.repeat(list(map(len, tags)), sizes), targets.lengths)
        rows_by_part = np.split(fitting, fitting.searchsorted(np.cumsum(sizes)[:-1]))
        if not len(rows_by_part[0]):
            raise InputError("No training pair is within data.max_source_tokens and data.max_target_tokens")
        shares = []
        if len(parts) > 1:
            for rows, size, count in zip(rows_by_part, sizes, epoch_sizes(parts), strict=True):
                if len(rows):
                    shares.append((rows, math.ceil(count * len(rows) / size)))
        pairs = TrainingPairs(sources, targets, rows_by_part[0], shares=tuple(shares))
        if self.config.tokenizer.dropout and isinstance(source, SubwordTokenizer):
            assert isinstance(target, SubwordTokenizer)
            halves = tuple(np.pad(side.halves(), [(0, len(tokenizers.tags)), (0, 0)]) for side in (source, target))
            return replace(pairs, subword_dropout=self.config.tokenizer.dropout, halves=halves)
        return pairs

    def learn_tokenizers(self) -> Tokenizers:
        """Subwords follow each corpus's share of an epoch, so that a large extra one does not take all the pieces."""
        config = self.config.tokenizer
        sources: list[str] = []
        targets: list[str] = []
        for part in self.parts:
            if part.name.startswith("placeholders") and part.derived:
                continue
            if not part.derived or (not config.joint and part.direction != self.parts[0].direction):
                step = max(round(len(part.corpus) / part.size), 1) if config.name == "subword" else 1
                sources += part.corpus.sources[::step]
                targets += part.corpus.targets[::step]
        return Tokenizers.train(sources, targets, config, bool(self.config.data.placeholders))

    def tagged(self, tokenizers: Tokenizers) -> Tokenizers:
        directions = [part.direction for part in self.parts]
        alphabets = dict(tokenizers.alphabets)
        for direction in dict.fromkeys(directions):
            first = next(part.corpus for part in self.parts if part.direction == direction)
            alphabet = Alphabet.of(first.sources, first.targets)
            alphabets[direction.target] = alphabets.get(direction.target, alphabet).joined(alphabet)
        tagged = tokenizers.with_tags(directions, [part.tag for part in self.parts if part.tag])
        return replace(tagged, alphabets=alphabets)

    @cached_property
    def _facts(self) -> CorpusFacts:
        return self.dataset.facts(self._draft)

    def _within_limits(self, source_lengths: np.ndarray, target_lengths: np.ndarray) -> np.ndarray:
        """The rows that are short enough. The lengths count EOS, and the limits do not."""
        most_source = min(self.config.data.max_source_tokens or MAX_SENTENCE_TOKENS, MAX_SENTENCE_TOKENS)
        most_target = min(self.config.data.max_target_tokens or MAX_SENTENCE_TOKENS, MAX_SENTENCE_TOKENS)
        rows = np.flatnonzero((source_lengths - 1 <= most_source) & (target_lengths - 1 <= most_target))
        if len(rows) and (dropped := len(source_lengths) - len(rows)):
            pairs = counted(dropped, "training pair")
            log.warning(f"Left out {pairs} of over {most_source} source or {most_target} target tokens")
        return rows

    def _rank(self) -> tuple[int, int]:
        """This process's, and how many there are."""
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _held_out_loader(self, held_out: HeldOut, width: int, limit: int | float) -> DataLoader[ReferencedBatch]:
        """Batches go from short to long, so under a `limit` Lightning would score the shortest sentences alone."""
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


def describe_data(data: TranslationDataModule, earlier: Seen) -> dict[str, int]:
    """Logs what the model is about to learn from, and gives the figures by their tags.

    What the weights have seen `earlier` counts as in train.
    """
    splits, config, pairs = data.splits, data.config, data.pairs
    source_size, target_size = data.tokenizers.sizes
    figures = {"train_pairs": len(pairs.kept), "val_pairs": len(splits.val), "test_pairs": len(splits.test)}
    log.info(f"Direction: {splits.languages[0] or 'source'} -> {splits.languages[1] or 'target'}")
    log.info("Pairs: {:,} train, {:,} validation, {:,} test".format(*figures.values()))
    log.info(f"Vocabularies: {source_size:,} source, {target_size:,} target")
    for part, size in zip(data.parts[1:], epoch_sizes(data.parts)[1:], strict=True):
        if not part.derived:
            figures |= {f"extra/{part.name}/pairs": len(part.corpus), f"extra/{part.name}/left_out": part.left_out}
        tag = f", tagged {part.tag}" if part.tag else ""
        left_out = f"; left out {part.left_out:,} that occur in validation or test" if part.left_out else ""
        log.info(
            f"Also {part.name}: {len(part.corpus):,} pairs, {' -> '.join(part.direction)}{tag}, "
            f"{size / sum(epoch_sizes(data.parts)):.0%} of each epoch{left_out}"
        )
    seen = data.seen | earlier
    for name, corpus in splits.by_name().items():
        if name == "train":
            continue
        sources, targets = (int(seen.sentences(side).sum()) for side in (corpus.sources, corpus.targets))
        figures |= {f"{name}_sources_in_train": sources, f"{name}_targets_in_train": targets}
        if size := len(corpus):
            log.info(
                f"Also in train: {sources:,} {name} sources ({sources / size:.1%}) "
                f"and {targets:,} {name} targets ({targets / size:.1%})"
            )
    for row in pairs.kept[:3]:
        log.info(f"  {splits.train.sources[row]}  ->  {splits.train.targets[row]}")
    if (cut := (pairs.targets.lengths - 1 > length_limits(pairs.sources.lengths - 1, config.search)).mean()) > 0.01:
        log.warning(f"{cut:.0%} of the targets are longer than search.max_length and search.max_length_ratio allow")
    figures |= {"skipped_lines": splits.skipped_lines, "long_pairs": len(splits.train) - len(pairs.kept)}
    figures |= {"source_vocab": source_size, "target_vocab": target_size}
    return {f"data/{name}": value for name, value in figures.items()}
