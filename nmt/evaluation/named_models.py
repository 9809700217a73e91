"""Loads a baseline or a teacher, which may be a pretrained model whose settings Hydra must compose."""

import logging
from dataclasses import replace
from pathlib import Path

from nmt.config.compose import load_config
from nmt.config.parsing import is_hub_name
from nmt.inference.loading import Models, load_models, models_of
from nmt.text.tokenizers import Direction

log = logging.getLogger(__name__)


def load_named_models(locations: list[str], direction: Direction) -> Models:
    """Loads runs, checkpoints, an export, or one pretrained model, which then translates in this direction."""
    name = locations[0]
    if len(locations) > 1 or not (is_hub_name(name) or Path(name, "config.json").is_file()):
        return load_models(locations)
    from nmt.inference.hub import pretrained_checkpoint  # only now, as it needs torch

    if is_hub_name(name):
        log.info(f"There is no folder {name}, so it is taken for a model on huggingface.co")
    config = load_config("experiment=finetune")
    config = replace(config, model=replace(config.model, name=name))
    return models_of([pretrained_checkpoint(config, direction)])
