"""Keeping best.ckpt and last.ckpt, so that no accident costs a run and it resumes exactly."""

import io
import signal
import time
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor

from nmt.experiments.runs import RunFolder
from nmt.inference.checkpoint import HEADER_KEY, MEMBERS_KEY, load_checkpoint
from nmt.messages import Stopped, non_finite
from nmt.storage import replacing

_STEPS_BETWEEN_VOTES = 10  # ranks must agree on when to save, and asking makes a GPU wait

_ONLY_FOR_RESUMING = (
    *("optimizer_states", "lr_schedulers", "loops", "callbacks", "unlogged_losses"),
    *("current_model_state", "averaging_state", "MixedPrecision"),
)


class BestCheckpoint(Checkpoint):
    """Keeps best.ckpt, and its output in validation/."""

    def __init__(self, folder: RunFolder, module: Any, validation_size: int) -> None:
        self._folder, self._module, self._validation_size = folder, module, validation_size
        # From the file itself, which may be newer than last.ckpt and may have moved.
        self._best = load_checkpoint(folder.best).members[0].header.scores if folder.best.exists() else {}

    def on_validation_end(self, trainer: Trainer, *_: object) -> None:
        scores, validation = self._module.scores, self._module.validation
        ranking = self._module.schedule.ranking
        if trainer.sanity_checking or not validation or (self._best and ranking.key(scores) <= ranking.key(self._best)):
            return
        # The checkpoint goes last: after a kill in between, the resumed run finds this model better again.
        if trainer.is_global_zero and len(validation.corpus) == self._validation_size:
            validation.write(self._folder.validation)
        save(trainer, self._folder.best, resumable=False)
        self._best = scores


class LastCheckpoint(Checkpoint):
    """Saves after each epoch, every few minutes, at the end, and on a signal, after which it stops the run.

    Lightning resumes well from the end of a step, but then skips the validation that was due there. So within an epoch
    the loop's place is noted at the end of the step, and written once any validation is over.
    """

    def __init__(self, folder: RunFolder, module: Any) -> None:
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


class AtomicCheckpointIO(TorchCheckpointIO):
    """Saves through a sibling file. Lightning goes through the temp folder, which is not atomic across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        left_out = (storage_options or {}).get("left_out", ())
        contents = io.BytesIO()  # torch would turn a full disk into an error that does not say so
        torch.save({key: value for key, value in checkpoint.items() if key not in left_out}, contents)
        with replacing(Path(path)) as file:
            file.write(contents.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return torch.load(path, map_location="cpu", weights_only=True)


def save(trainer: Trainer, path: Path, resumable: bool) -> None:
    """Saves a checkpoint, unless a weight is not finite."""
    module: Any = trainer.lightning_module
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise non_finite("weight", trainer.global_step)
    trainer.save_checkpoint(
        path, weights_only=False, storage_options={"left_out": () if resumable else _ONLY_FOR_RESUMING}
    )
    if trainer.state.fn == "fit":
        module.schedule.lap(training=False)


def update_settings(path: Path, settings: dict[str, Any], calibration: dict[str, list[float]]) -> None:
    """Stores in a checkpoint what is chosen only after training."""
    files = AtomicCheckpointIO()
    checkpoint = files.load_checkpoint(path)
    checkpoint[HEADER_KEY]["config"] |= settings
    checkpoint[HEADER_KEY]["calibration"] = calibration
    checkpoint["hyper_parameters"] |= settings
    files.save_checkpoint(checkpoint, path)


def store_ensemble(path: Path, members: list[dict[str, Tensor]], scores: dict[str, float]) -> None:
    """Adds the other members' weights to the first one's checkpoint, which takes the ensemble's validation `scores`."""
    files, own_scores = AtomicCheckpointIO(), load_checkpoint(path).members[0].header.scores
    checkpoint = files.load_checkpoint(path)
    checkpoint[MEMBERS_KEY] = {"weights": members, "scores": own_scores}
    checkpoint[HEADER_KEY]["scores"] = scores
    files.save_checkpoint(checkpoint, path)
