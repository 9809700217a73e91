"""The built-in models, laid out for ONNX Runtime. They compute the same, and tests hold them to that.

Copying a sentence's source states for each of its hypotheses, at each step, takes longer than the decoder does. Here
all of them attend to one copy. B counts the sentences, and R the hypotheses.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nmt.model.attention import Additive, Attention, Dot, General, Memory
from nmt.model.ensemble import Ensemble
from nmt.model.protocol import Model, Step
from nmt.model.recurrent import Seq2Seq
from nmt.model.transformer import KeysValues, MultiHeadAttention, Transformer, attend, embed
from nmt.text import PAD

RUNTIME = "com.microsoft"  # ONNX Runtime's own operators


class Grid:
    """Lays the hypotheses out as [sentences, hypotheses], so that one batched product serves them all."""

    def place(self, sentence: Tensor, place: Tensor) -> None:
        """Takes each row's sentence, and its place among that sentence's rows, for the coming step."""
        self._sentence, self._place = sentence, place

    def spread(self, rows: Tensor, like: Tensor) -> Tensor:
        """Lays rows [R, any] out as [B, hypotheses, any], with the B of `like`. An empty cell gets the first row."""
        across = self._place.max() + 1
        self._cell = self._sentence * across + self._place
        filling = torch.zeros(like.size(0) * across, dtype=torch.long)  # type: ignore[call-overload]
        filling = filling.scatter(0, self._cell, torch.arange(self._cell.size(0)))
        return nn.functional.embedding(filling.view(like.size(0), -1), rows)

    def collect(self, grid: Tensor) -> Tensor:
        """Takes the rows [R, any] back out of a grid [B, hypotheses, any]."""
        return grid.flatten(0, 1).index_select(0, self._cell)

    def product(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Multiplies each row [R, n] by its sentence's matrix [B, n, m]."""
        return self.collect(self.spread(rows, matrices) @ matrices)


def streamlined(model: Model, grid: Grid) -> Model:
    """Returns a model that it knows in its faster form, which may be the same object, changed."""
    if isinstance(model, Ensemble):
        return Ensemble([streamlined(member, grid) for member in model.members])
    if type(model) is Transformer:
        return _Transformer(model, grid)
    if type(model) is Seq2Seq and type(model.decoder.attention) in (Additive, General, Dot):
        model.decoder.attention = _Attention(model.decoder.attention, grid)  # type: ignore[assignment]
        if model.lexical:
            model.lexical.average = grid.product
    return model


def shared_parts(model: Model, state: Any) -> list[Tensor]:
    """Returns the tensors of a streamlined model's state that stay one for each sentence."""
    if isinstance(model, Ensemble):
        return [part for member, own in zip(model.members, state, strict=True) for part in shared_parts(member, own)]
    if isinstance(model, _Transformer):
        return [state.visible, *(part for pair in state.memory for part in pair)]
    if isinstance(model, Seq2Seq) and isinstance(attention := model.decoder.attention, _Attention):
        memory, embedded, _ = state
        return [memory.values, embedded, *([memory.keys] if attention.is_product else [])]
    return []


