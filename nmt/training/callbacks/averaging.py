"""A moving average of the weights, which is what gets validated and saved."""

from collections.abc import Sequence
from functools import partial

import torch
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor


def moving_average(decay: float, device: torch.device) -> WeightAveraging:
    return WeightAveraging(device, use_buffers=False, multi_avg_fn=partial(_update_average, decay))


@torch.no_grad()
def _update_average(decay: float, averages: Sequence[Tensor], weights: Sequence[Tensor], count: Tensor) -> None:
    # Early on the average is short, or a brief run would end near its random start.
    steps = int(count)
    for average, weight in zip(averages, weights, strict=True):
        average.lerp_(weight, 1 - min(decay, (steps + 1) / (steps + 10)))
