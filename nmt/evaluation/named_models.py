"""A baseline or a teacher may be a pretrained model, whose settings Hydra must compose."""

from dataclasses import replace
from pathlib import Path

from nmt.config.compose import draft_config
from nmt.config.parsing import is_hub_name
from nmt.inference.loading import Models, load_models, models_of
from nmt.text.tokenizers import Direction


def load_named_models(locations: list[str], direction: Direction) -> Models:
    """As `load_models`, but one location may also be a pretrained model, which then translates in this direction."""
    name = locations[0]
    if len(locations) > 1 or not (is_hub_name(name) or Path(name, "config.json").is_file()):
        return load_models(locations)
    from nmt.inference.hub import pretrained_checkpoint  # only now, as it needs torch

    config = draft_config("experiment=finetune")
    config = replace(config, model=replace(config.model, name=name))
    return models_of([pretrained_checkpoint(config, direction)])
