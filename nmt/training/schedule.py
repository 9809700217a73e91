"""What changes from step to step: the clock, the random numbers, the learning rate and the teacher-forcing ratio."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Timer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from nmt.config.building import build, find_target
from nmt.config.schema import Config, ScheduleConfig, TeacherForcingConfig
from nmt.evaluation.scores import Ranking, RankingKey, Scorer
from nmt.inference.checkpoint import HEADER_KEY
from nmt.messages import InputError

if TYPE_CHECKING:
    from nmt.training.module import TranslationModule

_NEVER = 10**9  # epochs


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

    def throughput(self) -> dict[str, float]:
        seconds = self.training_seconds or math.inf
        return {"train/pairs_per_second": self.pairs / seconds, "train/tokens_per_second": self.tokens / seconds}

    def record_validation(self, entry: dict[str, float]) -> None:
        loss = self.loss_sum / max(self.loss_steps, 1)
        self.history.append(entry | {"train/loss": loss, **self.throughput(), "seconds": self.seconds})
        self.loss_sum, self.loss_steps = 0.0, 0


class Schedule(Callback):
    """Keeps the run's clock and history, and sets the learning rate and the teacher-forcing ratio from them."""

    def __init__(self, config: Config, metrics: Mapping[str, Scorer]) -> None:
        self._config = config
        self.lower_is_better = [name for name, scorer in metrics.items() if not scorer.higher_is_better]
        self.ranking = Ranking.of(config.select_by, self.lower_is_better)
        self.progress = Progress()
        self.total_steps = math.inf  # under a time limit, as many as it will come to at the pace so far
        self.teacher_forcing_ratio = config.teacher_forcing.ratio
        self._most_steps = self._most_seconds = math.inf
        self._rng = np.random.default_rng(config.seed)
        self._last_lap = time.perf_counter()

    def toss_coins(self, positions: int) -> np.ndarray:
        """Draws, for each target position, whether the decoder reads the reference there."""
        return self._rng.random(positions) < self.teacher_forcing_ratio

    def share_done(self, step: int) -> float:
        """Returns the fraction of training that is done, from 0 to 1, by whichever limit is nearer."""
        return max(step / self._most_steps, self.progress.seconds / self._most_seconds)

    def lap(self, training: bool) -> None:
        """Adds the time since the last lap to the totals."""
        now = time.perf_counter()
        self.progress.seconds += now - self._last_lap
        if training:
            self.progress.training_seconds += now - self._last_lap
        self._last_lap = now

    def lr_scheduler(self, module: "TranslationModule", optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        """Returns the scheduler, in the form that `configure_optimizers` hands to Lightning."""
        if not (target := self._config.schedule.target):
            scheduler = RateSchedule(optimizer, lambda: module.lr * self._rate_factor(module.global_step))
            return {"scheduler": scheduler, "interval": "step"}
        kind = find_target("schedule", target)
        if isinstance(kind, type) and issubclass(kind, ReduceLROnPlateau):
            # It is stepped here, after each validation. Lightning would step it only after last.ckpt is saved.
            plateau = build("schedule", {"mode": "min" if self.ranking.lower_is_better else "max"} | target, optimizer)
            return {"scheduler": plateau, "monitor": self.ranking.tag, "frequency": _NEVER}
        if not isinstance(scheduler := build("schedule", target, optimizer), LRScheduler):
            raise InputError("schedule._target_ must name a torch.optim.lr_scheduler.LRScheduler", key="schedule")
        return {"scheduler": scheduler, "interval": "step"}

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        steps = trainer.estimated_stepping_batches
        self._most_steps, self._most_seconds = steps if steps > 0 else math.inf, math.inf
        for timer in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
                self._most_seconds = left + timer.time_elapsed()
                timer.load_state_dict({"time_elapsed": {"train": self.progress.seconds}})  # also from before the limit
        self._last_lap = time.perf_counter()
        self._pace(trainer)
        follows_the_length = needs_total(self._config.schedule) or self._config.teacher_forcing.final_ratio is not None
        if follows_the_length and self.total_steps == math.inf:
            raise InputError("A warm-up or a decay needs trainer.max_epochs, trainer.max_steps or trainer.max_time")

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        """Seeds the step from its place in the run, so that a resumed run repeats it exactly.

        Each rank gets its own dropout, and all get the same coins.
        """
        self._rng = np.random.default_rng([self._config.seed, trainer.current_epoch, batch_idx, 1])
        seed, device = int(self._rng.integers(2**62)) + trainer.global_rank, trainer.strategy.root_device
        if device.type == "cpu":
            torch.default_generator.manual_seed(seed)  # torch.manual_seed takes a stack trace for each kind of device
        else:
            torch.get_device_module(device).manual_seed(seed)
        self.teacher_forcing_ratio = forcing_ratio_at(
            self._config.teacher_forcing, trainer.global_step, self.total_steps
        )

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.progress.pairs += batch.pairs
        self.progress.tokens += batch.tokens
        self.lap(training=True)
        if self._most_seconds < math.inf:
            self._pace(trainer)

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        if is_validating_in_training(trainer):
            self.lap(training=True)  # logging the loss has waited for the device to finish the last steps

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if not is_validating_in_training(trainer):
            return
        self.lap(training=False)
        self.progress.record_validation(self._place_in_run(trainer) | module.scores)
        self._refresh_rate(trainer)  # this may have been a plateau
        for scheduled in trainer.lr_scheduler_configs:
            if scheduled.frequency == _NEVER:
                scheduled.scheduler.step(module.scores[self.ranking.tag])

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        self.progress = Progress(**checkpoint[HEADER_KEY]["progress"])

    def _pace(self, trainer: Trainer) -> None:
        """Turns a time limit into the number of steps that there is time for, since the schedules count steps."""
        self.total_steps = self._most_steps
        if self._most_seconds < math.inf:
            seconds = max(trainer.strategy.broadcast(self.progress.seconds), 0.01)  # all ranks need one rate
            self.total_steps = min(self._most_steps, max(trainer.global_step, 1) * self._most_seconds / seconds)
        self._refresh_rate(trainer)

    def _rate_factor(self, step: int) -> float:
        if self.total_steps == math.inf and needs_total(self._config.schedule):  # before the training has begun
            return 1.0
        validations = self.ranking.keys(self.progress.history)
        return learning_rate_factor(self._config.schedule, step, self.total_steps, validations)

    def _refresh_rate(self, trainer: Trainer) -> None:
        for scheduled in trainer.lr_scheduler_configs:
            if isinstance(scheduled.scheduler, RateSchedule):
                scheduled.scheduler.refresh()

    def _place_in_run(self, trainer: Trainer) -> dict[str, float]:
        done = (trainer.fit_loop.batch_idx + 1) / trainer.num_training_batches
        place = {"epoch": round(trainer.current_epoch + done, 2), "step": trainer.global_step}
        if self.total_steps < math.inf:  # whichever of max_epochs and max_steps comes first
            steps_per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
            place["planned_epochs"] = round(self.total_steps / steps_per_epoch, 2)
        return place


def is_validating_in_training(trainer: Trainer) -> bool:
    """Whether the present validation is one of a fit's, and not its sanity check."""
    return trainer.state.fn == "fit" and not trainer.sanity_checking


class RateSchedule(LRScheduler):
    """Sets the rate that `rate_now` gives. That follows from the run's step and history, so it has no state."""

    def __init__(self, optimizer: torch.optim.Optimizer, rate_now: Callable[[], float]) -> None:
        self._rate_now = rate_now
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        return [self._rate_now() for _ in self.optimizer.param_groups]

    def refresh(self) -> None:
        """Sets the rate again between two steps, as after a validation."""
        for group in self.optimizer.param_groups:
            group["lr"] = self._rate_now()

    def state_dict(self) -> dict[str, Any]:
        return {}


def needs_total(config: ScheduleConfig) -> bool:
    """Whether the schedule depends on how long the run is."""
    return config.name in ("linear", "cosine") or bool(config.warmup and not config.warmup_counts_steps)


def learning_rate_factor(config: ScheduleConfig, step: int, total: float, validations: list[RankingKey]) -> float:
    """Returns the share of the peak rate at `step`, which counts from zero. `validations` are all so far."""
    warmup = config.warmup if config.warmup_counts_steps or not config.warmup else config.warmup * total
    rising = min(1.0, (step + 1) / warmup) if warmup else 1.0
    if config.name == "linear" and config.decay:
        return min(rising, max(total - step, 0) / (config.decay * total))
    if config.name == "cosine" and step >= warmup:  # Loshchilov and Hutter, 2017
        return (1 + math.cos(math.pi * min((step - warmup) / max(total - warmup, 1), 1))) / 2
    if config.name == "inverse_sqrt":  # Vaswani et al., 2017, 5.3
        return min(rising, (warmup / (step + 1)) ** 0.5)
    if config.name == "plateau":
        return rising * config.factor ** _plateaus(validations, config.patience)
    return rising


def forcing_ratio_at(config: TeacherForcingConfig, step: int, total: float) -> float:
    """Returns the chance that the decoder reads the reference, which may move in a straight line over the run."""
    if config.final_ratio is None:
        return config.ratio
    return config.ratio + (config.final_ratio - config.ratio) * min(step / max(total - 1, 1), 1)


def _plateaus(validations: list[RankingKey], patience: int) -> int:
    """Counts the times that the score has gone `patience` validations without improving."""
    best, waited, plateaus = None, 0, 0
    for validation in validations:
        if best is None or validation > best:
            best, waited = validation, 0
        else:
            waited += 1
        if waited == patience:
            plateaus, waited = plateaus + 1, 0
    return plateaus
