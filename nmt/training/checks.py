"""The checks on a run's settings that need torch. They come before any work."""

import logging
from dataclasses import replace

from nmt.config.building import find_target
from nmt.config.parsing import AUTO
from nmt.config.resolve import keys_left_to_the_corpus
from nmt.config.schema import Config
from nmt.config.targets import code_settings
from nmt.evaluation.scores import sacrebleu_scorers
from nmt.inference.devices import refuse_unusable_gpu
from nmt.messages import InputError
from nmt.model.registry import build_model, check_names
from nmt.training.trainer import build_trainer, check_arguments

log = logging.getLogger(__name__)

_TOY_VOCABULARY = 16


def check_settings(draft: Config, here: bool = True) -> None:
    """Refuses unknown names and bad arguments. A sweep's job may run elsewhere than `here`, on other devices."""
    check_names(draft.model)
    sacrebleu_scorers(draft.bleu, draft.data.target_lang)
    check_arguments(draft.trainer)
    for key, settings in code_settings(draft.values()).items():
        if isinstance(settings, dict):
            find_target(key, settings)
    if here:
        refuse_unusable_gpu(draft.trainer.get("accelerator", "auto"))
        trainer = draft.trainer | ({"max_steps": -1} if draft.trainer.get("max_steps") == AUTO else {})
        build_trainer(replace(draft, trainer=trainer), [], None)
    elif not draft.init_from and draft.model.architecture != "pretrained" and AUTO not in vars(draft.model).values():
        build_model(draft.model, _TOY_VOCABULARY, _TOY_VOCABULARY)  # which checks its options


def refuse_draft(config: Config, is_subclass: bool) -> None:
    """Refuses a draft as a module's settings."""
    if keys := keys_left_to_the_corpus(config.auto):
        raise InputError(
            f"{keys[0]} and other settings are still left to the corpus",
            key=keys[0],
            remedy="pass the data module's own, as in TranslationModule(data.config, data.tokenizers)",
        )
    if config.module and not is_subclass:
        log.warning("Warning: module._target_ has no effect on a TranslationModule: from Python, call your class")
