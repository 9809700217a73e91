"""The Transformer (Vaswani et al., 2017), with each sublayer's input normalised (pre-norm; Xiong et al., 2020).

Section numbers are those of Vaswani et al. D is the width, and H the number of heads.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from nmt.config.parsing import Count
from nmt.config.schema import ModelConfig
from nmt.messages import InputError
from nmt.model.layers import Dropout, Embedding, start_output
from nmt.model.protocol import Forced, Model, Step, previous_tokens
from nmt.text import PAD

# All but cuDNN's, which builds a plan for every new shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

KeysValues = tuple[Tensor, Tensor]  # each [B, H, positions, D / H]


@dataclass(frozen=True)
class Options:
    heads: Count = 4
    feedforward_size: Count = 256


class State(NamedTuple):
    visible: Tensor  # [B, 1, 1, S], false on padding
    memory: list[KeysValues]  # of the source, for each decoder layer
    cache: list[KeysValues]  # of the target so far, for each decoder layer


def attend(queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None, causal: bool) -> Tensor:
    """softmax(Q·Kᵀ / √(D / H))·V (3.2.1)"""
    plain_is_faster = queries.is_cpu and queries.dtype == torch.bfloat16
    with sdpa_kernel(SDPBackend.MATH if plain_is_faster else _KERNELS):
        return F.scaled_dot_product_attention(queries, keys, values, visible, is_causal=causal)


class MultiHeadAttention(nn.Module):
    """Attends in each head, and merges the results (3.2.2)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.merge = nn.Linear(width, width)

    def keys_values(self, x: Tensor) -> KeysValues:
        keys, values = self.key_value(x).chunk(2, dim=-1)
        return self.split_heads(keys), self.split_heads(values)

    def forward(self, x: Tensor, attended: KeysValues, visible: Tensor | None = None, causal: bool = False) -> Tensor:
        heads = attend(self.split_heads(self.query(x)), *attended, visible, causal)
        return self.merge(heads.transpose(1, 2).flatten(2))

    def weights(self, x: Tensor, keys: Tensor, visible: Tensor) -> Tensor:
        """Returns [B, T, S]: the softmax that `forward` uses, averaged over the heads."""
        scores = self.split_heads(self.query(x)) @ keys.mT / keys.size(-1) ** 0.5
        return scores.masked_fill(~visible, -torch.inf).softmax(dim=-1).mean(dim=1)

    def split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class EncoderLayer(nn.Module):
    """Each sublayer adds dropout(sublayer(norm(x))) to x (3.1)."""

    def __init__(self, width: int, options: Options, dropout: float) -> None:
        super().__init__()
        self.self_norm, self.self_attention = nn.LayerNorm(width), MultiHeadAttention(width, options.heads)
        inner = options.feedforward_size
        self.feedforward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width)
        )
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, visible: Tensor) -> Tensor:
        normed = self.self_norm(x)
        x = x + self.dropout(self.self_attention(normed, self.self_attention.keys_values(normed), visible))
        return x + self.dropout(self.feedforward(x))


class DecoderLayer(EncoderLayer):
    """Attends to the target so far, and then also to the source."""

    def __init__(self, width: int, options: Options, dropout: float) -> None:
        super().__init__(width, options, dropout)
        self.source_norm, self.source_attention = nn.LayerNorm(width), MultiHeadAttention(width, options.heads)

    def forward(  # type: ignore[override]
        self, x: Tensor, visible: Tensor, memory: KeysValues, past: KeysValues
    ) -> tuple[Tensor, Tensor, KeysValues]:
        """Returns the output, the query to the source, and the new cache. After the first call, x is one position."""
        normed = self.self_norm(x)
        keys, values = self.self_attention.keys_values(normed)
        if cached := bool(past[0].size(2)):
            keys, values = torch.cat([past[0], keys], dim=2), torch.cat([past[1], values], dim=2)
        x = x + self.dropout(self.self_attention(normed, (keys, values), causal=not cached))
        source_query = self.source_norm(x)
        x = x + self.dropout(self.source_attention(source_query, memory, visible))
        return x + self.dropout(self.feedforward(x)), source_query, (keys, values)


