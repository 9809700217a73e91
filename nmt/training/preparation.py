"""Everything that is done with a corpus before the first step, done once: `prepare` gives a `Prepared`."""

import hashlib
import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from nmt.config.resolve import keys_left_to_the_corpus, resolve
from nmt.config.schema import Config, DataConfig
from nmt.corpus.aligner import likely_sources
from nmt.corpus.dataset import Dataset, measure
from nmt.corpus.mixture import Part, epoch_sizes, reverse_name, score_groups, with_derived_parts
from nmt.corpus.pairs import Seen, sentence_keys
from nmt.evaluation.outputs import HeldOut
from nmt.experiments.shared_work import once
from nmt.inference.checkpoint import Provenance
from nmt.inference.devices import trains_on_gpu
from nmt.messages import InputError, counted
from nmt.text import evenly
from nmt.text.spans import PLACEHOLDERS
from nmt.text.subwords import SubwordTokenizer
from nmt.text.tokenizers import Sequences, Tokenizers
from nmt.training.batches import TrainingPairs
from nmt.training.vocabulary import extended_tokenizers, learn_tokenizers, with_tags_of

log = logging.getLogger(__name__)

_ALIGNED_PAIRS = 100_000


@dataclass(frozen=True)
class Start:
    """What weights that are trained already bring to the preparation."""

    tokenizers: Tokenizers
    config: Config | None = None  # whose architecture and tokenizer settings then hold
    may_grow: bool = False  # whether the vocabularies may gain the new corpus's tokens and tags


@dataclass(frozen=True, eq=False)
class Prepared:
    """A corpus that is ready to train on. The Lightning module and the data module both stand on it."""

    config: Config  # the final settings
    dataset: Dataset  # the splits and the extra corpora, as they were read
    parts: list[Part]  # those corpora, and the pairs that were made from them
    tokenizers: Tokenizers
    pairs: TrainingPairs  # all parts as ids
    seen: Seen  # what weights have seen once they have trained on it

    @property
    def validation_sets(self) -> list[HeldOut]:
        """The main direction's, and then each further corpus or direction that has validation pairs."""
        return [HeldOut(name, part.val, part.direction) for name, part in score_groups(self.parts) if part.val]

    @property
    def test_sets(self) -> list[HeldOut]:
        splits, direction = self.dataset.splits, self.dataset.direction
        sets = [HeldOut("", splits.test, direction)] if splits.test else []
        if splits.test and self.config.data.both_ways:
            sets.append(HeldOut(reverse_name(direction), splits.test.reversed(), direction.reversed()))
        return sets + [HeldOut(name, corpus, direction) for name, corpus in splits.tests.items()]

    def target_tokens(self) -> torch.Tensor:
        """Returns [V]: whether any training target has each token."""
        return torch.from_numpy(np.bincount(self.pairs.targets.ids, minlength=self.tokenizers.sizes[1]) > 0)

    def likely_sources(self) -> torch.Tensor:
        """Returns [V, some]: the source tokens that each target token mostly translates, by the main corpus."""
        train, source, target = self.dataset.splits.train, self.tokenizers.source, self.tokenizers.target
        rows = evenly(self.pairs.kept.tolist(), _ALIGNED_PAIRS)
        ids = [(source.encode(train.sources[row]), target.encode(train.targets[row])) for row in rows]
        return torch.from_numpy(likely_sources(ids, self.tokenizers.sizes[1]))

    def noted_in(self, provenance: Provenance) -> Provenance:
        """Returns the provenance of weights that go on to train on this corpus."""
        provenance = replace(provenance, headers=self.dataset.splits.headers)
        return provenance.trained_on(self.dataset.fingerprint, self.seen, self.dataset.inherited)


def prepare(draft: Config, dataset: Dataset, start: Start | None = None, shared_folder: str | None = None) -> Prepared:
    """Makes the settings final, learns the tokenizers unless `start` brings them, and encodes the pairs.

    The jobs of a sweep, which have a `shared_folder`, do the work on one text only once between them.
    """
    if draft.data.both_ways and (name := reverse_name(dataset.direction)) in dataset.splits.tests:
        raise InputError(f"data.tests.{name} has the name of the reverse direction", remedy="choose another")
    size = None
    if keys_left_to_the_corpus(draft.auto):
        size = once(shared_folder, ("size", sharing_key(dataset, draft.data)), partial(measure, dataset, draft.data))
    config = resolve(draft, dataset.splits.languages, size, start.config if start else None, trains_on_gpu(draft))
    origin = start and (start.tokenizers.state(), start.may_grow, config.model.options)
    key = sharing_key(dataset, config.data), config.tokenizer, origin
    return Prepared(config, dataset, *once(shared_folder, key, partial(_encode, config, dataset, start)))


