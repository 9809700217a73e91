from torch import Tensor, nn

from nmt.config.schema import ModelConfig
from nmt.text.symbols import PAD


class Embedding(nn.Module):
    def __init__(self, vocabulary_size: int, config: ModelConfig, tied: bool) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary_size, config.embedding_size, padding_idx=PAD)
        # A table that is also the output layer must start small, so its rows are scaled back up here.
        self.scale = config.embedding_size**0.5 if tied else 1.0
        self.table.weight.data /= self.scale
        self.word_dropout = nn.Dropout1d(config.word_dropout)
        self.dropout = nn.Dropout(config.embedding_dropout)

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        """[...] -> [..., embedding]. Any encoding of the `positions` is added before dropout."""
        rows = self.word_dropout(self.table(tokens.flatten()) * self.scale).unflatten(0, tokens.shape)
        return self.dropout(rows if positions is None else rows + positions)
