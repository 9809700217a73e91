"""Keeping last.ckpt, from which a run resumes exactly."""

import signal
import time
from copy import deepcopy
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import TensorBoardLogger

from nmt.errors import Stopped
from nmt.inference.checkpoint import load_checkpoint
from nmt.runs.folder import RunFolder
from nmt.training.checkpoint_io import save
from nmt.training.module import TranslationModule

_STEPS_BETWEEN_VOTES = 10  # ranks must agree on when to save, and asking makes a GPU wait


class LastCheckpoint(Checkpoint):
    """Saves after each epoch, every few minutes, at the end, and on a signal, after which it stops the run.

    Lightning resumes well from the end of a step, but then skips the validation that was due there. So within an epoch
    the loop's place is noted at the end of the step, and written once any validation is over.
    """

    def __init__(self, folder: RunFolder, module: TranslationModule) -> None:
        self._folder, self._module = folder, module
        self._signal = 0
        self._saved_at = time.monotonic()
        self._place: dict[str, Any] | None = None  # the loop's state, after a step within an epoch
        self._due = self._saving = False

    def on_train_start(self, *_: Any) -> None:
        self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if self._due:
            self._save(trainer)

    def on_train_batch_end(self, trainer: Trainer, _: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._place, done = None, batch_idx + 1
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # which makes Lightning validate before it stops
        if done == trainer.num_training_batches or done % trainer.accumulate_grad_batches:
            return
        self._place = deepcopy(trainer.fit_loop.state_dict())
        if trainer.world_size == 1 or trainer.global_step % _STEPS_BETWEEN_VOTES == 0:
            overdue = time.monotonic() - self._saved_at > 60 * self._module.config.save_every_minutes
            self._due = trainer.strategy.reduce_boolean_decision(overdue or bool(self._signal), all=False)

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        self._save(trainer)  # Lightning also calls this when it stops within an epoch

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def on_save_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        if self._saving and self._place:
            checkpoint["loops"]["fit_loop"] = self._place

    def _note(self, number: int, _: object) -> None:
        if self._signal == number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise Stopped(number)
        self._signal = number

    def _save(self, trainer: Trainer) -> None:
        if isinstance(trainer.logger, TensorBoardLogger):  # or a kill would leave a gap in the curves
            trainer.logger.experiment.flush()
        best = self._folder.best
        if not self._module.scores and not (best.exists() and load_checkpoint(best).header.scores):
            save(trainer, best, resumable=False)  # never validated: the latest weights are the best there are
        self._saving = True
        save(trainer, self._folder.last, resumable=True)
        self._due, self._saving, self._saved_at = False, False, time.monotonic()
        if trainer.strategy.reduce_boolean_decision(bool(self._signal), all=False):
            raise Stopped(self._signal or signal.SIGTERM)
