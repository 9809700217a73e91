"""The runs of one job: one, or with back-translation two."""

import logging
from dataclasses import asdict, replace

from nmt.config.schema import Config
from nmt.data.mixture import read_monolingual
from nmt.data.reversal import looks_like_sources
from nmt.errors import InputError
from nmt.inference.checkpoint import load_checkpoint
from nmt.runs.folder import RunFolder
from nmt.runs.job_spec import is_first_rank
from nmt.training.back_translation import (
    back_translate,
    first_stage,
    last_stage,
    monolingual_names,
    wait_for_back_translations,
)
from nmt.training.datamodule import TranslationDataModule
from nmt.training.pipeline import Run

log = logging.getLogger(__name__)


class Stages:
    """Making one reads the first stage's input, and changes nothing on disk."""

    def __init__(self, config: Config, folder: RunFolder, resuming: bool) -> None:
        self._folder, self._resuming = folder, resuming
        self._run = self._first = None
        if not monolingual_names(config):
            self._run = Run(config, folder, resuming)
        elif not (resuming and folder.first_stage.metrics_file.exists()):
            log.info("Stage 1 of 3: a model of both directions")
            self._first = Run(first_stage(config), folder.first_stage, resuming)
            for name in monolingual_names(config):  # so that a bad file is refused before any training
                if looks_like_sources(self._first.data.splits.train, read_monolingual(name, config.data)):
                    raise InputError(
                        f"data.extra.{name}.monolingual is in the source language, and must be in the target"
                    )
        elif not folder.last.exists():  # or a changed corpus would be refused only after the back-translation
            header = load_checkpoint(folder.first_stage.best).header
            first = first_stage(config).with_languages(*header.tokenizers.directions[0].codes)
            data = TranslationDataModule(first, None, header.split, inherited=header.inherited)
            _ = data.parts
        self.config = self._run.config if self._run else config

    def train(self, swept: dict[str, str]) -> Run:
        if self._first:
            self._first.train(swept)
        run = self._run or self._after_back_translation()
        run.train(swept)
        return run

    def _after_back_translation(self) -> Run:
        config, folder = self.config, self._folder
        if is_first_rank():
            log.info("Stage 2 of 3: back-translation")
            back_translate(config, folder)
        wait_for_back_translations(config, folder)
        log.info("Stage 3 of 3: training on with those pairs")
        run = Run(last_stage(config, folder), folder, self._resuming, later_stage=True)
        if is_first_rank():  # what was chosen is stored, but not the paths inside a folder that may move
            typed = replace(run.config.data, extra=config.data.extra)
            folder.write_config(asdict(replace(run.config, data=typed, init_from=config.init_from)))
        return run
