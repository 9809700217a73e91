"""A line for each validation, in the log and in status.json."""

import logging
from typing import Any

from lightning import Callback, Trainer

from nmt.runs.folder import RunFolder
from nmt.runs.formatting import epoch_line

log = logging.getLogger(__name__)


class EpochReport(Callback):
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero and trainer.state.fn == "fit" and not trainer.sanity_checking:
            log.info(epoch_line(module.progress.history[-1]))
            self._folder.update_status(history=module.progress.history)
