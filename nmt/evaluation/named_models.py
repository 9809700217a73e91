"""Loads a baseline or a teacher, which may be a pretrained model whose settings Hydra must compose."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nmt.config.compose import load_config
from nmt.config.parsing import is_hub_name
from nmt.inference.loading import Models, load_models, models_of
from nmt.text.language_codes import with_language_codes
from nmt.text.tokenizers import Direction

log = logging.getLogger(__name__)


def load_named_models(
    locations: list[str], direction: Direction, text: Mapping[str, Sequence[str]] | None = None
) -> Models:
    """Loads runs, checkpoints, an export, or one pretrained model, which then translates between these two languages.

    Any `text` in those languages shows which script they are written in.
    """
    name = locations[0]
    if len(locations) > 1 or not (is_hub_name(name) or Path(name, "config.json").is_file()):
        return load_models(locations)
    from nmt.inference.hub import pretrained_checkpoint  # only now, as it needs torch

    if is_hub_name(name):
        log.info(f"There is no folder {name}, so it is taken for a model on huggingface.co")
    config = load_config("experiment=finetune")
    config = replace(config, model=replace(config.model, name=name))
    checkpoint = pretrained_checkpoint(config, direction, as_it_is=True)
    tokenizers = with_language_codes(
        checkpoint.header.tokenizers, {x: (text or {}).get(x, ()) for x in direction}, None
    )
    return models_of([replace(checkpoint, header=replace(checkpoint.header, tokenizers=tokenizers))])
