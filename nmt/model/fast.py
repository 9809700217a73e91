"""Faster ways to the same gradients on a CPU. tests/model/test_fast.py holds each one to the plain equations.

A decoder multiplies by the same weights, and by the same encoder states, at each of its steps. Autograd would compute
their gradient at every step, from a few rows, and add it up. Inside `over_steps` it is one large product at the end.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import Function, once_differentiable

BLOCK_TOKENS = 512  # a whole batch's logits would not fit the processor's cache, and would leave holes in the heap


@dataclass
class _Loop:
    """One pass of a decoder over a batch."""

    steps: int
    dtype: torch.dtype  # of the products
    operands: dict[tuple[int, int, bool], "_Operand"] = field(default_factory=dict)


_LOOP: ContextVar[_Loop | None] = ContextVar("loop", default=None)


def precision_of(x: Tensor) -> torch.dtype | None:
    """Returns the type that products are computed in, or None where this file's ways do not apply."""
    if not (x.is_cpu and torch.is_grad_enabled()):
        return None
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    return None if dtype == torch.float16 else dtype


@contextmanager
def over_steps(steps: int, dtype: torch.dtype | None) -> Iterator[None]:
    """Encloses a decoder's loop. Given a `dtype`, `Linear`, `LSTMCell` and `matmul` take the fast way in it."""
    token = _LOOP.set(_Loop(steps, dtype) if dtype else None)
    try:
        yield
    finally:
        _LOOP.reset(token)


def _loop_for(x: Tensor) -> _Loop | None:
    """Returns the loop under way, if x is one step's rows and is being trained on."""
    return _LOOP.get() if x.dim() == 2 and torch.is_grad_enabled() else None


class Linear(nn.Linear):
    """A linear layer that a decoder calls at every step."""

    def forward(self, x: Tensor) -> Tensor:
        if not (loop := _loop_for(x)):
            return super().forward(x)
        return _product(x, self, loop, lambda: _Weights(self.weight, self.bias, loop))


class LSTMCell(nn.LSTMCell):
    """An LSTM cell, whose fast way has one product for the input and h together."""

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, Tensor]:
        if not (loop := _loop_for(x)):
            return super().forward(x, state)

        def joined() -> _Operand:
            return _Weights(torch.cat([self.weight_ih, self.weight_hh], dim=1), self.bias_ih + self.bias_hh, loop)

        h, c = state
        i, f, g, o = _product(torch.cat([x, h], dim=1), self, loop, joined).chunk(4, dim=1)
        c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
        return o.sigmoid() * c.tanh(), c


def matmul(x: Tensor, states: Tensor, transposed: bool = False) -> Tensor:
    """Multiplies each row of x [B, n] by its own matrix in `states`: [B, n, m] or, if `transposed`, [B, m, n]."""
    if not (loop := _loop_for(x)):
        return (x.unsqueeze(1) @ (states.mT if transposed else states)).squeeze(1)
    return _product(x, states, loop, lambda: _States(states.mT if transposed else states, loop), transposed)


def _product(x: Tensor, owner: object, loop: _Loop, make: Callable[[], "_Operand"], transposed: bool = False) -> Tensor:
    """Multiplies x by the `owner`'s operand, which is made at the loop's first step."""
    key = id(owner), len(x), transposed
    if key not in loop.operands or len(loop.operands[key].inputs) == loop.steps:
        loop.operands[key] = make()
        loop.operands[key].owner = owner  # which keeps its id from being used again
    return loop.operands[key].times(x)


