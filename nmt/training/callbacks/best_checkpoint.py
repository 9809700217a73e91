"""Keeping best.ckpt, and its output in validation/."""

from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint

from nmt.inference.checkpoint import load_checkpoint
from nmt.metrics.selection import merit
from nmt.runs.folder import RunFolder
from nmt.training.checkpoint_io import save
from nmt.training.module import TranslationModule


class BestCheckpoint(Checkpoint):
    def __init__(self, folder: RunFolder, module: TranslationModule, validation_size: int) -> None:
        self._folder, self._module, self._validation_size = folder, module, validation_size
        # From the file itself, which may be newer than last.ckpt and may have moved.
        self._best = load_checkpoint(folder.best).header.scores if folder.best.exists() else {}

    def on_validation_end(self, trainer: Trainer, *_: object) -> None:
        scores, validation = self._module.scores, self._module.validation
        tag = self._module.config.select_by
        if trainer.sanity_checking or not validation or (self._best and merit(scores, tag) <= merit(self._best, tag)):
            return
        # The checkpoint goes last: after a kill in between, the resumed run finds this model better again.
        if trainer.is_global_zero and len(validation.corpus) == self._validation_size:
            validation.corpus.write(self._folder.validation, validation.hypotheses)
        save(trainer, self._folder.best, resumable=False)
        self._best = scores
