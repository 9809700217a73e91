"""The callbacks that every `TranslationModule` brings with it, whichever Trainer runs it."""

import ctypes
import logging
import math
import platform
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor

from nmt.evaluation.scores import SCORE_NAMES, Ranking
from nmt.experiments.hparams import BEST_SO_FAR
from nmt.inference.checkpoint import HEADER_KEY
from nmt.inference.engine import Translation
from nmt.messages import non_finite
from nmt.plots import attention_figure, pixels
from nmt.training.captured import CudaGraphs
from nmt.training.schedule import is_validating_in_training
from nmt.training.word_vectors import load_word_vectors

if TYPE_CHECKING:
    from nmt.training.module import TranslationModule

log = logging.getLogger(__name__)

_STEPS_BETWEEN_RELEASES = 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # as in malloc.h


def standard_callbacks(module: "TranslationModule") -> list[Callback]:
    """Returns the module's own callbacks, in the order in which they must run."""
    config, trainer = module.config, module.trainer
    if trainer.precision == "64-true":
        module.double()  # Lightning would only after the average is made and a checkpoint is loaded
    callbacks: list[Callback] = [
        StartingPoint(),
        module.schedule,
        LossLog(),
        ValidationLog(),
        EarlyStop(),
        ReleaseMemory(),
    ]
    if config.optimizer.average:
        callbacks.insert(0, MovingAverage(config.optimizer.average, trainer.strategy.root_device))
    return [*callbacks, CudaGraphs()] if config.speed.cuda_graphs else callbacks


class StartingPoint(Callback):
    """Sets up what a fit starts from: any word vectors for new weights, or the place of a resumed run."""

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        if module.provenance.is_fresh:
            load_word_vectors(module.model, module.config.model, module.tokenizers)
            module.provenance = replace(module.provenance, is_fresh=False)

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        module.scores = checkpoint[HEADER_KEY]["scores"]
        if "loops" in checkpoint:
            _close_finished_epoch(checkpoint["loops"]["fit_loop"])


def _close_finished_epoch(loop: dict[str, Any]) -> None:
    """Marks a saved epoch as over. Under max_steps Lightning would end it again, and skip the next one's order."""
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    if epochs["total"]["processed"] == epochs["total"]["started"]:
        for counts in (epochs["total"], epochs["current"]):
            counts["completed"] = counts["processed"]
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)


