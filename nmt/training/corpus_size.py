"""Measuring a corpus, for the settings that were left to `auto`."""

import logging
from collections.abc import Sequence

from nmt.config.automatic import CHARACTERS_PER_TOKEN, SEARCH_STAND_INS, CorpusSize, rule, with_choices
from nmt.data.augmenting import share_with_names
from nmt.data.corpus import Corpus
from nmt.training.datamodule import TranslationDataModule

log = logging.getLogger(__name__)

_MUCH_LONGER = 1.3


def sized_to_corpus(data: TranslationDataModule) -> TranslationDataModule:
    """Changes its config. Call it before anything has used its tokenizers."""
    if not (keys := [key for key in data.config.auto if key not in SEARCH_STAND_INS]):
        return data
    train, val = data.splits.train, data.splits.val
    size = CorpusSize(
        pairs=len(train),
        text=round(sum(part.size * _pair_length(part.corpus) for part in data.parts if not part.derived)),
        epoch=round(sum(part.size * _mean_length(part.corpus.targets) for part in data.parts)),
        alphabet=len(set().union(*train.sources, *train.targets)),
        short_sentences=_mean_length(val.targets) > _MUCH_LONGER * _mean_length(train.targets),
        few_names=share_with_names(val) > max(0.1, 2 * share_with_names(train)),
    )
    typed_tokens = None
    if "data.batch_tokens" not in keys:
        in_pairs = data.config.data.batch_size * _mean_length(train.targets) / CHARACTERS_PER_TOKEN
        typed_tokens = data.config.data.batch_tokens or max(round(in_pairs), 1)
    choices = rule(size, typed_tokens)
    data.config = with_choices(data.config, choices)
    if data.config.data.joined or data.config.data.names:
        del data.parts  # they are read again, with the made-up pairs
    shown = (f"{key}={choices[key]}" for key in keys if not key.endswith(("_dropout", "monitor")))
    log.info(f"Chosen for {size.pairs:,} pairs: {' '.join(shown)}")
    return data


def _pair_length(corpus: Corpus) -> float:
    return _mean_length(corpus.sources) + _mean_length(corpus.targets)


def _mean_length(sentences: Sequence[str]) -> float:
    return sum(map(len, sentences)) / len(sentences)
