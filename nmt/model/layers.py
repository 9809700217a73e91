"""The layers that the LSTM and the Transformer share."""

import torch
from torch import Tensor, nn

from nmt.config.schema import ModelConfig
from nmt.text import PAD


class Dropout(nn.Dropout):
    """Dropout that is faster on a CPU, where the random numbers are the cost.

    Each draw of 64 bits decides four entries.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu and 0 < self.p < 0.999):
            return super().forward(x)
        draws = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        uniform = draws.view(torch.int16)[: x.numel()].view(x.shape)
        kept = uniform.ge_(round(self.p * 2**16) - 2**15)
        return x * kept.to(x.dtype).div_(1 - self.p)


class Embedding(nn.Module):
    """Looks tokens up in a table, with dropout.

    A `tied` or `scaled` table starts √size times smaller, and its rows are scaled back up here. An output layer needs
    the small weights, and each of the optimiser's steps then moves an embedding √size times as far.
    """

    def __init__(self, vocabulary_size: int, config: ModelConfig, tied: bool, scaled: bool = False) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary_size, config.embedding_size, padding_idx=PAD)
        self.scale = config.embedding_size**0.5 if tied or scaled else 1.0
        self.table.weight.data /= self.scale
        self.word_dropout = nn.Dropout1d(config.word_dropout)
        self.dropout = Dropout(config.embedding_dropout)

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        """[...] -> [..., embedding]. Any encoding of the `positions` is added before dropout."""
        rows = self.word_dropout(self.table(tokens.flatten()) * self.scale).unflatten(0, tokens.shape)
        return self.dropout(rows if positions is None else rows + positions)


def start_output(output: nn.Linear, gain: float) -> None:
    """Draws the weights of an untied output layer from N(0, gain² / width).

    torch's own start has a gain of 0.58. The logits are then so flat that the layers below get little gradient, and
    spend their first epochs on growing large. docs/models.md has the measurements.
    """
    nn.init.normal_(output.weight, std=gain / output.in_features**0.5)
