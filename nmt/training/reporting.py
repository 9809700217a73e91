"""The callbacks with which nmt-train tells how a run is going, and pauses it for its sweep."""

import logging
import math
import sys
from typing import Any

from lightning import Callback, Trainer
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from nmt.experiments.runs import RunFolder
from nmt.messages import duration, epoch_line
from nmt.training.schedule import is_validating_in_training

log = logging.getLogger(__name__)

_TIMED_STEPS = 20


class EpochReport(Callback):
    """Writes a line for each validation, to the log and to status.json."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero and is_validating_in_training(trainer):
            terms = "".join(f"  {name} {value:.3g}" for name, value in module.losses.latest.items())
            log.info(epoch_line(module.schedule.progress.history[-1]) + terms)
            self._folder.update_status(history=module.schedule.progress.history)


class TimeEstimate(Callback):
    """Says early on how long the run will take."""

    def __init__(self) -> None:
        self._said = False

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        steps = trainer.global_step
        if not self._said and _TIMED_STEPS <= steps < module.schedule.total_steps < math.inf and trainer.is_global_zero:
            left = module.schedule.progress.training_seconds / steps * (module.schedule.total_steps - steps)
            log.info(f"Expected time: about {duration(left)} more, and validation besides")
            self._said = True


class TerminalBar(Callback):
    """Shows a progress bar, in a terminal."""

    def __init__(self) -> None:
        columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TextColumn("ETA")
        note = TextColumn("{task.fields[note]}")
        hidden = not sys.stdout.isatty()
        self._bar = Bar(*columns, TimeRemainingColumn(), note, transient=True, disable=hidden, refresh_per_second=2)
        self._task = self._bar.add_task("", note="")

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._bar.disable or not trainer.is_global_zero:
            return
        if not self._bar.live.is_started:
            self._bar.reset(self._task, total=trainer.num_training_batches, completed=batch_idx)
            self._bar.start()
        progress, steps = module.schedule.progress, trainer.global_step
        note = f"loss {progress.loss_sum / progress.loss_steps:.3f}" if progress.loss_steps else ""
        if steps and (left := module.schedule.total_steps - steps) < math.inf:
            note += f"  run ETA {duration(progress.seconds * left / steps)}"
        self._bar.update(
            self._task, completed=batch_idx + 1, description=f"epoch {trainer.current_epoch + 1}", note=note
        )

    def on_validation_start(self, trainer: Trainer, *_: Any) -> None:
        self._bar.update(self._task, note="validating")

    def on_validation_end(self, *_: Any) -> None:
        self._hide()

    def on_train_epoch_end(self, *_: Any) -> None:
        self._hide()

    def on_exception(self, *_: Any) -> None:
        self._hide()

    def _hide(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


class Pause(Callback):
    """Stops the run at a share of its length, where its sweep compares it with the others."""

    def __init__(self, share: float) -> None:
        self._share = share
        self.has_paused = False

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        history = module.schedule.progress.history
        if history and history[-1]["step"] == trainer.global_step:  # it may have been killed just after it paused
            self._check(trainer, module)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            self._check(trainer, module)

    def _check(self, trainer: Trainer, module: Any) -> None:
        done = module.schedule.share_done(trainer.global_step)
        if not trainer.should_stop and trainer.strategy.broadcast(self._share <= done < 1):
            trainer.should_stop = self.has_paused = True  # Lightning validates before it stops
