"""Starting a run from another's weights, with a vocabulary that can write the new corpus."""

import logging
from dataclasses import asdict, replace

import torch
from torch import Tensor

from nmt.config.schema import Config
from nmt.errors import InputError
from nmt.inference.checkpoint import Checkpoint
from nmt.model.building import build_model
from nmt.text.languages import same_language
from nmt.text.symbols import SYMBOLS
from nmt.text.tokenizers import Tokenizer, Tokenizers
from nmt.training.datamodule import TranslationDataModule

log = logging.getLogger(__name__)

_SIDES = ("source", "target")
_SHOWN = 8


def with_architecture_of(checkpoint: Checkpoint, config: Config) -> Config:
    """Keeps what the weights depend on. Dropout and all else are the new run's."""
    old, own = checkpoint.header.config, config.tokenizer
    dropouts = {name: value for name, value in asdict(config.model).items() if name.endswith("dropout")}
    tokenizer = replace(old.tokenizer, dropout=own.dropout * (old.tokenizer.name == "subword"), extend=own.extend)
    settled = ["tokenizer.vocab_size", *(f"model.{name}" for name in asdict(old.model) if name not in dropouts)]
    settled += ["tokenizer.dropout"] * (tokenizer.name != "subword")
    auto = [key for key in config.auto if key not in settled]
    return replace(config, model=replace(old.model, **dropouts), tokenizer=tokenizer, auto=auto)


def with_languages_of(parent: Checkpoint, data: TranslationDataModule) -> TranslationDataModule:
    """The parent's languages carry over, unless the user or the corpus names others, or the text is not in them."""
    old = parent.header.config.data
    pairs = list(zip(data.splits.languages, (old.source_lang, old.target_lang), strict=True))
    if any(b and not a for a, b in pairs) and all(same_language(a, b) for a, b in pairs if a and b):
        config = data.config.with_languages(old.source_lang, old.target_lang)
        with_languages = TranslationDataModule(config, inherited=data.inherited)
        try:
            return with_languages if with_languages.splits else data
        except InputError:
            log.warning(
                "The text does not seem to be in the checkpoint's languages: set data.source_lang and data.target_lang"
            )
    return data


def extended(parent: Checkpoint, data: TranslationDataModule) -> Checkpoint:
    """The parent, with the new corpus's tokens and tags."""
    old, config = parent.header.tokenizers, data.config.tokenizer
    new = old
    if config.extend:
        learnt, everything = data.learn_tokenizers(), config.extend is True
        source, target = (getattr(old, side).extended(getattr(learnt, side), everything) for side in _SIDES)
        new = replace(old, source=source, target=target)
    new = data.tagged(new)
    for side in ("target",) if config.joint else _SIDES:
        if added := getattr(new, side).vocabulary[len(getattr(old, side).vocabulary) :]:
            name = "vocabulary" if config.joint else f"{side} vocabulary"
            log.info(
                f"Added {len(added):,} tokens to the {name} (tokenizer.extend), such as {' '.join(added[:_SHOWN])}"
            )
    return replace(parent, header=replace(parent.header, tokenizers=new), weights=_grown(parent, new, data.config.seed))


def _grown(parent: Checkpoint, new: Tokenizers, seed: int) -> dict[str, Tensor]:
    """Any architecture will do: a dimension runs over a vocabulary if it changes with that vocabulary's size."""
    old, config = parent.header.tokenizers, parent.header.config.model
    weights = dict(parent.weights)
    if new.sizes == old.sizes:
        return weights
    for index, side in enumerate(_SIDES):
        sizes = [size + (place == index or config.tie_embeddings == "all") for place, size in enumerate(old.sizes)]
        for name, probe in build_model(config, *sizes).state_dict().items():
            table = parent.weights[name]
            for dim in (dim for dim in range(table.dim()) if probe.size(dim) != table.size(dim)):
                rows = _rows(table.movedim(dim, 0), getattr(old, side), getattr(new, side), len(new.tags), seed)
                weights[name] = rows.movedim(0, dim).contiguous()
    return weights


def _rows(table: Tensor, old: Tokenizer, new: Tokenizer, tags: int, seed: int) -> Tensor:
    """A new token starts at the mean of the old pieces that spell it, or else as a typical row plus noise."""
    known, size = table[len(SYMBOLS) : len(old.vocabulary)], len(new.vocabulary) + tags
    noise = torch.randn(size, *table.shape[1:], generator=torch.Generator().manual_seed(seed), dtype=table.dtype)
    rows = table.mean(dim=0) + noise * (known if len(known) > 1 else table).std(dim=0) / 2
    rows[: len(old.vocabulary)] = table[: len(old.vocabulary)]
    rows[len(new.vocabulary) :][: len(table) - len(old.vocabulary)] = table[len(old.vocabulary) :]  # the old tags
    for index in range(len(old.vocabulary), len(new.vocabulary)):
        if pieces := old.spelling(new.vocabulary[index]):
            rows[index] = table[pieces].mean(dim=0)
    return rows
