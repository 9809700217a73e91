"""The output layer and the loss together, with the gradients worked out by hand.

Autograd would write several [tokens, V] tensors to memory. Here each block of tokens goes from its features to its
logits, its loss and its share of the gradients while it is still in the CPU's cache.
"""

from typing import Any

import torch
from torch import Tensor, nn

from nmt.speed.products import linear
from nmt.text.symbols import PAD

_BLOCK = 2**20  # logits


def is_plain_linear(layer: nn.Module) -> bool:
    """Whether the layer does nothing but multiply by its weight and add its bias."""
    hooked = any(getattr(layer, f"_{kind}_hooks", True) for kind in ("forward", "forward_pre", "backward"))
    return type(layer) is nn.Linear and "forward" not in vars(layer) and not hooked


class OutputLoss(torch.autograd.Function):
    """Equals the sum of `training.objective.token_losses` over the labels that are not PAD."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float, rdrop: float
    ) -> Tensor:
        """`features` is [passes, tokens, F], and `labels` [tokens]."""
        passes, device = len(features), features.device.type
        rows = max(_BLOCK // (passes * len(weight)), weight.size(1)) if features.is_cpu else len(labels)
        cast = weight.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else weight
        d_features, d_weight, d_bias = [], torch.zeros_like(weight), None if bias is None else torch.zeros_like(bias)
        total = weight.new_zeros(())
        for block, block_labels in zip(features.split(rows, dim=1), labels.split(rows), strict=True):
            x, real = block.flatten(0, 1).to(cast.dtype), block_labels != PAD
            logits = linear(x, cast, bias).unflatten(0, (passes, -1))
            losses, gradient = _loss_and_gradient(logits, block_labels, smoothing, rdrop)
            total += losses.masked_fill(~real, 0).sum()
            gradient, real = gradient.flatten(0, 1).to(cast.dtype), real.repeat(passes).unsqueeze(1).to(cast.dtype)
            d_features.append((gradient @ cast * real).view_as(block))
            if cast is weight:
                d_weight.addmm_(gradient.T, x * real)
            else:
                d_weight += gradient.T @ (x * real)
            if d_bias is not None:
                d_bias += (real.T @ gradient)[0]
        ctx.gradients, ctx.passes = (torch.cat(d_features, dim=1), d_weight, d_bias), passes
        return total / passes

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(one if one is None else one.mul_(scale / ctx.passes) for one in ctx.gradients), None, None, None


def _loss_and_gradient(logits: Tensor, labels: Tensor, smoothing: float, rdrop: float) -> tuple[Tensor, Tensor]:
    """The loss is summed over the passes."""
    log_probs = logits.log_softmax(dim=2, dtype=torch.promote_types(logits.dtype, torch.float32))
    labels = labels.expand(len(logits), -1).unsqueeze(2)
    loss = -torch.lerp(log_probs.gather(2, labels).squeeze(2), log_probs.mean(dim=2), smoothing).sum(dim=0)
    gradient = probs = log_probs.exp()
    if rdrop:  # by p's logits, KL(p‖q) + KL(q‖p) has the gradient p·(log p - log q - KL(p‖q)) + p - q
        terms = probs * (log_probs - log_probs.flip(0))
        divergence = terms.sum(dim=2, keepdim=True)
        loss += rdrop * divergence.sum(dim=(0, 2))
        gradient = terms.sub_(probs.flip(0)).mul_(rdrop).addcmul_(probs, 1 + rdrop * (1 - divergence))
    gradient -= smoothing / logits.size(2)
    return loss, gradient.scatter_add_(2, labels, gradient.new_full(labels.shape, smoothing - 1))
