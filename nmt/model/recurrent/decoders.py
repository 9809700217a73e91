"""The two decoders. Their `step` serves training, search and scoring alike."""

import torch
from torch import Tensor, nn

from nmt.config.schema import ModelConfig
from nmt.model.attention import ATTENTIONS, Memory
from nmt.model.embedding import Embedding
from nmt.model.protocol import Step
from nmt.model.recurrent.cells import Cells, State


class Decoder(nn.Module):
    output: nn.Linear

    def __init__(self, vocabulary_size: int, config: ModelConfig, bridge_bias: bool) -> None:
        super().__init__()
        self.layers = config.decoder_layers
        self.tied = config.tie_embeddings != "none"
        self.embedding = Embedding(vocabulary_size, config, self.tied)
        self.attention = ATTENTIONS[config.attention](config)
        self.dropout = nn.Dropout(config.output_dropout)
        self.bridges = nn.ModuleList(  # one for h and, in an LSTM, one for c
            nn.Linear(2 * config.encoder_size, self.layers * config.decoder_size, bias=bridge_bias)
            for _ in range(2 if config.cell == "lstm" else 1)
        )

    def bridge(self, last: list[Tensor]) -> tuple[Tensor, Tensor]:
        h, *c = (linear(x).unflatten(1, (self.layers, -1)) for linear, x in zip(self.bridges, last, strict=True))
        return h, c[0] if c else h[..., :0]

    def first_state(self, last: list[Tensor]) -> State:
        raise NotImplementedError

    def step(self, tokens: Tensor, state: State, memory: Memory) -> Step:
        raise NotImplementedError


class BahdanauDecoder(Decoder):
    """Attends with the previous h, and feeds the context to the cell."""

    def __init__(self, vocabulary_size: int, config: ModelConfig) -> None:
        super().__init__(vocabulary_size, config, bridge_bias=True)
        width = config.decoder_size + self.attention.context_size
        self.cells = Cells(config.embedding_size + self.attention.context_size, config)
        self.narrow = nn.Linear(width, config.embedding_size) if self.tied else nn.Identity()
        self.output = nn.Linear(config.embedding_size if self.tied else width, vocabulary_size)

    def first_state(self, last: list[Tensor]) -> State:
        h, c = self.bridge(last)
        return State(h.tanh(), c.tanh(), fed=h.new_zeros(h.size(0), 0))

    def step(self, tokens: Tensor, state: State, memory: Memory) -> Step:
        context, weights = self.attention(state.h[:, -1], memory)
        h, state = self.cells(torch.cat([self.embedding(tokens), context], dim=-1), state)
        return Step(self.narrow(self.dropout(torch.cat([h, context], dim=-1))), weights, state)


class LuongDecoder(Decoder):
    """Attends with the new h, and feeds the previous output to the cell."""

    def __init__(self, vocabulary_size: int, config: ModelConfig) -> None:
        super().__init__(vocabulary_size, config, bridge_bias=False)
        width = config.embedding_size if self.tied else config.decoder_size
        self.cells = Cells(config.embedding_size + width, config)
        self.combine = nn.Linear(config.decoder_size + self.attention.context_size, width, bias=False)
        self.squash = nn.LayerNorm(width) if config.layer_norm else nn.Tanh()
        self.output = nn.Linear(width, vocabulary_size, bias=False)

    def first_state(self, last: list[Tensor]) -> State:
        h, c = self.bridge(last)
        return State(h, c, fed=h.new_zeros(h.size(0), self.output.in_features))

    def step(self, tokens: Tensor, state: State, memory: Memory) -> Step:
        h, state = self.cells(torch.cat([self.embedding(tokens), state.fed], dim=-1), state)
        context, weights = self.attention(h, memory)
        output = self.dropout(self.squash(self.combine(torch.cat([h, context], dim=-1))))
        return Step(output, weights, state._replace(fed=output))


DECODERS = {"bahdanau": BahdanauDecoder, "luong": LuongDecoder}