class LossLog(Callback):
    """Logs the loss and its further terms. They wait on the device until then, so that no other step stalls on them."""

    def __init__(self) -> None:
        self._batches: list[tuple[Tensor, float]] = []  # of the step under way: its losses, and its share of the tokens
        self._steps: list[Tensor] = []  # finished, and still on the device
        self._fetched: list[list[float]] = []  # the mean over the ranks, not yet logged
        self._rate = 0.0

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._rate = trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._rate = trainer.optimizers[0].param_groups[0]["lr"]  # by the batch's end, the scheduler has moved on

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        loss, weight = outputs["loss"].detach(), batch.weight / trainer.accumulate_grad_batches  # as it is in `loss`
        terms = [term.to(loss) * weight for term in module.losses.latest.values()]
        self._batches.append((torch.stack([loss, *terms]), batch.tokens / batch.step_tokens))
        epoch_ends = batch_idx + 1 == trainer.num_training_batches
        if epoch_ends or (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            losses, shares = zip(*self._batches, strict=True)
            self._steps.append(torch.stack(losses).sum(dim=0) / sum(shares))
            self._batches.clear()
            if epoch_ends or trainer.global_step % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
                self._log(trainer, module)

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        self._log(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._log(trainer, module)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["unlogged_losses"] = list(self._fetch(trainer))

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        # Up to format 3, a step had one number.
        self._fetched = [x if isinstance(x, list) else [x] for x in checkpoint.get("unlogged_losses", [])]

    def _fetch(self, trainer: Trainer) -> list[list[float]]:
        if self._steps:
            self._fetched += trainer.strategy.reduce(torch.stack(self._steps)).tolist()
            self._steps.clear()
        return self._fetched

    def _log(self, trainer: Trainer, module: Any) -> None:
        steps, self._fetched = self._fetch(trainer), []
        if not steps:
            return
        sums = [sum(column) for column in zip(*steps, strict=True)]
        if not math.isfinite(sums[0]):
            raise non_finite("loss", trainer.global_step)
        progress = module.schedule.progress
        progress.loss_sum += sums[0]
        progress.loss_steps += len(steps)
        losses = {f"train/{name}": x / len(steps) for name, x in zip(["loss", *module.losses], sums, strict=False)}
        trainer.callback_metrics.update({tag: torch.tensor(value) for tag, value in losses.items()})
        others = {
            "train/lr": self._rate,
            "train/teacher_forcing_ratio": module.schedule.teacher_forcing_ratio,
            "train/grad_norm": float(module.gradient_norm),
        }
        for logger in trainer.loggers:
            logger.log_metrics(losses | others | progress.throughput(), trainer.global_step)


class ValidationLog(Callback):
    """Logs the scores by optimiser step, where Lightning would count batches. TensorBoard also gets samples."""

    def __init__(self) -> None:
        self._with_attention: Translation | None = None

    def on_validation_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, *_: Any) -> None:
        if batch.for_display and trainer.is_global_zero and trainer.loggers:  # now, while any averaged weights are in
            sentence = batch.text.sentences[len(batch.text.sentences) * 3 // 4]
            greedy = module.config.search.changed({"beam_size": 1})
            self._with_attention = module.engine.attention_sample(sentence, greedy)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        history = module.schedule.progress.history
        for logger in trainer.loggers:
            if trainer.state.fn == "fit":
                best = {f"val/best_{x}": max(entry.get(f"val/{x}", 0) for entry in history) for x in BEST_SO_FAR}
                logger.log_metrics(module.scores | best | {"epoch": history[-1]["epoch"]}, trainer.global_step)
            if isinstance(logger, TensorBoardLogger) and trainer.is_global_zero:
                self._write_to_tensorboard(logger.experiment, trainer, module)
        if trainer.state.fn == "fit":
            module.schedule.lap(training=False)

    def _write_to_tensorboard(self, writer: Any, trainer: Trainer, module: Any) -> None:
        step, schedule = trainer.global_step, module.schedule
        if trainer.state.fn == "fit":
            epoch = schedule.progress.history[-1]["epoch"]
            if epoch % 1 == 0 or schedule.share_done(step) >= 1:
                for name in ("bleu", "chrf"):  # under names that TensorBoard sorts before all others
                    writer.add_scalar(f"{SCORE_NAMES[name]}/by_epoch", module.scores[f"val/{name}"], math.ceil(epoch))
        if module.validation:
            writer.add_text("val/samples", as_code(module.validation.samples()), step)
        if self._with_attention and self._with_attention.alignment:
            with attention_figure(*self._with_attention.by_word()) as figure:
                writer.add_image("val/attention", pixels(figure), step, dataformats="HWC")
        writer.flush()


def as_code(lines: list[str]) -> str:
    """Indents lines, so that TensorBoard does not read them as Markdown."""
    return "\n".join(f"    {line}" for line in lines)


class EarlyStop(Callback):
    """Stops a run whose score has stalled. It goes by the history alone, so a resumed run decides as the first did."""

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._check(trainer, module)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if is_validating_in_training(trainer):
            self._check(trainer, module)

    def _check(self, trainer: Trainer, module: "TranslationModule") -> None:
        monitor, patience = module.config.early_stopping.monitor, module.config.early_stopping.patience
        so_far = Ranking.of(monitor, module.schedule.lower_is_better).keys(module.schedule.progress.history)
        if patience and so_far and len(so_far) - 1 - so_far.index(max(so_far)) >= patience:
            trainer.should_stop = True
            log.info(f"Stopping early: {monitor} has not improved in {patience} validations (early_stopping.patience)")


class ReleaseMemory(Callback):
    """Hands freed memory back.

    Batches of many shapes leave holes all over glibc's heap, which it keeps unless asked. It is also told to keep
    the top of the heap, which it would give back after every step and then fetch again.
    """

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if module.config.speed.fast_path and (glibc := self._glibc(module)):
            glibc.mallopt(_M_TRIM_THRESHOLD, 2**30)
            glibc.mallopt(_M_MMAP_THRESHOLD, 2**25)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not module.config.speed.fast_path or batch_idx % _STEPS_BETWEEN_RELEASES == 0:
            self._release(module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._release(module)

    def _release(self, module: Any) -> None:
        if glibc := self._glibc(module):
            glibc.malloc_trim(0)

    def _glibc(self, module: Any) -> ctypes.CDLL | None:
        return ctypes.CDLL(None) if module.device.type == "cpu" and platform.libc_ver()[0] == "glibc" else None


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
