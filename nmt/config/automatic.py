"""Settings that may be `auto`, and the rule that chooses them from the size of the corpus."""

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
CHARACTERS_PER_TOKEN = 3.5
_EPOCHS = 60


@dataclass(frozen=True)
class CorpusSize:
    pairs: int  # of the main corpus
    text: int  # characters on both sides of the corpora that the subwords are learnt from
    epoch: int  # characters of all the targets in one epoch
    alphabet: int  # distinct characters
    short_sentences: bool  # whether training sentences are much shorter than validation sentences
    few_names: bool  # whether validation pairs keep names and numbers far more often than training pairs


def rule(size: CorpusSize, batch_tokens: int | None = None) -> dict[str, Any]:
    """docs/low-resource.md prints it. `batch_tokens` is the user's, if they gave one."""
    small, large = size.pairs < 5_000, size.pairs > 30_000
    batch_tokens = batch_tokens or (3000 if large else 1000 if small else 1500)
    tokens = min(_EPOCHS * size.epoch / CHARACTERS_PER_TOKEN, 9e6)
    thousands = min(max(round(6 * size.text**0.5 / 1000), 1), 8) + size.alphabet // 1000
    return {
        **dict.fromkeys(("select_by", "early_stopping.monitor"), "val/bleu" if large else "val/chrf"),
        **dict.fromkeys(("model.embedding_size", "model.encoder_size"), 256 if large else 128),
        "model.attention_size": 128 if large else 64,
        **dict.fromkeys(_DROPOUTS, 0.15 if large else 0.3 if small else 0.2),
        "tokenizer.vocab_size": 1000 * thousands,
        "tokenizer.dropout": 0.0 if large else 0.1,
        "data.batch_tokens": batch_tokens,
        "data.joined": 0.5 * size.short_sentences,
        "data.names": 0.5 * size.few_names,
        "loss.rdrop": 1.0 if large else 0.0,
        "trainer.max_steps": max(round(tokens / batch_tokens / 50), 4) * 50,
    }


def with_stand_ins(values: dict[str, Any]) -> dict[str, Any]:
    """Lists under `auto` the keys that say so, and gives them values that can be checked before the corpus is read."""
    usual = CorpusSize(10_000, 2 * 10**6, 10**6, 100, short_sentences=False, few_names=False)
    stand_ins, settings = rule(usual) | SEARCH_STAND_INS, flatten(values)
    if "tokenizer" in values and (keys := [key for key in stand_ins if settings.get(key) == "auto"]):
        settled = {} if settings.get("tokenizer.name") == "subword" else {"tokenizer.dropout": 0.0}
        for key in keys:
            assign(values, key, (stand_ins | settled)[key])
        values["auto"] = [key for key in keys if key not in settled]
    return values


def with_choices(config: Config, choices: dict[str, Any]) -> Config:
    """Takes those of the `choices` that were left to `auto`."""
    values = asdict(config)
    for key in choices.keys() & config.auto:
        assign(values, key, choices[key])
    return parse(Config, values | {"auto": [key for key in config.auto if key not in choices]})
