"""Counting what a run has trained on, and logging its loss."""

import math
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from nmt.errors import non_finite


class LossLog(Callback):
    """Losses wait on the device until they are logged, so that no other step makes the host wait."""

    def __init__(self) -> None:
        self._batches: list[tuple[Tensor, float]] = []  # of the step under way: a loss, and its share of the tokens
        self._steps: list[Tensor] = []  # finished, and still on the device
        self._fetched: list[float] = []  # the mean over the ranks, not yet logged

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        module.progress.start_clock()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        module.progress.pairs += batch.pairs
        module.progress.tokens += batch.tokens
        self._batches.append((outputs["loss"].detach(), batch.tokens / batch.step_tokens))
        epoch_ends = batch_idx + 1 == trainer.num_training_batches
        if epoch_ends or (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            losses, shares = zip(*self._batches, strict=True)
            self._steps.append(torch.stack(losses).sum() / sum(shares))
            self._batches.clear()
            if epoch_ends or trainer.global_step % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
                self._log(trainer, module)
        module.progress.lap(training=True)

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        self._log(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._log(trainer, module)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["unlogged_losses"] = list(self._fetch(trainer))

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        self._fetched = list(checkpoint.get("unlogged_losses", []))

    def _fetch(self, trainer: Trainer) -> list[float]:
        if self._steps:
            self._fetched += trainer.strategy.reduce(torch.stack(self._steps)).tolist()
            self._steps.clear()
        return self._fetched

    def _log(self, trainer: Trainer, module: Any) -> None:
        losses, self._fetched = self._fetch(trainer), []
        if not losses:
            return
        if not math.isfinite(loss := sum(losses) / len(losses)):
            raise non_finite("loss", trainer.global_step)
        module.progress.lap(training=True)
        module.progress.loss_sum += sum(losses)
        module.progress.loss_steps += len(losses)
        values = {
            "train/loss": loss,
            "train/lr": trainer.optimizers[0].param_groups[0]["lr"],
            "train/teacher_forcing_ratio": module.teacher_forcing_ratio,
            "train/grad_norm": float(module.gradient_norm),
            **module.progress.throughput(),
        }
        trainer.callback_metrics["train/loss"] = torch.tensor(loss)
        for logger in trainer.loggers:
            logger.log_metrics(values, trainer.global_step)