class _Operand:
    """What every step multiplies by. It keeps each step's input, for the one product that gives its gradient."""

    owner: object

    def __init__(self, tensors: tuple[Tensor | None, ...], width: int, dtype: torch.dtype, steps: int) -> None:
        self.inputs: list[Tensor] = []
        self._tensors, self._width, self._dtype, self._steps = tensors, width, dtype, steps
        self._outlets: tuple[Tensor, ...] = ()

    def times(self, x: Tensor) -> Tensor:
        x = x.to(self._dtype)
        if not self._outlets:
            zeros = x.new_zeros(()).expand(self._steps, len(x), self._width)
            self._outlets = _AllSteps.apply(type(self).gradients, self.inputs, zeros, *self._tensors)
        self.inputs.append(x.detach())
        return _OneStep.apply(x, self._outlets[len(self.inputs) - 1], self.forward, self.backward)

    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor], Tensor]

    @staticmethod
    def gradients(inputs: list[Tensor], gradients: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        raise NotImplementedError


class _Weights(_Operand):
    def __init__(self, weight: Tensor, bias: Tensor | None, loop: _Loop) -> None:
        super().__init__((weight, bias), len(weight), loop.dtype, loop.steps)
        weight = weight.detach().to(loop.dtype)
        self.forward = _linear_map(weight, bias if bias is None else bias.detach().to(loop.dtype))
        self.backward = _linear_map(weight.mT)

    @staticmethod
    def gradients(inputs: list[Tensor], gradients: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        gradient = torch.cat(gradients)
        return gradient.mT @ torch.cat(inputs), gradient.sum(dim=0)


class _States(_Operand):
    def __init__(self, states: Tensor, loop: _Loop) -> None:
        super().__init__((states,), states.size(2), loop.dtype, loop.steps)
        states = states.detach().to(loop.dtype)
        self.forward = lambda x: torch.bmm(x.unsqueeze(1), states).squeeze_(1)
        self.backward = lambda gradient: torch.bmm(gradient.unsqueeze(1), states.mT).squeeze(1)

    @staticmethod
    def gradients(inputs: list[Tensor], gradients: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return (torch.stack(inputs, dim=1).mT @ torch.stack(gradients, dim=1),)


class _OneStep(Function):
    """One step's product. Its output's gradient also goes to the step's `outlet`, and so to `_AllSteps`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, outlet: Tensor, forward: Callable[..., Tensor], backward: Any) -> Tensor:
        ctx.input_gradient = backward
        with torch.autocast("cpu", enabled=False):
            return forward(x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.input_gradient(gradient), gradient, None, None


class _AllSteps(Function):
    """Gives each step an outlet for its gradient, and computes the operand's gradient once all of them are in."""

    @staticmethod
    def forward(ctx: Any, gradients: Any, inputs: list[Tensor], zeros: Tensor, *tensors: Tensor | None) -> Any:
        ctx.gradients, ctx.inputs = gradients, inputs
        return zeros.unbind()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *of_steps: Tensor) -> Any:
        gradients = zip(ctx.gradients(ctx.inputs, of_steps[: len(ctx.inputs)]), ctx.needs_input_grad[3:], strict=True)
        return None, None, None, *(gradient if is_needed else None for gradient, is_needed in gradients)


def _linear_map(weight: Tensor, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """Returns x ↦ x·weightᵀ + bias. oneDNN lays the weight out for its kernel once, where torch would at every call."""
    if weight.dtype == torch.float64 or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return lambda x: nn.functional.linear(x, weight, bias)
    laid_out = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 64)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, laid_out, bias, "none", [], "")


def is_plain_linear(layer: nn.Module) -> bool:
    """Whether a layer's weights say all that it computes, so that a loss may use them in its place."""
    return type(layer) is nn.Linear and not (layer._forward_hooks or layer._forward_pre_hooks)


class CrossEntropy(Function):
    """The summed cross-entropy of an output layer, with its gradient in the same pass, so that no logits are kept.

    It takes features [tokens, F], the layer's weight [V, F] and bias [V], labels [tokens], the share of each token's
    probability that label smoothing moves to each row [V], and the type of the products.
    """

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, smoothed: Tensor, dtype: torch.dtype
    ) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            spread, tiny = smoothed.sum(), torch.finfo(weight.dtype).tiny
            loss = -(features.sum(dim=0, dtype=weight.dtype) @ (smoothed @ weight) + len(labels) * smoothed @ bias)
            features, rows, smoothed = features.to(dtype), weight.to(dtype), smoothed.to(dtype)
            logits_of, back = _linear_map(rows, bias.to(dtype)), _linear_map(rows.mT)
            of_features, of_weight, of_bias = [], torch.zeros_like(weight), torch.zeros_like(bias)
            for x, label in zip(features.split(BLOCK_TOKENS), labels[:, None].split(BLOCK_TOKENS), strict=True):
                logits = logits_of(x)
                p = logits.softmax(dim=1)
                logit, chance = logits.gather(1, label).to(weight.dtype), p.gather(1, label).to(weight.dtype)
                loss += (spread * logit - chance.clamp(min=tiny).log()).sum()
                # The logits' gradient is p, less the smoothed labels.
                p.scatter_(1, label, (chance - (1 - spread)).to(dtype)).sub_(smoothed)
                of_features.append(back(p))
                of_weight += p.mT @ x
                if ctx.needs_input_grad[2]:
                    of_bias += p.sum(dim=0)
        ctx.save_for_backward(torch.cat(of_features), of_weight, of_bias)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> Any:
        return *(gradient * scale for gradient in ctx.saved_tensors), None, None, None
