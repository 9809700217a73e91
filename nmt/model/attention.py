"""Attention: score each source position against the decoder's state h, and average the positions by those scores."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nmt.config.schema import ModelConfig
from nmt.model import fast


class Memory(NamedTuple):
    """What the encoder computes once for a batch."""

    values: Tensor  # [B, S, 2 * encoder]
    keys: Tensor  # [B, S, any]: the part of the score that does not depend on h
    padding: Tensor  # [B, S], true past the end of a sentence


def weighted_average(weights: Tensor, values: Tensor) -> Tensor:
    """Averages each sentence's values [B, S, any] by its weights [B, S]."""
    return fast.matmul(weights, values)


class Attention(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.context_size = 2 * config.encoder_size

    def keys(self, values: Tensor) -> Tensor:
        return values

    def score(self, query: Tensor, keys: Tensor) -> Tensor:
        """[B, decoder], [B, S, any] -> [B, S]. Unless overridden, the dot product."""
        return fast.matmul(query, keys, transposed=True)

    def forward(self, query: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """The context [B, context] and the weights [B, S]."""
        weights = self.score(query, memory.keys).masked_fill(memory.padding, -torch.inf).softmax(dim=-1)
        return weighted_average(weights, memory.values), weights


class Additive(Attention):
    """vᵀ tanh(W·memory + U·h)"""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.W = nn.Linear(2 * config.encoder_size, config.attention_size, bias=False)
        self.U = fast.Linear(config.decoder_size, config.attention_size, bias=False)
        self.v = nn.Linear(config.attention_size, 1, bias=False)

    def keys(self, values: Tensor) -> Tensor:
        return self.W(values)

    def score(self, query: Tensor, keys: Tensor) -> Tensor:
        return self.v(torch.tanh(keys + self.U(query).unsqueeze(1))).squeeze(-1)


def score_scale(config: ModelConfig) -> float:
    """1 / √width (Vaswani et al., 2017, 3.2.1).

    A dot product grows with its width. Unscaled, the softmax saturates on the end of the source within a few hundred
    steps, and then passes no gradient that could move it.
    """
    return config.decoder_size**-0.5 if config.scale_scores else 1.0


class General(Attention):
    """hᵀ W·memory / √width"""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.W = nn.Linear(2 * config.encoder_size, config.decoder_size, bias=False)
        self.scale = score_scale(config)

    def keys(self, values: Tensor) -> Tensor:
        return self.W(values) * self.scale


class Dot(Attention):
    """hᵀ memory / √width. Where h is only as wide as one direction of the encoder, the two directions are summed."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.width = config.decoder_size
        self.scale = score_scale(config)

    def keys(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (-1, self.width)).sum(dim=-2) * self.scale


class NoAttention(Attention):
    """An empty context: the decoder knows the source through its first state alone."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.context_size = 0

    def forward(self, query: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        return memory.values[:, 0, :0], query.new_zeros(memory.padding.shape)


ATTENTIONS: dict[str, type[Attention]] = {"additive": Additive, "general": General, "dot": Dot, "none": NoAttention}
