"""Reading the settings that any release has stored, and the hash by which a sweep knows its jobs."""

import hashlib
import json
from copy import deepcopy
from typing import Any

from nmt.config.parsing import AUTO, flatten
from nmt.config.schema import NO_EFFECT_ON_RESULTS

# Each key that the first release lacked, with the value that does what that release did.
ADDED: dict[str, Any] = {
    "model.options": {},
    "callbacks": {},
    "loggers": {},
    "select_by": "val/bleu",
    "review_pairs": 0,
    "data.drop": [],
    "data.extra": {},
    "data.both_ways": False,
    "data.temperature": 1.0,
    "data.joined": 0.0,
    "data.names": 0.0,
    "tokenizer.extend": "auto",  # it acts only as a run starts, so stored runs stay as they are
    "model.lexical": False,
    "search.no_repeat_ngram": 0,
    "search.mbr_samples": 0,
    "search.mbr_beta": 1.0,
    "search.sample": False,
    "search.seed": 0,
    "auto": [],
    "model.scale_scores": False,
    "data.tests": {},
    "data.train_share": 1.0,
    "prune": None,
    "data.placeholders": 0.0,
    "model.name": None,
    "model.lora": 0,
    "model.pretrained": None,
    "teacher": None,
    "teacher_beam": None,
    "loss.sampled": False,
    "model.init": "plain",
    "tokenizer.model": None,
    "data.folds": None,
    "data.fold": 0,
    "data.aligned": 0.0,
    "members": 1,
    "loss.guide": 0.0,
    "losses": {},
    "metrics": {},
    "module": {},
    "datamodule": {},
}

# The keys whose defaults have changed since each release. Those before 0.3 did not note their version.
_CHANGED_SINCE: dict[str | None, set[str]] = {"0.3.0": {"model.init", "data.aligned", "members", "loss.guide"}}
_CHANGED_SINCE[None] = _CHANGED_SINCE["0.3.0"] | {
    *("data.split_by", "data.batch_tokens", "model.scale_scores", "search.max_length", "search.max_length_ratio"),
    *("trainer.max_epochs", "trainer.max_steps", "data.placeholders", "loss.sampled", "model.attention"),
}

# What `auto` counts as in a job's hash. Stored sweeps have these in their folders' names, so they must never change.
_AUTO_IN_HASH: dict[str, Any] = {
    **dict.fromkeys(("select_by", "early_stopping.monitor"), "val/chrf"),
    **{"model.embedding_size": 128, "model.encoder_size": 128, "model.attention_size": 64},
    **{f"model.{place}dropout": 0.2 for place in ("", "embedding_", "hidden_", "output_")},
    **{"tokenizer.vocab_size": 8000, "tokenizer.dropout": 0.1, "data.batch_tokens": 1500},
    **{"data.joined": 0.0, "data.names": 0.0, "data.placeholders": 0.1, "data.aligned": 2.0},
    **{"loss.rdrop": 0.0, "trainer.max_steps": 6000, "optimizer.lr": 1e-3, "members": 1, "loss.guide": 0.3},
}


def upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings that any release wrote, with today's keys."""
    values = deepcopy(stored)
    for key, value in ADDED.items():
        group, _, name = key.rpartition(".")
        section = values.get(group) if group else values
        if isinstance(section, dict):  # a sweep also stores the settings that it refused
            section.setdefault(name, deepcopy(value))
    return values


def defaults_changed_since(release: str | None) -> set[str]:
    """Returns the keys to which the same command gave other values under that release."""
    return _CHANGED_SINCE.get(release, set())


def identity(values: dict[str, Any]) -> str:
    """Returns a short hash of the settings that decide a run's results. Upgrading them leaves it as it was."""
    settings = {key: _AUTO_IN_HASH.get(key, x) if x == AUTO else x for key, x in flatten(values).items()}
    deciding = {
        key: value
        for key, value in settings.items()
        if not key.startswith(NO_EFFECT_ON_RESULTS) and (key, value) not in ADDED.items()
    }
    return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()[:8]
