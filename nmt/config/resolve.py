"""Settings become final here, in `resolve`, from what was typed, what the corpus is like and any checkpoint."""

import re
from dataclasses import asdict, dataclass
from typing import Any

from nmt.config.parsing import assign, flatten, parse
from nmt.config.schema import Config

# Chosen on the validation split, after training. Until then they have these values.
SEARCH_STAND_INS = {
    "search.beam_size": 5,
    "search.mbr_samples": 0,
    "search.mbr_beta": 1.0,
    "search.length_penalty": 1.0,
}
_DROPOUTS = ("model.dropout", "model.embedding_dropout", "model.hidden_dropout", "model.output_dropout")
_CHARACTERS_PER_TOKEN = 3.5
_EPOCHS = 60

_TOKENS_PER_SECOND = {"cpu": 2500, "gpu": 100_000}  # roughly; the schedule follows the real clock
_FEWEST_STEPS = 1000  # that a short budget should allow


@dataclass(frozen=True)
class CorpusSize:
    pairs: int  # of the main corpus, with those that a teacher has translated
    target_length: float  # characters, on average
    text: int  # characters on both sides of the corpora that the subwords are learnt from
    epoch: int  # characters of all the targets in one epoch, without the made-up pairs
    alphabet: int  # distinct characters
    short_sentences: bool  # whether training sentences are much shorter than validation sentences
    few_names: bool  # whether validation pairs keep names far more often than training pairs
    many_spans: bool = False  # whether many validation sources hold numbers, or words in another script


@dataclass(frozen=True)
class CorpusFacts:
    languages: tuple[str | None, str | None]
    size: CorpusSize | None  # measured only if some setting is left to it


def resolve(draft: Config, corpus: CorpusFacts, origin: Config | None = None, on_gpu: bool = False) -> Config:
    """The final settings. Final ones come back as they are.

    A `draft` lists under `auto` the keys that are left open. `origin` has the settings of the checkpoint that the run
    starts from, whose weights fix the architecture and the tokenizers.
    """
    values, chosen = asdict(draft), {}
    if corpus.size:
        affordable = draft.max_seconds and draft.max_seconds * _TOKENS_PER_SECOND["gpu" if on_gpu else "cpu"]
        choices = _auto_rule(corpus.size, _typed_batch_tokens(draft, corpus.size), affordable)
        choices["optimizer.lr"] = _fine_tuning_rate(origin or draft)
        chosen = {key: choices[key] for key in keys_left_to_the_corpus(draft)}
    for key, value in chosen.items():
        assign(values, key, value)
    values["auto"] = [key for key in draft.auto if key not in chosen]
    for key, language in zip(("source_lang", "target_lang"), corpus.languages, strict=True):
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


def keys_left_to_the_corpus(draft: Config) -> list[str]:
    return [key for key in draft.auto if key not in SEARCH_STAND_INS]


def with_stand_ins(values: dict[str, Any]) -> dict[str, Any]:
    """Lists under `auto` the keys that say so, and gives them values that can be checked before the corpus is read."""
    usual = CorpusSize(10_000, 100, 2 * 10**6, 10**6, 100, short_sentences=False, few_names=False)
    stand_ins, settings = _auto_rule(usual, None) | SEARCH_STAND_INS | {"optimizer.lr": 1e-3}, flatten(values)
    keys = [key for key in stand_ins if settings.get(key) == "auto"]
    if "tokenizer" not in values or not keys:
        return values
    if "tokenizer.dropout" in keys and settings["tokenizer.name"] != "subword":
        values["tokenizer"]["dropout"] = 0.0
        keys.remove("tokenizer.dropout")
    for key in keys:
        assign(values, key, stand_ins[key])
    return values | {"auto": keys}


def _fine_tuning_rate(config: Config) -> float:
    """T5's weights are some ten times as large as other models'."""
    origin = config.model.pretrained
    return 1e-4 if origin and not config.model.lora and not re.search(r'"model_type": "\w*t5"', origin.config) else 1e-3


def _typed_batch_tokens(draft: Config, size: CorpusSize) -> int | None:
    if "data.batch_tokens" in draft.auto:
        return None
    return draft.data.batch_tokens or max(round(draft.data.batch_size * size.target_length / _CHARACTERS_PER_TOKEN), 1)


def _auto_rule(size: CorpusSize, batch_tokens: int | None, affordable: float | None = None) -> dict[str, Any]:
    """docs/low-resource.md prints it. `batch_tokens` is the user's, and `affordable` the tokens that time allows."""
    is_large = size.pairs > 30_000
    if is_large:
        width, dropout, usual_batch = 256, 0.15, 3000
    elif size.pairs >= 5_000:
        width, dropout, usual_batch = 128, 0.2, 1500
    else:
        width, dropout, usual_batch = 128, 0.3, 1000
    epoch_tokens = size.epoch / _CHARACTERS_PER_TOKEN
    tokens, rdrop, subword_dropout = min(_EPOCHS * epoch_tokens, 9e6), is_large, not is_large
    if affordable:
        rdrop = affordable >= 2 * tokens  # it doubles a step's cost
        if affordable < tokens / 2:  # too short to learn the corpus by heart, so regularising would only slow it
            dropout, subword_dropout = 0.1, False
            usual_batch = min(usual_batch, max(int(round(affordable / _FEWEST_STEPS, -2)), 500))
        tokens = 2 * _EPOCHS * epoch_tokens if rdrop else _EPOCHS * epoch_tokens  # unless the time ends first
    batch_tokens = batch_tokens or usual_batch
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
        "loss.rdrop": 1.0 if rdrop else 0.0,
        "trainer.max_steps": max(round(tokens / batch_tokens / 50), 4) * 50,
    }
