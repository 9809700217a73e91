"""Logging each validation: its scores, and in TensorBoard some translations and an attention map."""

from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from nmt.plots.attention_map import attention_figure
from nmt.plots.canvas import pixels

BEST_SO_FAR = ("bleu", "chrf", "chrfpp")  # the scores in TensorBoard's HParams tab


class ValidationLog(Callback):
    """Lightning's own logging would count batches on the horizontal axis, and this counts optimiser steps."""

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        scores, step = module.scores, trainer.global_step
        if trainer.state.fn == "fit":
            history = module.progress.history
            best = {f"val/best_{name}": max(one.get(f"val/{name}", 0) for one in history) for name in BEST_SO_FAR}
            scores = scores | best | {"epoch": history[-1]["epoch"]}
        for logger in trainer.loggers:
            logger.log_metrics(scores, step)
            if isinstance(logger, TensorBoardLogger) and trainer.is_global_zero:
                writer, shown = logger.experiment, module.attention_sample
                writer.add_text("val/samples", as_code(module.validation.samples()), step)
                if shown and shown.alignment:
                    with attention_figure(*shown.by_word()) as figure:
                        writer.add_image("val/attention", pixels(figure), step, dataformats="HWC")
                writer.flush()
        module.progress.lap(training=False)


def as_code(lines: list[str]) -> str:
    """TensorBoard reads text as Markdown, which leaves indented lines alone."""
    return "\n".join(f"    {line}" for line in lines)
