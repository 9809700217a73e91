import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule

from nmt.config.limits import MAX_SENTENCE_TOKENS
from nmt.config.schema import Config
from nmt.data.batching import Batch, TrainingBatches, TrainingPairs
from nmt.data.corpus import Corpus
from nmt.data.editions import Edition, as_trained_on
from nmt.data.mixture import Part, epoch_sizes, load_parts, reverse_name, score_groups
from nmt.data.seen import Seen, sentence_keys
from nmt.data.sequences import Sequences
from nmt.data.splits import Splits, corpus_of_pairs, load_splits
from nmt.errors import InputError
from nmt.evaluation.translating import HeldOut, ReferencedBatch, referenced_batches
from nmt.text.subwords import SubwordTokenizer
from nmt.text.tokenizers import Tokenizers

log = logging.getLogger(__name__)


class TranslationDataModule(LightningDataModule):
    """Reads the corpus on first use. Tokenizers are learnt from the train split, unless they are given.

    With the `fingerprint` of an earlier run, the splits must be that run's. A list of (source, target) `pairs` takes
    the place of the config's corpus. `inherited` is what the starting weights have trained on.
    """

    def __init__(
        self,
        config: Config,
        tokenizers: Tokenizers | None = None,
        fingerprint: dict[str, str] | None = None,
        *,
        pairs: Iterable[Sequence[str]] | None = None,
        inherited: Seen | None = None,
    ) -> None:
        super().__init__()
        tagged = tokenizers and tokenizers.directions[1:]  # their tags name languages
        self.config = config.with_languages(*tokenizers.directions[0].codes) if tokenizers and tagged else config
        self._given_tokenizers, self._expected = tokenizers, fingerprint
        self._in_memory = None if pairs is None else corpus_of_pairs(pairs)
        self.inherited = inherited or Seen()

    def inherit(self, seen: Seen) -> None:
        """For training on from weights that have seen these sentences, which the split then keeps to training."""
        if seen and not self.inherited and self._expected is None:
            self.inherited = seen
            for name in ("splits", "parts", "fingerprint", "seen", "pairs"):
                vars(self).pop(name, None)

    @cached_property
    def tokenizers(self) -> Tokenizers:
        tagged = self.tagged(given := self._given_tokenizers or self.learn_tokenizers())
        if self._given_tokenizers and tagged.tags != given.tags:
            raise InputError("The given tokenizers lack this data's directions or tags; init_from= adds them")
        return tagged

    def train_dataloader(self) -> "_Loader":
        accumulate = self.trainer.accumulate_grad_batches if self.trainer else 1
        return TrainingBatches(self.pairs, self.config.data, self.config.seed, *self._place(), accumulate)

    def val_dataloader(self) -> "_Loader":
        sets = [HeldOut(name, part.val, part.direction) for name, part in score_groups(self.parts) if part.val]
        return self._scored_batches(sets, 1, self.trainer.limit_val_batches if self.trainer else 1.0)

    def test_dataloader(self) -> "_Loader":
        limit = self.trainer.limit_test_batches if self.trainer else 1.0
        return self._scored_batches(self.test_sets, self.config.search.width, limit)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch.to(device) if isinstance(batch, Batch) else batch

    @cached_property
    def splits(self) -> Splits:
        return load_splits(self.config.data, self._expected, self.inherited, self._in_memory)

    @cached_property
    def parts(self) -> list[Part]:
        def read(edition: Edition) -> tuple[list[Part], dict[str, Corpus]]:
            parts = load_parts(self.config.data, self.splits, edition)
            return parts, _extras(parts)

        return as_trained_on(read, self._expected) if self._expected else load_parts(self.config.data, self.splits)

    @property
    def test_sets(self) -> list[HeldOut]:
        test, direction = self.splits.test, self.parts[0].direction
        back = HeldOut(reverse_name(direction), test.reversed(), direction.reversed())
        return [HeldOut("", test, direction), *[back] * self.config.data.both_ways]

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return self.splits.fingerprint() | {name: one.fingerprint() for name, one in _extras(self.parts).items()}

    @cached_property
    def seen(self) -> Seen:
        """What weights have seen once they have trained on this data."""
        seen = self.inherited
        main = self.splits.train.select(self.pairs.kept.tolist())
        for corpus in (main, *_extras(self.parts).values()):
            seen |= Seen(sentence_keys(corpus.sources), sentence_keys(corpus.targets))
        return seen

    @cached_property
    def pairs(self) -> TrainingPairs:
        config, parts, tokenizers = self.config.data, self.parts, self.tokenizers
        source, target = tokenizers.source, tokenizers.target
        tags = [tokenizers.tag_ids(part.direction.target, part.tag) for part in parts]
        sources = Sequences.of(
            own + source.encode(text) for part, own in zip(parts, tags, strict=True) for text in part.corpus.sources
        )
        targets = Sequences.of(target.encode(text) for part in parts for text in part.corpus.targets)
        limits = [min(n or np.inf, MAX_SENTENCE_TOKENS) for n in (config.max_source_tokens, config.max_target_tokens)]
        sizes = [len(part.corpus) for part in parts]
        own_lengths = sources.lengths - np.repeat([len(own) for own in tags], sizes)
        fitting = np.flatnonzero((own_lengths - 1 <= limits[0]) & (targets.lengths - 1 <= limits[1]))
        kept = np.split(fitting, fitting.searchsorted(np.cumsum(sizes)[:-1]))
        if not len(kept[0]):
            raise InputError("No training pair is within data.max_source_tokens and data.max_target_tokens")
        if dropped := sum(sizes) - len(fitting):
            log.warning(f"Left out {dropped:,} training pairs of over {limits[0]} source or {limits[1]} target tokens")
        counts = zip(kept, sizes, epoch_sizes(parts), strict=True)
        shares = tuple((rows, -(-count * len(rows) // size)) for rows, size, count in counts if len(rows) and parts[1:])
        if self.config.tokenizer.dropout and isinstance(source, SubwordTokenizer):
            assert isinstance(target, SubwordTokenizer)
            halves = tuple(np.pad(side.halves(), [(0, len(tokenizers.tags)), (0, 0)]) for side in (source, target))
            return TrainingPairs(sources, targets, kept[0], self.config.tokenizer.dropout, halves, shares)
        return TrainingPairs(sources, targets, kept[0], shares=shares)

    def learn_tokenizers(self) -> Tokenizers:
        """Subwords follow each corpus's share of an epoch, so that a large extra one does not take all the pieces."""
        config = self.config.tokenizer
        sources: list[str] = []
        targets: list[str] = []
        for part in self.parts:
            if not part.derived or (not config.joint and part.direction != self.parts[0].direction):
                step = max(round(len(part.corpus) / part.size), 1) if config.name == "subword" else 1
                sources += part.corpus.sources[::step]
                targets += part.corpus.targets[::step]
        return Tokenizers.train(sources, targets, config)

    def tagged(self, tokenizers: Tokenizers) -> Tokenizers:
        return tokenizers.with_tags((one.direction for one in self.parts), (one.tag for one in self.parts if one.tag))

    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _scored_batches(self, sets: list[HeldOut], width: int, limit: int | float) -> "_Loader":
        """Lightning would apply its `limit` to the first batches, which hold the shortest sentences."""
        rank, ranks = self._place()
        device_type = self.trainer.strategy.root_device.type if self.trainer else "cpu"

        def batches_of(held_out: HeldOut) -> list[ReferencedBatch]:
            return referenced_batches(self.tokenizers, held_out, width, device_type)

        by_set = list(map(batches_of, sets))
        length = max(sum(len(batches[rank::ranks]) for batches in by_set), 1)  # a rank without a batch takes part too
        allowed = limit if isinstance(limit, int) else int(limit * length)
        if 0 < allowed < length:
            room = max(allowed // len(sets), 1) * ranks
            by_set = [_sampled(held_out, room, batches_of) for held_out in sets]
        main, *others = (batches[rank::ranks] for batches in by_set)
        if main:  # batches go from short to long, and the longer sentences have the more telling attention maps
            main[len(main) * 3 // 4] = main[len(main) * 3 // 4]._replace(shown=True)
        filled = [*main, *chain(*others)]
        return _Batches([*filled, *[()] * (length - len(filled))])


def _sampled(
    held_out: HeldOut, room: int, batches_of: Callable[[HeldOut], list[ReferencedBatch]]
) -> list[ReferencedBatch]:
    """At most `room` batches, of sentences taken evenly from the shortest to the longest."""
    batches = batches_of(held_out)
    by_length = np.array([row for batch in batches for row in batch.text.rows])
    size = len(by_length)
    while len(batches) > room:
        size = max(size * room // len(batches), 1)
        rows = by_length[((np.arange(size) + 0.5) * len(by_length) / size).astype(int)]
        batches = batches_of(held_out._replace(corpus=held_out.corpus.select(sorted(rows.tolist()))))
    return batches


def _extras(parts: list[Part]) -> dict[str, Corpus]:
    return {f"extra.{part.name}": part.corpus for part in parts[1:] if not part.derived}


class _Batches:
    """Lightning would take a plain list for several loaders."""

    def __init__(self, batches: Sequence[ReferencedBatch | tuple[()]]) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Any:
        return iter(self._batches)


_Loader = TrainingBatches | _Batches
