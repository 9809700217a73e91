"""Lightning callbacks that follow a run. They read the module's public names, and it never reads theirs."""

import ctypes
import logging
import math
import platform
import sys
import time
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.loggers import TensorBoardLogger
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar
from torch import Tensor

from nmt.config.schema import EarlyStoppingConfig
from nmt.evaluation.scores import SCORE_NAMES, ranking_keys
from nmt.experiments.hparams import BEST_SO_FAR
from nmt.experiments.runs import RunFolder
from nmt.messages import duration, epoch_line, non_finite
from nmt.plots import attention_figure, pixels

log = logging.getLogger(__name__)

_TIMED_STEPS = 20
_STEPS_BETWEEN_RELEASES = 20


@dataclass
class Progress:
    """The running totals of a run, which travel in its checkpoints."""

    pairs: int = 0
    tokens: int = 0
    training_seconds: float = 0.0  # loading and stepping, without validation or saving
    seconds: float = 0.0  # all of it
    loss_sum: float = 0.0  # over the optimiser steps since the last validation
    loss_steps: int = 0
    history: list[dict[str, float]] = field(default_factory=list)  # an entry for each validation

    def __post_init__(self) -> None:
        self.start_clock()

    def start_clock(self) -> None:
        self._mark = time.perf_counter()

    def lap(self, training: bool) -> None:
        """Books the time since the last lap."""
        now = time.perf_counter()
        self.seconds += now - self._mark
        if training:
            self.training_seconds += now - self._mark
        self._mark = now

    def throughput(self) -> dict[str, float]:
        seconds = self.training_seconds or math.inf
        return {"train/pairs_per_second": self.pairs / seconds, "train/tokens_per_second": self.tokens / seconds}

    def record_validation(self, entry: dict[str, float]) -> None:
        self.lap(training=False)
        loss = self.loss_sum / max(self.loss_steps, 1)
        self.history.append(entry | {"train/loss": loss, **self.throughput(), "seconds": self.seconds})
        self.loss_sum, self.loss_steps = 0.0, 0

    def state(self) -> dict[str, Any]:
        return asdict(self)


class LossLog(Callback):
    """Losses wait on the device until they are logged, so that no other step makes the host wait."""

    def __init__(self) -> None:
        self._batches: list[tuple[Tensor, float]] = []  # of the step under way: a loss, and its share of the tokens
        self._steps: list[Tensor] = []  # finished, and still on the device
        self._fetched: list[float] = []  # the mean over the ranks, not yet logged
        self._rate = 0.0

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        module.progress.start_clock()
        self._rate = trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._rate = trainer.optimizers[0].param_groups[0]["lr"]  # by the batch's end, the scheduler has moved on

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
            "train/lr": self._rate,
            "train/teacher_forcing_ratio": module.teacher_forcing_ratio,
            "train/grad_norm": float(module.gradient_norm),
            **module.progress.throughput(),
        }
        trainer.callback_metrics["train/loss"] = torch.tensor(loss)
        for logger in trainer.loggers:
            logger.log_metrics(values, trainer.global_step)


class ValidationLog(Callback):
    """Lightning's own logging would count batches on the horizontal axis, and this counts optimiser steps."""

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        step = trainer.global_step
        for logger in trainer.loggers:
            if trainer.state.fn == "fit":
                history = module.progress.history
                best = {
                    f"val/best_{name}": max(entry.get(f"val/{name}", 0) for entry in history) for name in BEST_SO_FAR
                }
                logger.log_metrics(module.scores | best | {"epoch": history[-1]["epoch"]}, step)
            if isinstance(logger, TensorBoardLogger) and trainer.is_global_zero:
                writer, sample = logger.experiment, module.attention_sample
                if trainer.state.fn == "fit" and (history[-1]["epoch"] % 1 == 0 or module.share_done >= 1):
                    for name in ("bleu", "chrf"):  # under names that TensorBoard sorts before all others
                        epoch = math.ceil(history[-1]["epoch"])
                        writer.add_scalar(f"{SCORE_NAMES[name]}/by_epoch", module.scores[f"val/{name}"], epoch)
                writer.add_text("val/samples", as_code(module.validation.samples()), step)
                if sample and sample.alignment:
                    with attention_figure(*sample.by_word()) as figure:
                        writer.add_image("val/attention", pixels(figure), step, dataformats="HWC")
                writer.flush()
        module.progress.lap(training=False)


