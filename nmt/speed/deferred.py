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
    """For one forward pass. It takes over the linear maps, embeddings and LSTM cells that the model calls."""

    def __init__(self) -> None:
        super().__init__()
        self._gathered: dict[tuple[int, bool], tuple[Tensor, Notes]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.linear and isinstance(args[1], nn.Parameter):
            return self._linear(*args, **(kwargs or {}))
        if func is torch.lstm_cell:
            return self._lstm_cell(*args)
        if func is F.embedding and torch.is_grad_enabled():
            return _Lookup.apply(args[0], *self._gather(args[1], padding_id=(kwargs or {})["padding_idx"]))
        return func(*args, **(kwargs or {}))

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
        key = id(weight), padding_id is None  # a tied weight is both a table and a linear map
        if key not in self._gathered:
            notes: Notes = []
            with torch.enable_grad():  # the first use may be the choice of a fed-back token
                self._gathered[key] = _Gather.apply(weight, notes, padding_id), notes
        return self._gathered[key]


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
        return torch.ops.aten.embedding_dense_backward(gradients, inputs, ctx.rows, ctx.padding_id, False), None, None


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
