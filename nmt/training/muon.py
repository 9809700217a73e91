"""Muon (Jordan et al., 2024): momentum whose singular values are all set near one, so that no direction lags."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from nmt.speed.precision import has_native_bf16

_MOMENTUM = 0.95
_ADAM_RMS = 0.2  # the usual size of an entry in Adam's update; matching it lets both share a rate and a decay
_QUINTIC = 3.4445, -4.7750, 2.0315
_ROUNDS = 5


class Muon(torch.optim.AdamW):
    """Muon for the `matrices`, and AdamW for the other parameters in `groups`.

    torch's own Muon leaves those others to a second optimiser, and always works in bf16, which many CPUs emulate.
    """

    def __init__(
        self, matrices: Iterable[Tensor], groups: list[dict[str, Any]], bf16: bool = False, **settings: Any
    ) -> None:
        super().__init__([{"params": list(matrices)}, *groups], **settings)
        self._bf16 = bf16  # whether the run trains in it

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[0]
        for weight in group["params"]:
            if weight.grad is not None:
                self._update(weight.data, weight.grad, self.state[weight], group)
                weight.grad = None  # which AdamW skips
        super().step()
        return loss

    def _update(self, weight: Tensor, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
        if not state:
            state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))  # AdamW loads no state without a step
        state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        matrix = gradient.lerp(state["momentum"], _MOMENTUM).flatten(1)  # a filter is one long row
        direction = orthogonalized(matrix, self._bf16 and has_native_bf16(matrix.device.type))
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.add_(direction.reshape_as(weight), alpha=-group["lr"] * _ADAM_RMS * max(direction.shape) ** 0.5)


def orthogonalized(matrix: Tensor, in_bf16: bool = False) -> Tensor:
    """About U·Vᵀ, where matrix = U·S·Vᵀ. Each round maps a singular value s to a·s + b·s³ + c·s⁵."""
    if matrix.size(0) > matrix.size(1):
        return orthogonalized(matrix.T, in_bf16).T
    a, b, c = _QUINTIC
    x = matrix / (matrix.norm() + 1e-12)
    if in_bf16:
        x = x.bfloat16()
    elif x.size(1) >= 2 * x.size(0):
        return _product_of_rounds(x @ x.T) @ x
    for _ in range(_ROUNDS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _product_of_rounds(gram: Tensor) -> Tensor:
    """Each round multiplies x by a polynomial in x·xᵀ, which is much smaller than a wide x. It needs fp32's digits."""
    a, b, c = _QUINTIC
    factors: list[Tensor] = []
    for _ in range(_ROUNDS):
        gram = factors[-1] @ gram @ factors[-1] if factors else gram
        factors.append(torch.addmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal().add_(a)
    return reduce(torch.matmul, reversed(factors))
