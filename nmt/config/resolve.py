"""Settings become final here, in `resolve`, from what was typed, what the corpus is like and any checkpoint."""

import logging
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from nmt.config.parsing import assign, flatten, parse
from nmt.config.schema import Config
from nmt.messages import InputError

log = logging.getLogger(__name__)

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

LIMITS = {"trainer.max_epochs": -1, "trainer.max_steps": -1, "trainer.max_time": None}  # with the value that lifts it
_RECURRENT_ONLY = ("cell", "attention", "encoder_size", "decoder_size", "attention_size", "layer_norm", "lexical")


@dataclass(frozen=True)
class CorpusSize:
    pairs: int  # of the main corpus, with those that a teacher has translated
    target_length: float  # characters, on average
    text: int  # characters on both sides of the corpora that the subwords are learnt from
    epoch: int  # characters of all the targets in one epoch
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


class Idle(NamedTuple):
    """Why a setting has no effect."""

    reason: str
    misleads: bool = False  # whether the run would be other than the user takes it for


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def give_way(values: dict[str, Any], overrides: Iterable[str]) -> None:
    """Unsets the defaults that would overrule what was typed."""
    typed = list(map(override_key, overrides))
    if "data.batch_size" in typed and "data.batch_tokens" not in typed:
        values["data"]["batch_tokens"] = None
    for key in limits_to_lift(values, typed):
        name = key.removeprefix("trainer.")
        if values["trainer"][name] != "auto" or "trainer.max_time" not in typed:  # auto fits its steps to the time
            values["trainer"][name] = LIMITS[key]


def limits_to_lift(values: dict[str, Any], typed_keys: Iterable[str]) -> list[str]:
    """A limit that the user types must not be cut short by one that they did not."""
    typed = {".".join(key.split(".")[:2]) for key in typed_keys}  # max_time may be typed as max_time.minutes
    given = [key for key in LIMITS if values["trainer"].get(key.removeprefix("trainer.")) not in (-1, None)]
    return [key for key in given if key not in typed] if typed.intersection(given) else []


def idle_settings(values: dict[str, Any], overrides: Iterable[str]) -> dict[str, Idle]:
    """Those of the typed keys that other settings leave without effect."""
    typed = list(map(override_key, overrides))
    settings, idle = flatten(values), {}
    if settings["model.attention"] in ("general", "dot", "none"):
        idle["model.attention_size"] = Idle(f"with model.attention={settings['model.attention']}")
    if settings["model.attention"] not in ("general", "dot") or settings["model.architecture"] == "transformer":
        idle["model.scale_scores"] = Idle("without model.attention=general or dot")
    if settings["tokenizer.name"] == "subword":
        idle["tokenizer.min_freq"] = Idle("with tokenizer=subword")
    else:
        idle["data.placeholders"] = Idle("without tokenizer=subword")
    for name, schedule in (("decay", "linear"), ("factor", "plateau"), ("patience", "plateau")):
        if settings["schedule.name"] != schedule:
            idle[f"schedule.{name}"] = Idle(f"without schedule.name={schedule}")
    if not settings["early_stopping.patience"]:
        idle["early_stopping.monitor"] = Idle("without early_stopping.patience")
    if settings["data.train"]:
        idle |= dict.fromkeys(("data.ratios", "data.split_by"), Idle("with the fixed splits of data.train"))
    if settings["init_from"]:
        for key in typed:
            if key.startswith(("model", "tokenizer")) and not key.endswith(("dropout", "extend")):
                idle[key] = Idle("with init_from, which keeps its checkpoint's architecture and tokenizers")
    elif settings["model.architecture"] == "pretrained":
        reason = "with a pretrained model, which has its own architecture and tokenizer"
        sizes = (*_RECURRENT_ONLY, "embedding_size", "encoder_layers", "decoder_layers", "tie_embeddings")
        idle |= {f"model.{name}": Idle(reason, misleads=True) for name in sizes}
        idle |= {key: Idle(reason) for key in typed if key.startswith("tokenizer") and not key.endswith("extend")}
    elif settings["model.architecture"] == "transformer":
        reason = "with the Transformer, whose width is model.embedding_size"
        idle |= {f"model.{name}": Idle(reason, misleads=True) for name in _RECURRENT_ONLY}
    if settings["model.architecture"] != "pretrained" and not settings["init_from"]:
        idle |= dict.fromkeys(("model.name", "model.lora"), Idle("without experiment=finetune", misleads=True))
    if settings["data.batch_tokens"]:
        idle["data.batch_size"] = Idle("beside data.batch_tokens: give one of the two", misleads=True)
    return {key: idle[key] for key in typed if key in idle}


def check_idle(idle: dict[str, Idle]) -> None:
    for key, (reason, misleads) in idle.items():
        if misleads:
            raise InputError(f"{key} has no effect {reason}")
    for key, (reason, _) in idle.items():
        log.warning(f"Warning: {key} has no effect {reason}")
