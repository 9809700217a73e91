"""The layers that the LSTM and the Transformer share."""

import torch
from torch import Tensor, nn

from nmt.config.schema import ModelConfig
from nmt.text import PAD


class Dropout(nn.Dropout):
    """On a CPU the random numbers are the cost, so here each draw of 64 bits decides four entries."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu and 0 < self.p < 0.999):
            return super().forward(x)
        draws = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        uniform = draws.view(torch.int16)[: x.numel()].view(x.shape)
        kept = uniform.ge_(round(self.p * 2**16) - 2**15)
        return x * kept.to(x.dtype).div_(1 - self.p)


class Embedding(nn.Module):
    def __init__(self, vocabulary_size: int, config: ModelConfig, tied: bool) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary_size, config.embedding_size, padding_idx=PAD)
        # A table that is also the output layer must start small, so its rows are scaled back up here.
        self.scale = config.embedding_size**0.5 if tied else 1.0
        self.table.weight.data /= self.scale
        self.word_dropout = nn.Dropout1d(config.word_dropout)
        self.dropout = Dropout(config.embedding_dropout)

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        """[...] -> [..., embedding]. Any encoding of the `positions` is added before dropout."""
        rows = self.word_dropout(self.table(tokens.flatten()) * self.scale).unflatten(0, tokens.shape)
        return self.dropout(rows if positions is None else rows + positions)
