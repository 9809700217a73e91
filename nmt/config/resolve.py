"""Turns a draft into the final settings, from what the corpus is like and from any checkpoint to start with."""

import math
import re
from dataclasses import asdict, dataclass
from typing import Any

from nmt.config.parsing import AUTO, assign, flatten, parse
from nmt.config.schema import Config

_DROPOUTS = ("model.dropout", "model.embedding_dropout", "model.hidden_dropout", "model.output_dropout")
# The keys that may say `auto`. Their order is part of a job's hash.
_CHOSEN_FROM_THE_CORPUS = (
    *("select_by", "early_stopping.monitor", "model.embedding_size", "model.encoder_size", "model.attention_size"),
    *(*_DROPOUTS, "tokenizer.vocab_size", "tokenizer.dropout", "data.batch_tokens"),
    *("data.joined", "data.names", "data.placeholders", "loss.rdrop", "trainer.max_steps", "data.aligned", "members"),
    "loss.guide",
)
# The search is tuned on the validation split after training, starting from these values.
UNTUNED_SEARCH = {"search.beam_size": 5, "search.mbr_samples": 0, "search.mbr_beta": 1.0, "search.length_penalty": 1.0}

_CHARACTERS_PER_SUBWORD = 3.5
_EPOCHS, _MOST_TOKENS = 60, 9e6
_FEW_ENOUGH_TO_ALIGN = 15_000  # pairs; a larger corpus is not yet learnt by heart in the time that it gets
_EPOCHS_WITH_ALIGNED, _MOST_TOKENS_WITH_ALIGNED = 150, 13.5e6  # with ever new pairs, a model goes on learning

_TOKENS_PER_SECOND = {"cpu": 2500, "gpu": 100_000}  # roughly; the schedule follows the real clock
_FEWEST_STEPS = 1000  # that a short budget should allow


@dataclass(frozen=True)
class CorpusSize:
    """The measurements from which `auto` chooses."""

    pairs: int  # of the main corpus, with those that a teacher has translated
    target_length: float  # characters, on average
    text: int  # characters on both sides of the corpora that the subwords are learnt from
    epoch: int  # characters of all the targets in one epoch, without the made-up pairs
    alphabet: int  # distinct characters
    short_sentences: bool  # whether training sentences are much shorter than validation sentences
    few_names: bool  # whether validation pairs keep names far more often than training pairs
    many_spans: bool = False  # whether many validation sources hold numbers, or words in another script


def resolve(
    draft: Config,
    languages: tuple[str | None, str | None],
    size: CorpusSize | None,
    origin: Config | None = None,
    on_gpu: bool = False,
) -> Config:
    """Returns the final settings. The `size` is needed only if the draft leaves some to the corpus.

    `origin` has the settings of the checkpoint that the run starts from, whose weights fix the architecture and the
    tokenizers.
    """
    values = draft.values()
    if size:
        affordable = draft.max_seconds and draft.max_seconds * _TOKENS_PER_SECOND["gpu" if on_gpu else "cpu"]
        choices = _auto_rule(draft, size, affordable) | {"optimizer.lr": _fine_tuning_rate(origin or draft)}
        values = with_choices(values, choices)
    for key, language in zip(("source_lang", "target_lang"), languages, strict=True):
        values["data"][key] = values["data"][key] or language
    if origin:
        dropouts = {name: value for name, value in values["model"].items() if name.endswith("dropout")}
        values["model"] = asdict(origin.model) | dropouts
        subword_dropout = values["tokenizer"]["dropout"] if origin.tokenizer.name == "subword" else 0.0
        values["tokenizer"] = asdict(origin.tokenizer) | {"dropout": subword_dropout, "extend": draft.tokenizer.extend}
        # A vocabulary gets its placeholders only as it is learnt, and a model that has them must go on copying them.
        if not origin.data.placeholders or not values["data"]["placeholders"]:
            values["data"]["placeholders"] = origin.data.placeholders
    return parse(Config, values)


def keys_left_to_the_corpus(auto: list[str]) -> list[str]:
    """Returns those of the open keys that are chosen before training."""
    return [key for key in auto if key not in UNTUNED_SEARCH]


def with_choices(values: dict[str, Any], choices: dict[str, Any]) -> dict[str, Any]:
    """Gives each key that was left to the corpus its value from `choices`."""
    for key in keys_left_to_the_corpus(values["auto"]):
        assign(values, key, choices[key])
    return values | {"auto": [key for key in values["auto"] if key in UNTUNED_SEARCH]}


