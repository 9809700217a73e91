"""Gradients of what a decoder uses at every step, as one product over all the steps.

Autograd gives each use of a weight a gradient of its own, as large as the weight, and adds them up. A decoder uses its
weights, and the encoder's states, at every step, so that is mostly memory traffic. Under `DeferredGradients` each use
only notes its input and its output's gradient, and the whole gradient is computed from the notes once the last is in.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import Function
from torch.overrides import TorchFunctionMode

from nmt.speed.products import linear
from nmt.speed.tanh import tanh

Notes = list[tuple[Tensor, Tensor]]  # (input, gradient of the output) for each use


class DeferredGradients(TorchFunctionMode):
    """For one forward pass. It takes over the calls that it knows, and every other runs as ever."""

    def __init__(self) -> None:
        super().__init__()
        self._gathered: dict[tuple[Tensor, int | None], tuple[Tensor, Notes]] = {}
        self._handlers: dict[Any, Callable[..., Any]] = {
            F.linear: self._linear,
            F.embedding: self._embedding,
            Tensor.matmul: self._context,
            getattr(torch, "lstm_cell", None): self._lstm_cell,  # which torch does not document
            torch.tanh: tanh,
        }

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        handler, kwargs = self._handlers.get(func), kwargs or {}
        known = handler and (not kwargs or func is F.embedding)
        result = handler(*args, **kwargs) if handler and known else None
        return func(*args, **kwargs) if result is None else result

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        if x.dim() < 2 or not _is_weight(weight) or x.numel() > weight.numel():  # the notes would outweigh the gain
            return None
        return self._product(x.flatten(0, -2), weight, bias).unflatten(0, x.shape[:-1])

    def _context(self, weights: Tensor, values: Tensor) -> Tensor | None:
        """[B, 1, S] @ [B, S, any], as in attention."""
        if values.dim() != 3 or weights.shape != (len(values), 1, values.size(1)) or not values.requires_grad:
            return None
        return self._product(weights, values)

    def _lstm_cell(self, x: Tensor, state: Sequence[Tensor], *parameters: Any) -> tuple[Tensor, Tensor] | None:
        if len(parameters) != 4 or not all(isinstance(one, nn.Parameter) and one.requires_grad for one in parameters):
            return None
        (h, c), (w_x, w_h, b_x, b_h) = state, parameters
        i, f, g, o = (self._product(x, w_x) + self._product(h, w_h, b_x + b_h)).chunk(4, dim=-1)
        c = f.sigmoid() * c + i.sigmoid() * tanh(g)
        return o.sigmoid() * tanh(c), c

    def _embedding(self, ids: Tensor, table: Tensor, padding_idx: int | None = None, **options: Any) -> Tensor | None:
        unusual = any(map(options.get, ("max_norm", "scale_grad_by_freq", "sparse")))
        if unusual or not (torch.is_grad_enabled() and _is_weight(table) and ids.dim()):
            return None
        return _Lookup.apply(ids, *self._gather(table, -1 if padding_idx is None else padding_idx % len(table)))

    def _product(self, x: Tensor, factor: Tensor, bias: Tensor | None = None) -> Tensor:
        cast, notes = self._gather(factor)
        return _Product.apply(x.to(cast.dtype), cast, bias if bias is None else bias.to(cast.dtype), notes)

    def _gather(self, weight: Tensor, padding_id: int | None = None) -> tuple[Tensor, Notes]:
        """A table has a `padding_id`, which is -1 if no row is for padding. The factor of a product has none."""
        if (weight, padding_id) not in self._gathered:  # a tied weight is both
            notes: Notes = []
            with torch.enable_grad():  # the first use may be the choice of a fed-back token
                self._gathered[weight, padding_id] = _Gather.apply(weight, notes, padding_id), notes
        return self._gathered[weight, padding_id]


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and tensor.dim() == 2 and tensor.requires_grad


class _Gather(Function):
    """Stands between a tensor and its uses, so that autograd reaches it after all of them."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, notes: Notes, padding_id: int | None) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.notes, ctx.padding_id, ctx.rows = notes, padding_id, len(weight)
        device = weight.device.type
        mixed = padding_id is None and torch.is_autocast_enabled(device)
        return (weight.to(torch.get_autocast_dtype(device)) if mixed else weight).detach()

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor, None, None]:
        inputs, gradients = (torch.cat(parts, dim=-2) for parts in zip(*ctx.notes, strict=True))
        ctx.notes.clear()
        if ctx.padding_id is None:
            return gradients.T @ inputs if inputs.dim() == 2 else inputs.mT @ gradients, None, None
        table = gradients.new_zeros(ctx.rows, gradients.size(1)).index_add_(0, inputs[:, 0], gradients)
        if ctx.padding_id >= 0:
            table[ctx.padding_id] = 0
        return table, None, None


class _Product(Function):
    """x @ factorᵀ + bias for a weight, and x @ factor for a batch of matrices."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, factor: Tensor, bias: Tensor | None, notes: Notes) -> Tensor:
        ctx.save_for_backward(x, factor)
        ctx.notes = notes
        return linear(x, factor, bias) if factor.dim() == 2 else x @ factor

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, factor), (needs_x, _, needs_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        ctx.notes.append((x, gradient))
        d_x = gradient @ (factor if factor.dim() == 2 else factor.mT) if needs_x else None
        return d_x, None, gradient.sum(dim=0) if needs_bias else None, None


class _Lookup(Function):
    @staticmethod
    def forward(ctx: Any, ids: Tensor, table: Tensor, notes: Notes) -> Tensor:
        ctx.ids, ctx.notes = ids, notes
        return F.embedding(ids, table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None]:
        ctx.notes.append((ctx.ids.reshape(-1, 1), gradient.flatten(0, -2)))
        return None, None, None
