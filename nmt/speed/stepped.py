"""A bidirectional LSTM written out step by step, over the real tokens alone.

In fp32 on CPU this beats oneDNN's fused kernel, which also works on the padding, is compiled anew for each shape, and
takes much memory. It relies on `DeferredGradients` for the recurrent weights.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def run_stepped(rnn: nn.RNNBase, embedded: Tensor, lengths: Tensor) -> tuple[Tensor, list[Tensor]]:
    batch, width = embedded.shape[:2]
    # The real tokens by step, longest sentence first, so that each step continues the first rows of the one before.
    order = lengths.argsort(descending=True, stable=True)
    step, rank = (torch.arange(width).unsqueeze(1) < lengths[order]).nonzero().T
    row, sizes = order[rank], step.bincount()
    directions = {"": step * batch + row, "_reverse": (lengths[row] - 1 - step) * batch + row}
    ends = (sizes.cumsum(0) - sizes)[lengths - 1] + order.argsort()
    states = embedded.transpose(0, 1)  # [S, B, embedding]
    for layer in range(rnn.num_layers):
        inputs = F.dropout(states, rnn.dropout, rnn.training and layer > 0).flatten(0, 1)
        outputs, last = [], []
        for suffix, places in directions.items():
            h, c = _direction(rnn, f"l{layer}{suffix}", inputs.index_select(0, places), sizes.tolist())
            outputs.append(h.new_zeros(len(inputs), h.size(1)).index_copy(0, places, h))
            last.append((h.index_select(0, ends), c.index_select(0, ends)))
        states = torch.cat(outputs, dim=1).unflatten(0, (width, batch))
    return states.transpose(0, 1).contiguous(), [torch.cat(parts, dim=1) for parts in zip(*last, strict=True)]


def _direction(rnn: nn.RNNBase, name: str, inputs: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    w_x, w_h, b_x, b_h = (getattr(rnn, f"{part}_{name}") for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
    hs: list[Tensor] = []
    cs: list[Tensor] = []
    for gates in F.linear(inputs, w_x, b_x + b_h).split(sizes):
        i, f, g, o = (gates + F.linear(hs[-1][: len(gates)], w_h) if hs else gates).chunk(4, dim=1)
        c = i.sigmoid() * torch.tanh(g)
        cs.append(c.addcmul(f.sigmoid(), cs[-1][: len(gates)]) if cs else c)
        hs.append(o.sigmoid() * torch.tanh(cs[-1]))
    return torch.cat(hs), torch.cat(cs)
