"""A moving average of the weights, which is what gets validated and saved."""

from functools import partial
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging


class MovingAverage(WeightAveraging):
    """torch's own update keeps its count on the device and asks for it at every step, which makes a GPU wait."""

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
            average.update_parameters = partial(_update, average, self._decay)


@torch.no_grad()
def _update(average: Any, decay: float, module: LightningModule) -> None:
    # Early on the average is short, or a brief run would end near its random start.
    steps = int(average.n_averaged)
    weight = 1 - min(decay, (steps + 1) / (steps + 10)) if steps else 1.0
    for kept, parameter in zip(average.module.parameters(), module.parameters(), strict=True):
        kept.lerp_(parameter, weight)
    for kept, buffer in zip(average.module.buffers(), module.buffers(), strict=True):
        kept.copy_(buffer)
    average.n_averaged += 1
