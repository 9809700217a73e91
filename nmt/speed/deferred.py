"""Weight gradients as one product over all time steps.

Autograd gives each use of a weight a gradient of its own, as large as the weight, and adds them up. A decoder uses its
weights at every step, so that is mostly memory traffic. Under `DeferredGradients` each use only notes its input and
its output's gradient, and the weight's gradient is computed from all the notes once the last one is in.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import Function
from torch.overrides import TorchFunctionMode

from nmt.speed.products import linear

Notes = list[tuple[Tensor, Tensor]]  # (input, gradient of the output) for each use


class DeferredGradients(TorchFunctionMode):
    """For one forward pass. It takes over the usual linear maps, embeddings and LSTM cells; the rest run as ever."""

    def __init__(self) -> None:
        super().__init__()
        self._gathered: dict[tuple[int, int | None], tuple[Tensor, Notes]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.linear and not kwargs and args[0].dim() > 1 and _is_weight(args[1]):
            return self._linear(*args)
        if func is getattr(torch, "lstm_cell", None) and len(args) == 6 and args[4] is not None:
            if _is_weight(args[2]) and _is_weight(args[3]):
                return self._lstm_cell(*args)
        elif func is F.embedding and torch.is_grad_enabled() and _is_weight(args[1]) and args[0].dim():
            padding_id = -1 if kwargs.get("padding_idx") is None else kwargs["padding_idx"] % len(args[1])
            if not any(map(kwargs.get, ("max_norm", "scale_grad_by_freq", "sparse"))):
                return _Lookup.apply(args[0], *self._gather(args[1], padding_id))
        return func(*args, **kwargs)

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        cast, notes = self._gather(weight)
        y = _Linear.apply(x.to(cast.dtype).flatten(0, -2), cast, notes).unflatten(0, x.shape[:-1])
        return y if bias is None else y + bias.to(y.dtype)

    def _lstm_cell(
        self, x: Tensor, state: Sequence[Tensor], w_x: Tensor, w_h: Tensor, b_x: Tensor, b_h: Tensor
    ) -> tuple[Tensor, Tensor]:
        h, c = state
        i, f, g, o = (self._linear(x, w_x) + self._linear(h, w_h, b_x + b_h)).chunk(4, dim=-1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c

    def _gather(self, weight: Tensor, padding_id: int | None = None) -> tuple[Tensor, Notes]:
        """A table has a `padding_id`, which is -1 if no row is for padding. A linear map has none."""
        key = id(weight), padding_id  # a tied weight is both a table and a linear map
        if key not in self._gathered:
            notes: Notes = []
            with torch.enable_grad():  # the first use may be the choice of a fed-back token
                self._gathered[key] = _Gather.apply(weight, notes, padding_id), notes
        return self._gathered[key]


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and tensor.dim() == 2 and tensor.requires_grad


class _Gather(Function):
    """Stands between a weight and its uses, so that autograd reaches it after all of them."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, notes: Notes, padding_id: int | None) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.notes, ctx.padding_id, ctx.rows = notes, padding_id, len(weight)
        device = weight.device.type
        mixed = padding_id is None and torch.is_autocast_enabled(device)
        return weight.to(torch.get_autocast_dtype(device)) if mixed else weight.detach()

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor, None, None]:
        inputs, gradients = (torch.cat(parts) if len(parts) > 1 else parts[0] for parts in zip(*ctx.notes, strict=True))
        ctx.notes.clear()
        if ctx.padding_id is None:
            return gradients.T @ inputs, None, None
        table = gradients.new_zeros(ctx.rows, gradients.size(1)).index_add_(0, inputs, gradients)
        if ctx.padding_id >= 0:
            table[ctx.padding_id] = 0
        return table, None, None


class _Linear(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, notes: Notes) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.notes = notes
        return linear(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, None]:
        x, weight = ctx.saved_tensors
        ctx.notes.append((x, gradient))
        return gradient @ weight if ctx.needs_input_grad[0] else None, None, None


class _Lookup(Function):
    @staticmethod
    def forward(ctx: Any, ids: Tensor, table: Tensor, notes: Notes) -> Tensor:
        ctx.ids, ctx.notes = ids, notes
        return F.embedding(ids, table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None]:
        ctx.notes.append((ctx.ids.flatten(), gradient.flatten(0, -2)))
        return None, None, None
