"""Stopping a run that no longer improves."""

import logging
from typing import Any

from lightning import Callback, Trainer

from nmt.config.schema import EarlyStoppingConfig

log = logging.getLogger(__name__)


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
        merits = [entry[monitor] * (-1 if monitor == "val/loss" else 1) for entry in history]
        if patience and merits and len(merits) - 1 - merits.index(max(merits)) >= patience:
            trainer.should_stop = True
            log.info(f"Stopping early: {monitor} has not improved in {patience} validations (early_stopping.patience)")