class Transformer(Model):
    def __init__(self, config: ModelConfig, source_size: int, target_size: int) -> None:
        super().__init__()
        width, options, dropout = config.embedding_size, config.read_options(Options), config.hidden_dropout
        if width % options.heads:
            raise InputError(f"model.embedding_size={width} must be a multiple of model.options.heads={options.heads}")
        scaled = config.init == "scaled"  # 3.4
        self.source_embedding = Embedding(source_size, config, config.tie_embeddings == "all", scaled)
        self.target_embedding = Embedding(target_size, config, config.tie_embeddings != "none", scaled)
        self.encoder = nn.ModuleList(EncoderLayer(width, options, dropout) for _ in range(config.encoder_layers))
        self.decoder: Any = nn.ModuleList(DecoderLayer(width, options, dropout) for _ in range(config.decoder_layers))
        self.encoder_norm = nn.LayerNorm(width)
        last_norm = nn.LayerNorm(width)
        self.decoder_norm = nn.Sequential(last_norm, Dropout(config.output_dropout))
        self.output = nn.Linear(width, target_size, bias=False)
        if config.tie_embeddings != "none":  # 3.4
            self.output.weight = self.target_embedding.table.weight
            if scaled:
                # The features still hold the embedding of the token just read, which would score far above all others.
                last_norm.weight.data[::2] = -1
        elif scaled:
            start_output(self.output, gain=2)
        if config.tie_embeddings == "all":
            self.source_embedding.table.weight = self.target_embedding.table.weight

    def start(self, source: Tensor) -> State:
        visible = (source != PAD)[:, None, None]
        x = embed(self.source_embedding, source, first=0)
        for layer in self.encoder:
            x = layer(x, visible)
        x = self.encoder_norm(x)
        memory = [layer.source_attention.keys_values(x) for layer in self.decoder]
        return State(visible, memory, cache=[(keys[:, :, :0], values[:, :, :0]) for keys, values in memory])

    def features(self, source: Tensor, target: Tensor) -> Tensor:
        return self.forced(source, target).features

    def forced(self, source: Tensor, target: Tensor) -> Forced:
        features, source_query, state = self.decode(previous_tokens(target), self.start(source))
        return Forced(features, lambda: self.source_weights(source_query, state))

    def step(self, tokens: Tensor, state: State) -> Step:
        features, source_query, state = self.decode(tokens.unsqueeze(1), state)
        return Step(features[:, 0], self.source_weights(source_query, state)[:, 0], state)

    def source_weights(self, source_query: Tensor, state: State) -> Tensor:
        """Returns [B, T, S]: the last layer's attention to the source."""
        return self.decoder[-1].source_attention.weights(source_query, state.memory[-1][0], state.visible)

    def decode(self, tokens: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        x = embed(self.target_embedding, tokens, first=state.cache[0][0].size(2))
        cache = []
        for index, layer in enumerate(self.decoder):
            x, source_query, kept = layer(x, state.visible, state.memory[index], state.cache[index])
            cache.append(kept)
        return self.decoder_norm(x), source_query, state._replace(cache=cache)


def embed(embedding: Embedding, tokens: Tensor, first: int) -> Tensor:
    """Adds to position p the waves sin(p / 10000^(2i / D)) and cos(p / 10000^(2i / D)), in turn (3.5)."""
    table = embedding.table.weight
    width = table.size(1)
    positions = torch.arange(first, first + tokens.size(1), dtype=table.dtype, device=table.device)
    even_columns = torch.arange(0, width, 2, dtype=table.dtype, device=table.device)
    angles = positions.outer(1e4 ** (-even_columns / width))
    return embedding(tokens, torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width])
