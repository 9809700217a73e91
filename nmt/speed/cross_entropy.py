"""The training loss with its gradient worked out by hand, where autograd makes many [tokens, V] tensors."""

from typing import Any

import torch
from torch import Tensor

_CACHED = 2**19  # logits that a CPU core can work on without leaving its cache


class CrossEntropy(torch.autograd.Function):
    """Equals `training.objective.token_losses`."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, smoothing: float, rdrop: float) -> Tensor:
        """[passes, tokens, V], [tokens] -> [tokens]"""
        rows = max(_CACHED // (len(logits) * logits.size(2)), 1) if logits.is_cpu else len(labels)
        gradient, losses = torch.empty_like(logits), []
        for start in range(0, len(labels), rows):
            part = slice(start, start + rows)
            loss, gradient[:, part] = _loss_and_gradient(logits[:, part], labels[part], smoothing, rdrop)
            losses.append(loss)
        ctx.save_for_backward(gradient)
        return torch.cat(losses) / len(logits)

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, None, None, None]:
        (gradient,) = ctx.saved_tensors
        return gradient.mul_(scale.to(gradient.dtype).unsqueeze(1) / len(gradient)), None, None, None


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
