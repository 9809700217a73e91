"""What the user has typed: which defaults must make way for it, and which of it has no effect."""

import logging
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from nmt.config.parsing import AUTO, flatten
from nmt.config.targets import KEPT_BESIDE_TARGET, names_code
from nmt.messages import InputError

log = logging.getLogger(__name__)

LIMITS = {"trainer.max_epochs": -1, "trainer.max_steps": -1, "trainer.max_time": None}  # with the value that lifts it
BUILT_IN_SETTINGS = {
    "optimizer": ("name", "lr", "betas", "weight_decay", "average"),
    "schedule": ("name", "warmup", "decay", "factor", "patience"),
}
BUILT_IN_ATTENTIONS = ("additive", "general", "dot", "none")
_RECURRENT_ONLY = ("cell", "attention", "encoder_size", "decoder_size", "attention_size", "layer_norm", "lexical")


class IgnoredSetting(NamedTuple):
    """Why a setting has no effect."""

    reason: str
    misleads: bool = False  # whether the run would be other than the user takes it for


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def drop_conflicting_defaults(values: dict[str, Any], typed: Collection[str]) -> None:
    """Unsets the batch size and the limits that would overrule the `typed` keys."""
    if "data.batch_size" in typed and "data.batch_tokens" not in typed:
        values["data"]["batch_tokens"] = None
    for key in limits_to_lift(values, typed):
        name = key.removeprefix("trainer.")
        if values["trainer"][name] != AUTO or "trainer.max_time" not in typed:  # auto fits its steps to the time
            values["trainer"][name] = LIMITS[key]


def drop_foreign_defaults(values: dict[str, Any], typed: Collection[str]) -> None:
    """Unsets the defaults that were meant for another optimiser, schedule or tokenizer than the chosen one."""
    for group, names in BUILT_IN_SETTINGS.items():
        for name in names if names_code(values.get(group)) else ():
            if name not in KEPT_BESIDE_TARGET[group] and f"{group}.{name}" not in typed:
                values[group].pop(name, None)
    tokenizer = values["tokenizer"]
    if tokenizer.get("model") and not {"tokenizer", "tokenizer.name"} & {*typed}:
        tokenizer["name"] = "subword"
    if tokenizer.get("model"):
        as_it_comes = {"lowercase": False, "joint": not isinstance(tokenizer["model"], list)}
        tokenizer |= {name: value for name, value in as_it_comes.items() if f"tokenizer.{name}" not in typed}
    if tokenizer.get("name") == "char" and "search.no_repeat_ngram" not in typed:  # letters repeat in any sentence
        values["search"]["no_repeat_ngram"] = 0


def limits_to_lift(values: dict[str, Any], typed_keys: Iterable[str]) -> list[str]:
    """Returns the limits on a run's length that would cut short the one that the user typed."""
    typed = {".".join(key.split(".")[:2]) for key in typed_keys}  # max_time may be typed as max_time.minutes
    given = [key for key in LIMITS if values["trainer"].get(key.removeprefix("trainer.")) not in (-1, None)]
    return [key for key in given if key not in typed] if typed.intersection(given) else []


def ignored_settings(values: dict[str, Any], typed: Collection[str]) -> dict[str, IgnoredSetting]:
    """Returns those of the `typed` keys that other settings leave without effect."""
    settings = flatten(values)
    ignored = _ignored_in_training(settings) | _ignored_in_the_model(settings, typed)
    return {key: ignored[key] for key in typed if key in ignored}


def _ignored_in_training(settings: dict[str, Any]) -> dict[str, IgnoredSetting]:
    ignored = {}
    if settings["tokenizer.name"] in ("char", "subword"):
        ignored["tokenizer.min_freq"] = IgnoredSetting(f"with tokenizer={settings['tokenizer.name']}")
    else:
        ignored["data.placeholders"] = IgnoredSetting("without tokenizer=subword")
    if settings["tokenizer.model"]:
        ignored["tokenizer.vocab_size"] = IgnoredSetting("with tokenizer.model", misleads=True)
    for name, schedule in (("decay", "linear"), ("factor", "plateau"), ("patience", "plateau")):
        if settings.get("schedule.name", schedule) != schedule:
            ignored[f"schedule.{name}"] = IgnoredSetting(f"without schedule.name={schedule}")
    if not settings["early_stopping.patience"]:
        ignored["early_stopping.monitor"] = IgnoredSetting("without early_stopping.patience")
    if settings["data.train"]:
        reason = "with the fixed splits of data.train"
        ignored |= dict.fromkeys(("data.ratios", "data.split_by"), IgnoredSetting(reason))
    if settings["data.batch_tokens"]:
        ignored["data.batch_size"] = IgnoredSetting("beside data.batch_tokens: give one of the two", misleads=True)
    if not (settings["teacher"] and any(key.endswith(".sources") and settings[key] for key in settings)):
        ignored["teacher_beam"] = IgnoredSetting("without a teacher and data.extra.NAME.sources")
    if not settings["speed.cuda_graphs"]:
        ignored["speed.max_graphs"] = IgnoredSetting("without speed.cuda_graphs=true")
    return ignored


def _ignored_in_the_model(settings: dict[str, Any], typed: Collection[str]) -> dict[str, IgnoredSetting]:
    architecture, attention, ignored = settings["model.architecture"], settings["model.attention"], {}
    if attention in ("general", "dot", "none"):
        ignored["model.attention_size"] = IgnoredSetting(f"with model.attention={attention}")
    if attention == "none":
        ignored["loss.guide"] = IgnoredSetting("with model.attention=none")
    if attention not in ("general", "dot") or architecture == "transformer":
        ignored["model.scale_scores"] = IgnoredSetting("without model.attention=general or dot")
    if settings["init_from"]:
        reason = "with init_from, which keeps its checkpoint's architecture and tokenizers"
        kept = (key for key in typed if key.startswith(("model", "tokenizer")))
        return ignored | {key: IgnoredSetting(reason) for key in kept if not key.endswith(("dropout", "extend"))}
    if architecture == "pretrained":
        reason = "with a pretrained model, which has its own architecture and tokenizer"
        sizes = (*_RECURRENT_ONLY, "embedding_size", "encoder_layers", "decoder_layers", "tie_embeddings")
        ignored |= {f"model.{name}": IgnoredSetting(reason, misleads=True) for name in sizes}
        of_tokenizer = (key for key in typed if key.startswith("tokenizer") and not key.endswith("extend"))
        return ignored | dict.fromkeys([*of_tokenizer, "model.init"], IgnoredSetting(reason))
    if architecture == "transformer":
        reason = "with the Transformer, whose width is model.embedding_size"
        ignored |= {f"model.{name}": IgnoredSetting(reason, misleads=True) for name in _RECURRENT_ONLY}
    if architecture in ("bahdanau", "luong") and attention in BUILT_IN_ATTENTIONS:
        options = (key for key in typed if key.startswith("model.options."))
        ignored |= dict.fromkeys(options, IgnoredSetting(f"with model={architecture}, which has no options", True))
    return ignored | dict.fromkeys(("model.name", "model.lora"), IgnoredSetting("without experiment=finetune", True))


def report_ignored(ignored: dict[str, IgnoredSetting]) -> None:
    """Refuses the settings that would mislead, and warns of the others."""
    for key, (reason, misleads) in ignored.items():
        if misleads:
            raise InputError(f"{key} has no effect {reason}", key=key)
    for key, (reason, _) in ignored.items():
        log.warning(f"Warning: {key} has no effect {reason}")
