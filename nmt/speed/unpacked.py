"""A bidirectional LSTM over padded sentences, without packing and yet exact.

Packing needs the lengths on the host and rules out oneDNN's fused kernel. Here an extra input marks padding, and its
weights shut the input gate and open the forget gate completely. The forward direction then carries c unchanged past
the end of a sentence, and the backward direction stays at zero until the sentence begins.
"""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SATURATION = 1e4  # its sigmoid is exactly 1, and it fits fp16
_MARK_WIDTH = 8  # one column would do; eight keep the rows aligned for tensor cores


def run_unpacked(rnn: nn.RNNBase, embedded: Tensor, lengths: Tensor) -> tuple[Tensor, list[Tensor]]:
    size = rnn.hidden_size
    padding = (torch.arange(embedded.size(1), device=embedded.device).unsqueeze(1) >= lengths).unsqueeze(-1)
    states = embedded.transpose(0, 1)  # [S, B, embedding]
    for layer in range(rnn.num_layers):
        states = F.dropout(states, rnn.dropout, rnn.training and layer > 0)
        states, h, c = _layer(rnn, layer, torch.cat([states, padding.expand(-1, -1, _MARK_WIDTH)], dim=-1))
    last_forward = states[..., :size].gather(0, (lengths - 1).view(1, -1, 1).expand(1, -1, size)).squeeze(0)
    last = [torch.cat([last_forward, h[1]], dim=-1), torch.cat([c[0], c[1]], dim=-1)]
    return states.masked_fill(padding, 0).transpose(0, 1).contiguous(), last


def _layer(rnn: nn.RNNBase, layer: int, marked: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    freeze = marked.new_zeros(4, rnn.hidden_size, _MARK_WIDTH)  # gates in torch's order: input, forget, cell, output
    freeze[0, :, 0].fill_(-_SATURATION)
    freeze[1, :, 0].fill_(_SATURATION)
    weights = []
    for suffix in (f"l{layer}", f"l{layer}_reverse"):
        weights.append(torch.cat([getattr(rnn, f"weight_ih_{suffix}"), freeze.flatten(0, 1)], dim=1))
        weights += [getattr(rnn, f"{name}_{suffix}") for name in ("weight_hh", "bias_ih", "bias_hh")]
    weights = [weight.to(marked.dtype) for weight in weights]
    zeros = marked.new_zeros(2, marked.size(1), rnn.hidden_size)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
        return torch.lstm(marked, [zeros, zeros], weights, True, 1, 0.0, torch.is_grad_enabled(), True, False)
