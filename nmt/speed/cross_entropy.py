"""Cross-entropy whose backward pass reuses the forward's one [tokens, V] tensor, where autograd makes several."""

from typing import Any

import torch
from torch import Tensor


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """[tokens, V], [tokens] -> [tokens]"""
        log_probs = logits.log_softmax(dim=1, dtype=torch.promote_types(logits.dtype, torch.float32))
        ctx.save_for_backward(log_probs, labels)
        ctx.smoothing = smoothing
        losses = -log_probs.gather(1, labels.unsqueeze(1)).squeeze(1)
        return torch.lerp(losses, -log_probs.mean(dim=1), smoothing) if smoothing else losses

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, None, None]:
        log_probs, labels = ctx.saved_tensors
        gradient = log_probs.exp_()  # softmax minus the smoothed one-hot label
        if ctx.smoothing:
            gradient -= ctx.smoothing / gradient.size(1)
        gradient.scatter_add_(1, labels.unsqueeze(1), gradient.new_full((len(labels), 1), ctx.smoothing - 1))
        return gradient.mul_(scale.unsqueeze(1)), None, None
