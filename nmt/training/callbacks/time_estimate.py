"""Saying early on how long a run will take."""

import logging
import math
from typing import Any

from lightning import Callback, Trainer

from nmt.runs.formatting import duration

log = logging.getLogger(__name__)

_TIMED_STEPS = 20


class TimeEstimate(Callback):
    def __init__(self) -> None:
        self._said = False

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        steps = trainer.global_step
        if not self._said and _TIMED_STEPS <= steps < module.total_steps < math.inf and trainer.is_global_zero:
            left = module.progress.training_seconds / steps * (module.total_steps - steps)
            log.info(f"Expected time: about {duration(left)} more, and validation besides")
            self._said = True