def sharing_key(dataset: Dataset, config: DataConfig) -> tuple[Any, ...]:
    """Returns a value that is equal for jobs that have the same text and the same settings for it."""
    return dataset.fingerprint, dataset.splits.languages, without_batching(config), digest_of(dataset.inherited)


def without_batching(config: DataConfig) -> DataConfig:
    return replace(config, batch_size=1, batch_tokens=None)


def digest_of(seen: Seen) -> bytes:
    return hashlib.sha256(seen.sources.tobytes() + seen.targets.tobytes()).digest()


def _encode(
    config: Config, dataset: Dataset, start: Start | None
) -> tuple[list[Part], Tokenizers, TrainingPairs, Seen]:
    placeholders = start.tokenizers.placeholder_characters if start else PLACEHOLDERS * config.tokenizer.has_pieces
    parts = with_derived_parts(dataset.parts, config.data, placeholders)
    if not start:
        tokenizers = with_tags_of(parts, learn_tokenizers(config, parts))
    elif start.may_grow:
        tokenizers = with_tags_of(parts, extended_tokenizers(start.tokenizers, config, parts))
    elif (tokenizers := with_tags_of(parts, start.tokenizers)).tags != start.tokenizers.tags:
        raise InputError("The given tokenizers lack this data's directions or tags", remedy="init_from= adds them")
    pairs = _training_pairs(config, parts, tokenizers)
    seen = dataset.inherited
    for corpus in (dataset.splits.train.select(pairs.kept.tolist()), *(part.corpus for part in dataset.extras)):
        seen |= Seen(sentence_keys(corpus.sources), sentence_keys(corpus.targets))
    return parts, tokenizers, pairs, seen


def _training_pairs(config: Config, parts: list[Part], tokenizers: Tokenizers) -> TrainingPairs:
    """Encodes every part's pairs, one part after another."""
    source, target = tokenizers.source, tokenizers.target
    tags = [tokenizers.tag_ids(part.direction.target, part.tag, part.direction.source) for part in parts]
    sources = Sequences.of(
        tag_ids + source.encode(text) for part, tag_ids in zip(parts, tags, strict=True) for text in part.corpus.sources
    )
    targets = Sequences.of(target.encode(text) for part in parts for text in part.corpus.targets)
    sizes = [len(part.corpus) for part in parts]
    untagged = sources.lengths - np.repeat(list(map(len, tags)), sizes)
    fitting = _within_limits(config.data, tokenizers.most_tokens, untagged, targets.lengths)
    rows_by_part = np.split(fitting, fitting.searchsorted(np.cumsum(sizes)[:-1]))
    if not len(rows_by_part[0]):
        raise InputError("No training pair is within data.max_source_tokens and data.max_target_tokens")
    shares = []
    if len(parts) > 1:
        for rows, size, count in zip(rows_by_part, sizes, epoch_sizes(parts), strict=True):
            if len(rows):
                shares.append((rows, math.ceil(count * len(rows) / size)))
    pairs = TrainingPairs(sources, targets, rows_by_part[0], shares=tuple(shares))
    if config.tokenizer.dropout and isinstance(source, SubwordTokenizer):
        assert isinstance(target, SubwordTokenizer)
        halves = tuple(np.pad(side.halves(), [(0, len(tokenizers.tags)), (0, 0)]) for side in (source, target))
        return replace(pairs, subword_dropout=config.tokenizer.dropout, halves=halves)
    return pairs


def _within_limits(config: DataConfig, most: int, source_lengths: np.ndarray, target_lengths: np.ndarray) -> np.ndarray:
    """Returns the rows that are short enough. The lengths count EOS, and the limits do not."""
    most_source = min(config.max_source_tokens or most, most)
    most_target = min(config.max_target_tokens or most, most)
    rows = np.flatnonzero((source_lengths - 1 <= most_source) & (target_lengths - 1 <= most_target))
    if len(rows) and (dropped := len(source_lengths) - len(rows)):
        pairs = counted(dropped, "training pair")
        log.warning(f"Left out {pairs} of over {most_source} source or {most_target} target tokens")
    return rows
