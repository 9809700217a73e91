"""The forward and backward pass as a CUDA graph, one for each padded batch shape."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from nmt.data.batching import Batch
from nmt.speed.graphs import Recorder, pad_to, padded_size
from nmt.text.symbols import PAD
from nmt.training.objective import Objective


class CapturedObjective:
    def __init__(self, objective: Objective, max_graphs: int) -> None:
        self._objective, self._max_graphs = objective, max_graphs
        self._parameters = {name: weight for name, weight in objective.named_parameters() if weight.requires_grad}
        # Shared by all graphs, so that each one adds no memory of the model's size.
        self._gradients = [torch.zeros_like(parameter) for parameter in self._parameters.values()]
        self._recorder = Recorder()
        self._shapes: dict[tuple[int, ...], tuple[list[Tensor], Callable[[], Tensor]]] = {}

    def __call__(self, batch: Batch, ratio: float) -> Tensor | None:
        """The summed loss, ready for `backward`; None for a new shape once there are too many."""
        device = batch.source.device
        rows, width, steps = (padded_size(n) for n in (*batch.source.shape, batch.target.size(1)))
        always_forced = ratio == 1
        inputs = [
            pad_to(batch.source, rows, width, value=PAD),
            pad_to(batch.target, rows, steps, value=PAD),
            torch.full((), ratio, device=device),
        ]
        inputs[0][len(batch.source) :] = batch.source[0, 0]  # an extra row needs something to attend to
        shape = rows, width, steps, always_forced
        if shape not in self._shapes:
            if len(self._shapes) >= self._max_graphs:
                return None
            fixed = [tensor.clone() for tensor in inputs]
            self._shapes[shape] = fixed, self._recorder.record(lambda: self._pass(fixed, always_forced), device)
        fixed, replay = self._shapes[shape]
        for old, new in zip(fixed, inputs, strict=True):
            old.copy_(new)
        return _WithGradients.apply(replay(), self._gradients, *self._parameters.values())

    def _pass(self, inputs: list[Tensor], always_forced: bool) -> Tensor:
        source, target, ratio = inputs
        steps = target.size(1)
        forced = [True] * steps if always_forced else torch.rand(steps, device=ratio.device) < ratio
        # The same memory under new names, so that recording never touches DDP's hooks or another stream.
        aliases: dict[str, Tensor] = {name: nn.Parameter(weight.detach()) for name, weight in self._parameters.items()}
        loss = functional_call(self._objective, aliases, (source, target, forced))
        with torch.autocast(source.device.type, enabled=False):
            gradients = torch.autograd.grad(loss, list(aliases.values()), materialize_grads=True)
        for kept, gradient in zip(self._gradients, gradients, strict=True):
            kept.copy_(gradient)
        return loss.detach()


class _WithGradients(torch.autograd.Function):
    """Hands gradients that are already computed to autograd, so that accumulation and DDP work as ever."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor], *parameters: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * scale for gradient in ctx.gradients)