def as_code(lines: list[str]) -> str:
    """TensorBoard reads text as Markdown, which leaves indented lines alone."""
    return "\n".join(f"    {line}" for line in lines)


class EarlyStop(Callback):
    """It decides from the run's history alone, so a resumed run decides as the first one did."""

    def __init__(self, config: EarlyStoppingConfig) -> None:
        self._config = config

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._check(trainer, module.progress.history)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._check(trainer, module.progress.history)

    def _check(self, trainer: Trainer, history: list[dict[str, float]]) -> None:
        monitor, patience = self._config.monitor, self._config.patience
        so_far = ranking_keys(history, monitor)
        if patience and so_far and len(so_far) - 1 - so_far.index(max(so_far)) >= patience:
            trainer.should_stop = True
            log.info(f"Stopping early: {monitor} has not improved in {patience} validations (early_stopping.patience)")


class Pause(Callback):
    """Stops the run at a share of its length, where its sweep compares it with the others."""

    def __init__(self, share: float) -> None:
        self._share = share
        self.has_paused = False

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        history = module.progress.history
        if history and history[-1]["step"] == trainer.global_step:  # it may have been killed just after it paused
            self._check(trainer, module)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            self._check(trainer, module)

    def _check(self, trainer: Trainer, module: Any) -> None:
        if not trainer.should_stop and trainer.strategy.broadcast(self._share <= module.share_done < 1):
            trainer.should_stop = self.has_paused = True  # Lightning validates before it stops


class ReleaseMemory(Callback):
    """Batches of many shapes leave holes all over glibc's heap, which it hands back only when it is asked to."""

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not module.config.speed.fast_path or batch_idx % _STEPS_BETWEEN_RELEASES == 0:
            self._release(module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._release(module)

    def _release(self, module: Any) -> None:
        if module.device.type == "cpu" and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)


class MovingAverage(WeightAveraging):
    """A moving average of the weights, which is what gets validated and saved.

    torch's own update keeps its count on the device and asks for it at every step, which makes a GPU wait.
    """

    def __init__(self, decay: float, device: torch.device) -> None:
        super().__init__(device, use_buffers=False)
        self._decay = decay

    @property
    def state_key(self) -> str:
        return "WeightAveraging"  # as in stored checkpoints

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        super().setup(trainer, module, stage)
        if stage == "fit":
            average: Any = self._average_model
            average.n_averaged = torch.tensor(0)
            average.update_parameters = partial(_update_average, average, self._decay)


@torch.no_grad()
def _update_average(average: Any, decay: float, module: LightningModule) -> None:
    # Early on the average is short, or a brief run would end near its random start.
    steps = int(average.n_averaged)
    weight = 1 - min(decay, (steps + 1) / (steps + 10)) if steps else 1.0
    torch._foreach_lerp_(list(average.module.parameters()), list(module.parameters()), weight)
    for kept, buffer in zip(average.module.buffers(), module.buffers(), strict=True):
        kept.copy_(buffer)
    average.n_averaged += 1


class EpochReport(Callback):
    """A line for each validation, in the log and in status.json."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero and trainer.state.fn == "fit" and not trainer.sanity_checking:
            log.info(epoch_line(module.progress.history[-1]))
            self._folder.update_status(history=module.progress.history)


class TimeEstimate(Callback):
    """Says early on how long the run will take."""

    def __init__(self) -> None:
        self._said = False

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        steps = trainer.global_step
        if not self._said and _TIMED_STEPS <= steps < module.total_steps < math.inf and trainer.is_global_zero:
            left = module.progress.training_seconds / steps * (module.total_steps - steps)
            log.info(f"Expected time: about {duration(left)} more, and validation besides")
            self._said = True


class TerminalBar(Callback):
    """The progress bar, in a terminal."""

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
