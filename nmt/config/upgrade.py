"""The one way in for stored settings: a checkpoint's, a run's config.yaml, and a sweep job's identity."""

import hashlib
import json
from copy import deepcopy
from typing import Any

from nmt.config.parsing import flatten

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
}
# The same command once gave these other values, which the jobs of a stored sweep keep.
CHANGED_DEFAULTS = {
    *("data.split_by", "data.batch_tokens", "model.scale_scores", "search.max_length", "search.max_length_ratio"),
    *("trainer.max_epochs", "trainer.max_steps"),
}
_NO_EFFECT_ON_RESULTS = ("jobs.", "save_every_minutes", "loggers.", "review_pairs")


def upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    """Settings that any release wrote, with today's keys."""
    values = deepcopy(stored)
    for key, value in ADDED.items():
        group, _, name = key.rpartition(".")
        section = values.get(group) if group else values
        if isinstance(section, dict):  # a sweep also stores the settings that it refused
            section.setdefault(name, deepcopy(value))
    return values


def identity(values: dict[str, Any]) -> str:
    """A short hash of what decides a run's results. Upgrading leaves it as it was."""
    settings = {
        key: value
        for key, value in flatten(values).items()
        if not key.startswith(_NO_EFFECT_ON_RESULTS) and (key, value) not in ADDED.items()
    }
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