def with_open_keys_listed(values: dict[str, Any]) -> dict[str, Any]:
    """Lists under `auto` the keys that say so, and starts the search's among them at their untuned values."""
    if values["tokenizer"].get("dropout") == AUTO and values["tokenizer"].get("name") != "subword":
        values["tokenizer"]["dropout"] = 0.0
    settings = flatten(values)
    keys = [key for key in (*_CHOSEN_FROM_THE_CORPUS, *UNTUNED_SEARCH, "optimizer.lr") if settings.get(key) == AUTO]
    for key in UNTUNED_SEARCH.keys() & keys:
        assign(values, key, UNTUNED_SEARCH[key])
    return values | {"auto": keys} if keys else values


def _fine_tuning_rate(config: Config) -> float:
    """Returns the rate for a pretrained model. T5's weights are some ten times as large as other models'."""
    origin = config.model.pretrained
    return 1e-4 if origin and not config.model.lora and not re.search(r'"model_type": "\w*t5"', origin.config) else 1e-3


def _auto_rule(draft: Config, size: CorpusSize, affordable: float | None) -> dict[str, Any]:
    """Chooses the settings as docs/low-resource.md says. `affordable` counts the tokens that a time limit allows."""
    characters_per_token = 1 if draft.tokenizer.name == "char" else _CHARACTERS_PER_SUBWORD
    is_small, is_large = size.pairs < 5_000, size.pairs > 30_000
    if is_large:
        width, dropout, usual_batch = 256, 0.15, 3000
    elif is_small:
        width, dropout, usual_batch = 128, 0.3, 1000
    else:
        width, dropout, usual_batch = 128, 0.2, 1500
    epoch_tokens = size.epoch / characters_per_token
    tokens, rdrop, subword_dropout = min(_EPOCHS * epoch_tokens, _MOST_TOKENS), is_large, not is_large
    is_hurried = bool(affordable and affordable < tokens / 2)  # so that it could not learn the corpus by heart
    aligned = (
        (2.0 if size.pairs < _FEW_ENOUGH_TO_ALIGN and not is_hurried else 0.0)
        if "data.aligned" in draft.auto
        else draft.data.aligned
    )
    if affordable:
        rdrop = affordable >= 2 * tokens and not aligned  # it doubles a step's cost
        if is_hurried:  # regularising would only slow it
            dropout, subword_dropout = 0.1, False
            usual_batch = min(usual_batch, max(int(round(affordable / _FEWEST_STEPS, -2)), 500))
        tokens = 2 * _EPOCHS * epoch_tokens if rdrop else _EPOCHS * epoch_tokens  # unless the time ends first
    if aligned:
        tokens = max(
            tokens, min(_EPOCHS_WITH_ALIGNED * epoch_tokens, math.inf if affordable else _MOST_TOKENS_WITH_ALIGNED)
        )
    if "data.batch_tokens" in draft.auto:
        batch_tokens = usual_batch
    else:
        in_typed_pairs = draft.data.batch_size * size.target_length / characters_per_token
        batch_tokens = draft.data.batch_tokens or max(round(in_typed_pairs), 1)
    thousands = min(max(round(6 * size.text**0.5 / 1000), 1), 8) + size.alphabet // 1000
    return {
        **dict.fromkeys(("select_by", "early_stopping.monitor"), "val/bleu" if is_large else "val/chrf"),
        **dict.fromkeys(("model.embedding_size", "model.encoder_size"), width),
        "model.attention_size": width // 2,
        **dict.fromkeys(_DROPOUTS, dropout),
        "tokenizer.vocab_size": 1000 * thousands,
        "tokenizer.dropout": 0.1 if subword_dropout else 0.0,
        "data.batch_tokens": batch_tokens,
        "data.joined": 0.5 if size.short_sentences else 0.0,
        "data.names": 0.5 if size.few_names else 0.0,
        "data.placeholders": 0.5 if size.many_spans else 0.1,
        "data.aligned": aligned,
        "members": 1,  # unless nmt-train has chosen it from the machine
        "loss.guide": 0.3 if size.pairs < _FEW_ENOUGH_TO_ALIGN else 0.0,
        "loss.rdrop": 1.0 if rdrop else 0.0,
        "trainer.max_steps": max(round(tokens / batch_tokens / 50), 4) * 50,
    }
