"""Stopping a run that no longer improves."""

import logging
from typing import Any

from lightning import Callback, Trainer

from nmt.config.schema import EarlyStoppingConfig
from nmt.metrics.selection import merits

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
        so_far = merits(history, monitor)
        if patience and so_far and len(so_far) - 1 - so_far.index(max(so_far)) >= patience:
            trainer.should_stop = True
            log.info(f"Stopping early: {monitor} has not improved in {patience} validations (early_stopping.patience)")
