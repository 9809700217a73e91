"""The progress bar, in a terminal."""

import math
import sys
from typing import Any

from lightning import Callback, Trainer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from nmt.runs.formatting import duration


class TerminalBar(Callback):
    def __init__(self) -> None:
        columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TextColumn("ETA")
        note = TextColumn("{task.fields[note]}")
        hidden = not sys.stdout.isatty()
        self._bar = Progress(
            *columns, TimeRemainingColumn(), note, transient=True, disable=hidden, refresh_per_second=2
        )
        self._task = self._bar.add_task("", note="")

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._bar.disable or not trainer.is_global_zero:
            return
        if not self._bar.live.is_started:
            self._bar.reset(self._task, total=trainer.num_training_batches, completed=batch_idx)
            self._bar.start()
        progress, steps = module.progress, trainer.global_step
        note = f"loss {progress.loss_sum / progress.loss_steps:.3f}" if progress.loss_steps else ""
        if steps and (left := module.total_steps - steps) < math.inf:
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
