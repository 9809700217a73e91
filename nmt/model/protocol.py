"""All that training, search and scoring know about a model."""

from collections.abc import Callable, Sequence
from dataclasses import is_dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nmt.text.symbols import BOS, EOS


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
        return unroll(self, source, target, [True] * target.size(1))

    def forward(self, source: Tensor, lengths: Tensor, target: Tensor) -> Tensor:
        """The logits [B, T, V] under full teacher forcing. The padding gives the lengths, so `lengths` is not read."""
        return self.output(self.features(source, target))


def unroll(model: Model, source: Tensor, target: Tensor, forced: Sequence[bool] | Tensor) -> Tensor:
    """The features [B, T, F], one step at a time.

    Where `forced[t]` holds, step t reads the reference's previous token; elsewhere, the model's own choice.
    """
    tokens, state = torch.full_like(target[:, 0], BOS), model.start(source)
    features: list[Tensor] = []
    for t in range(target.size(1)):
        if t > 0:
            tokens = _next_input(model, target[:, t - 1], features[-1], forced[t])
        output, _, state = model.step(tokens, state)
        features.append(output)
    return torch.stack(features, dim=1)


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


@torch.no_grad()
def _next_input(model: Model, reference: Tensor, features: Tensor, forced: bool | Tensor) -> Tensor:
    if forced is True:
        return reference
    own = model.output(features)[:, EOS:].argmax(dim=-1) + EOS  # never PAD or BOS
    return own if forced is False else torch.where(forced, reference, own)  # an `if` would wait for the GPU
