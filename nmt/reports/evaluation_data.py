"""What nmt-evaluate scores: the settings, the direction and the sentences."""

import logging
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nmt.config.compose import load_config
from nmt.config.parsing import assign, flatten, parse
from nmt.config.schema import READING_KEYS, Config, EvaluateConfig, ExtraConfig
from nmt.data.corpus import Corpus
from nmt.data.headers import languages_in_names
from nmt.data.random_split import random_subset
from nmt.data.reader import read_corpus
from nmt.data.splits import load_own_split
from nmt.errors import InputError
from nmt.inference.loading import Models
from nmt.text.languages import closest, same_language
from nmt.text.tokenizers import Direction

log = logging.getLogger(__name__)

_FILE_DEFAULTS = {key: getattr(ExtraConfig, key) for key in READING_KEYS}


def evaluation_data(models: Models | None, settings: EvaluateConfig) -> tuple[Config, Corpus, list[int], str]:
    """The settings with their languages, the corpus in that direction, the rows of it to score, and its name."""
    config = configured(models, settings)
    direction = _direction(models, settings) if models and is_steered(models, settings) else None
    if direction and settings.data["test"]:  # the languages choose the file's columns
        config = _in_direction(config, direction, settings)
    corpus, rows, name = _corpus(settings, config, models)
    config = config.with_languages(None, None if models else settings.to)
    config = config.with_languages(*corpus.languages or (None, None))
    if models and direction and not settings.data["test"]:
        if direction not in (main := models.tokenizers.directions[0], main.reversed()):
            raise InputError(f"The run's own corpus has no {direction.target}: name other data with data.test")
        corpus, config = corpus if direction == main else corpus.reversed(), _in_direction(config, direction, settings)
    return config, corpus, rows, name


def is_steered(models: Models | None, settings: EvaluateConfig) -> bool:
    """Whether there is a direction to choose."""
    return bool(models and (settings.to or models.tokenizers.directions[1:]))


def configured(models: Models | None, settings: EvaluateConfig) -> Config:
    values = deepcopy(models.settings) if models and models.split is not None else asdict(load_config())
    for key, value in flatten(models.settings if models and models.split is None else {}).items():
        assign(values, key, value)
    if settings.data["test"]:
        values["data"] |= _FILE_DEFAULTS
    values["data"] |= _given(settings.data)
    values["bleu"] |= _given(settings.bleu)
    config = parse(Config, values)
    return replace(config, search=config.search.changed(_given(settings.search)))


def _given(group: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in group.items() if value is not None}


def _direction(models: Models, settings: EvaluateConfig) -> Direction:
    """The one that `to`, the languages or the files' names ask for."""
    files = settings.data["test"] if isinstance(settings.data["test"], list) else []
    named = (files[1:] and languages_in_names(*map(Path, files[:2]))) or (None, None)
    source = settings.data["source_lang"] or named[0]
    wanted = models.tokenizers.direction(settings.to or settings.data["target_lang"] or named[1])
    exact = (one for one in models.tokenizers.directions if source and same_language(one.source, source))
    return next((one for one in exact if one.target == wanted.target), wanted)


def direction_into(models: Models, language: str | None) -> Direction | None:
    found = closest(language, {one: one.target for one in models.tokenizers.directions}) if language else []
    return found[0] if found else None


def _in_direction(config: Config, direction: Direction, settings: EvaluateConfig) -> Config:
    source, target = settings.data["source_lang"] or direction.codes[0], direction.codes[1]
    return replace(config, data=replace(config.data, source_lang=source, target_lang=target))


def _corpus(settings: EvaluateConfig, config: Config, models: Models | None) -> tuple[Corpus, list[int], str]:
    """The corpus, the rows of it to score, and its name."""
    data = config.data
    if not settings.data["test"]:
        if not models or models.split is None:
            subject = "An export does not know its corpus, and" if models else "hypotheses="
            raise InputError(f"{subject} needs data.test: a pairs file, or [source_file,reference_file]")
        corpus = load_own_split(data, settings.split, models.split, models.inherited)
        return corpus, list(range(len(corpus))), f"its {settings.split} split"
    assert data.test
    if settings.split != "test":
        raise InputError("data.test scores other data, so it cannot go with split=val")
    if models and (columns := models.settings["data"].get("columns")) and not (data.columns or data.source_lang):
        log.warning(f"The run read its corpus with data.columns={columns}; give that here if this file is like it")
    corpus, _ = read_corpus(data.test, data, held_out=True)
    names = [data.test] if isinstance(data.test, str) else data.test
    return corpus, sorted(random_subset(len(corpus), data)), ", ".join(Path(name).name for name in names)
