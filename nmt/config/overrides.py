"""What the user has typed: which defaults give way to it, and which of it has no effect."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

from nmt.config.parsing import flatten
from nmt.messages import InputError

log = logging.getLogger(__name__)

LIMITS = {"trainer.max_epochs": -1, "trainer.max_steps": -1, "trainer.max_time": None}  # with the value that lifts it
_RECURRENT_ONLY = ("cell", "attention", "encoder_size", "decoder_size", "attention_size", "layer_norm", "lexical")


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