class _Attention(nn.Module):
    def __init__(self, attention: Attention, grid: Grid) -> None:
        super().__init__()
        self.attention, self.grid, self.is_product = attention, grid, not isinstance(attention, Additive)

    def keys(self, values: Tensor) -> Tensor:
        keys = self.attention.keys(values)
        return keys.mT if self.is_product else keys

    def forward(self, query: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        scores = self.grid.product(query, memory.keys) if self.is_product else self.attention.score(query, memory.keys)
        weights = scores.masked_fill(memory.padding, -torch.inf).softmax(dim=-1)
        return self.grid.product(weights, memory.values), weights


class _Attend(torch.autograd.Function):
    """Attention as one operator, for queries [B, T, D], keys and values [B, H, S, D / H], and `visible` [B, S]."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor, heads: int) -> Tensor:
        return _merged(attend(_split(queries, heads), keys, values, visible.bool()[:, None, None], causal=False))

    @staticmethod
    def symbolic(g: Any, queries: Any, keys: Any, values: Any, visible: Any, heads: int) -> Any:
        inputs = queries, keys, values, _absent(g), visible
        return g.op(f"{RUNTIME}::MultiHeadAttention", *inputs, num_heads_i=heads).setType(_floats(queries, 3))


class _AttendToPast(torch.autograd.Function):
    """Attention from one new position. It adds the key and the value [R, 1, D] to the past's, and returns those too."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, keys: Tensor, values: Tensor, heads: int) -> Any:
        keys, values = torch.cat([keys, _split(key, heads)], dim=2), torch.cat([values, _split(value, heads)], dim=2)
        return _merged(attend(_split(query, heads), keys, values, None, causal=False)), keys, values

    @staticmethod
    def symbolic(g: Any, query: Any, key: Any, value: Any, keys: Any, values: Any, heads: int) -> Any:
        inputs = query, key, value, _absent(g), _absent(g), _absent(g), keys, values
        outputs = g.op(f"{RUNTIME}::MultiHeadAttention", *inputs, num_heads_i=heads, outputs=3)
        return tuple(output.setType(_floats(query, dims)) for output, dims in zip(outputs, (3, 4, 4), strict=True))


def _absent(g: Any) -> Any:
    """Returns what stands for an optional input that is left out."""
    return g.op("prim::Constant").setType(torch.OptionalType.ofTensor())


def _floats(like: Any, dims: int) -> Any:
    return like.type().with_dtype(torch.float32).with_sizes([None] * dims)


def _split(x: Tensor, heads: int) -> Tensor:
    return x.reshape(x.size(0), -1, heads, int(x.size(2)) // heads).transpose(1, 2)


def _merged(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(2)


class _State(NamedTuple):
    visible: Tensor  # [B, S]
    memory: list[KeysValues]
    cache: list[KeysValues]


class _Transformer(Model):
    """`Transformer`'s `start` and `step`. Between the attentions x is a matrix, so a linear layer is one operator."""

    def __init__(self, model: Transformer, grid: Grid) -> None:
        super().__init__()
        self.model: Any = model
        self.grid, self.output = grid, model.output
        self.width: int = model.source_embedding.table.embedding_dim
        self.heads: int = self.model.decoder[0].self_attention.heads

    def start(self, source: Tensor) -> _State:
        model, visible = self.model, (source != PAD).int()
        x = embed(model.source_embedding, source, first=0).reshape(-1, self.width)

        def by_sentence(rows: Tensor) -> Tensor:
            return rows.view(source.size(0), -1, self.width)

        def keys_values(attention: MultiHeadAttention, rows: Tensor) -> KeysValues:
            keys, values = attention.key_value(rows).split(self.width, dim=1)
            return _split(by_sentence(keys), self.heads), _split(by_sentence(values), self.heads)

        for layer in model.encoder:
            attention, normed = layer.self_attention, layer.self_norm(x)
            attended = _Attend.apply(
                by_sentence(attention.query(normed)), *keys_values(attention, normed), visible, self.heads
            )
            x = x + attention.merge(attended.reshape(-1, self.width))
            x = x + layer.feedforward(x)
        x = model.encoder_norm(x)
        memory = [keys_values(layer.source_attention, x) for layer in model.decoder]
        return _State(visible, memory, cache=[(keys[:, :, :0], values[:, :, :0]) for keys, values in memory])

    def step(self, tokens: Tensor, state: _State) -> Step:
        model, cache = self.model, []
        x = model.target_embedding.table(tokens) * model.target_embedding.scale + self._position(
            state.cache[0][0].size(2)
        )
        for layer, memory, past in zip(model.decoder, state.memory, state.cache, strict=True):
            own, normed = layer.self_attention, layer.self_norm(x)
            new = own.query(normed).unsqueeze(1), *own.key_value(normed).unsqueeze(1).split(self.width, dim=2)
            attended, keys, values = _AttendToPast.apply(*new, *past, self.heads)
            cache.append((keys, values))
            x = x + own.merge(attended.reshape(-1, self.width))
            queries = self.grid.spread(layer.source_attention.query(layer.source_norm(x)), state.visible)
            attended = self.grid.collect(_Attend.apply(queries, *memory, state.visible, self.heads))
            x = x + layer.source_attention.merge(attended)
            x = x + layer.feedforward(x)
        scores = _split(queries, self.heads) @ memory[0].mT * (self.width // self.heads) ** -0.5
        weights = scores.masked_fill(state.visible[:, None, None] == 0, -torch.inf).softmax(dim=-1).mean(dim=1)
        return Step(model.decoder_norm(x), self.grid.collect(weights), state._replace(cache=cache))

    def _position(self, position: Any) -> Tensor:
        """Returns `embed`'s waves for one position. A cosine is a sine that starts a quarter of a turn later."""
        columns = torch.arange(self.width)
        return (position * 1e4 ** (-(columns - columns % 2) / self.width) + columns % 2 * torch.pi / 2).sin()
