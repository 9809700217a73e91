"""All that training, search and scoring know about a model."""

from collections.abc import Callable
from dataclasses import is_dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nmt.config.schema import ModelConfig
from nmt.text import BOS, PAD


class Step(NamedTuple):
    features: Tensor  # [B, F]: what the output layer reads
    attention: Tensor | None  # [B, S], for maps and for replacing unknown words; None if the model has none
    state: Any


class Model(nn.Module):
    """An architecture sets `output` and writes `start` and `step`. What its state holds is its own business.

    In `source` [B, S] and `target` [B, T], each sentence ends with EOS and is then filled up with PAD.
    """

    output: nn.Module  # features [..., F] -> logits [..., V]; apart from `step`, so that training can skip padding

    def start(self, source: Tensor) -> Any:
        """Reads the source, and gives the state before the first target token."""
        raise NotImplementedError

    def step(self, tokens: Tensor, state: Any) -> Step:
        """Reads the previous target tokens [B], which are BOS at first. It must not change `state` in place."""
        raise NotImplementedError

    def select(self, state: Any, rows: Tensor) -> Any:
        """The state of these rows, which may repeat. Override it if some tensor's first dimension is not the batch."""
        return map_tensors(lambda tensor: tensor.index_select(0, rows), state)

    def features(self, source: Tensor, target: Tensor) -> Tensor:
        """[B, T, F]: position t predicts target[:, t] from the tokens before it. Override it to do all at once."""
        state, features = self.start(source), []
        for tokens in previous_tokens(target).unbind(dim=1):
            output, _, state = self.step(tokens, state)
            features.append(output)
        return torch.stack(features, dim=1)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """The logits [B, T, V] under full teacher forcing."""
        return self.output(self.features(source, target))


def previous_tokens(target: Tensor) -> Tensor:
    """[B, T]: what the decoder reads at each position, which is BOS and then the target without its last token."""
    return torch.cat([torch.full_like(target[:, :1], BOS), target[:, :-1]], dim=1)


def map_tensors(function: Callable[[Tensor], Any], state: Any) -> Any:
    """Applies `function` to each tensor in nested tuples, lists, dictionaries and dataclasses."""
    if isinstance(state, Tensor):
        return function(state)
    if isinstance(state, dict):
        return {name: map_tensors(function, part) for name, part in state.items()}
    if isinstance(state, list | tuple):
        parts = [map_tensors(function, part) for part in state]
        return type(state)(*parts) if hasattr(state, "_fields") else type(state)(parts)
    if is_dataclass(state) and not isinstance(state, type):
        return replace(state, **map_tensors(function, vars(state)))
    return state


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
