from typing import NamedTuple

import torch
from torch import Tensor, nn

from nmt.config.schema import ModelConfig


class State(NamedTuple):
    """What the decoder carries from one step to the next."""

    h: Tensor  # [B, layers, decoder]
    c: Tensor  # [B, layers, decoder]; a GRU's is empty
    fed: Tensor  # [B, output]: the previous output, under input feeding; otherwise empty


class Cells(nn.Module):
    """One time step of a stack of LSTM or GRU layers."""

    def __init__(self, input_size: int, config: ModelConfig) -> None:
        super().__init__()
        kind = nn.LSTMCell if config.cell == "lstm" else nn.GRUCell
        input_sizes = [input_size] + [config.decoder_size] * (config.decoder_layers - 1)
        self.layers = nn.ModuleList(kind(size, config.decoder_size) for size in input_sizes)
        self.dropout = nn.Dropout(config.hidden_dropout)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        """The top layer's new h, and the new state."""
        hs: list[Tensor] = []
        cs: list[Tensor] = []
        for layer, h, c in zip(self.layers, state.h.unbind(1), state.c.unbind(1), strict=True):
            x = self.dropout(hs[-1]) if hs else x
            h, c = layer(x, (h, c)) if isinstance(layer, nn.LSTMCell) else (layer(x, h), c)
            hs.append(h)
            cs.append(c)
        return hs[-1], state._replace(h=torch.stack(hs, dim=1), c=torch.stack(cs, dim=1))
