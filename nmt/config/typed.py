"""Making each typed setting count: it takes effect, or the user hears why it cannot."""

import logging
from collections.abc import Collection
from typing import Any, NamedTuple

from nmt.config.parsing import flatten
from nmt.errors import InputError

log = logging.getLogger(__name__)

OTHER_LIMIT = {"trainer.max_epochs": "trainer.max_steps", "trainer.max_steps": "trainer.max_epochs"}
_RECURRENT_ONLY = ("cell", "attention", "encoder_size", "decoder_size", "attention_size", "layer_norm", "lexical")


class Idle(NamedTuple):
    """Why a setting has no effect."""

    reason: str
    misleads: bool = False  # whether the run would be other than the user takes it for


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def give_way(values: dict[str, Any], typed: Collection[str]) -> None:
    """Unsets the defaults that would overrule what was `typed`."""
    if "data.batch_size" in typed and "data.batch_tokens" not in typed:
        values["data"]["batch_tokens"] = None
    for key in OTHER_LIMIT.keys() & typed:
        lift_other_limit(values, key, typed)


def lift_other_limit(values: dict[str, Any], key: str, typed: Collection[str]) -> None:
    trainer, other = values["trainer"], OTHER_LIMIT[key].removeprefix("trainer.")
    is_limit = trainer.get(key.removeprefix("trainer.")) not in (-1, None)
    if is_limit and OTHER_LIMIT[key] not in typed and other in trainer:
        trainer[other] = -1


def idle_settings(values: dict[str, Any], typed: Collection[str]) -> dict[str, Idle]:
    """Those of the `typed` keys that other settings leave without effect."""
    settings, idle = flatten(values), {}
    if settings["model.attention"] in ("general", "dot", "none"):
        idle["model.attention_size"] = Idle(f"with model.attention={settings['model.attention']}")
    if settings["model.attention"] not in ("general", "dot") or settings["model.architecture"] == "transformer":
        idle["model.scale_scores"] = Idle("without model.attention=general or dot")
    if settings["tokenizer.name"] == "subword":
        idle["tokenizer.min_freq"] = Idle("with tokenizer=subword")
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
    elif settings["model.architecture"] == "transformer":
        reason = "with the Transformer, whose width is model.embedding_size"
        idle |= {f"model.{name}": Idle(reason, misleads=True) for name in _RECURRENT_ONLY}
    if settings["data.batch_tokens"]:
        idle["data.batch_size"] = Idle("beside data.batch_tokens: give one of the two", misleads=True)
    return {key: idle[key] for key in typed if key in idle}


def check_idle(idle: dict[str, Idle]) -> None:
    for key, (reason, misleads) in idle.items():
        if misleads:
            raise InputError(f"{key} has no effect {reason}")
    for key, (reason, _) in idle.items():
        log.warning(f"Warning: {key} has no effect {reason}")
