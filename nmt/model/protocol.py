"""All that training, search and scoring know about a model."""

from collections.abc import Callable
from dataclasses import is_dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nmt.text import BOS


class Step(NamedTuple):
    features: Tensor  # [B, F]: what the output layer reads
    attention: Tensor | None  # [B, S], for maps and for replacing unknown words; None if the model has none
    state: Any


class Forced(NamedTuple):
    """What a model computes for a whole target."""

    features: Tensor  # [B, T, F]
    attention: Callable[[], Tensor | None]  # gives [B, T, S]; a function, since most losses never ask for it

    @classmethod
    def of_steps(cls, features: list[Tensor], attention: list[Any]) -> "Forced":
        """Joins what `step` gave at each position."""
        return cls(
            torch.stack(features, dim=1), lambda: None if attention[0] is None else torch.stack(attention, dim=1)
        )


class Model(nn.Module):
    """An architecture sets `output` and writes `start` and `step`. What its state holds is its own business.

    In `source` [B, S] and `target` [B, T], each sentence ends with EOS and is then filled up with PAD.
    """

    output: nn.Module  # features [..., F] -> logits [..., V]; apart from `step`, so that training can skip padding

    def start(self, source: Tensor) -> Any:
        """Reads the source, and returns the state before the first target token."""
        raise NotImplementedError

    def step(self, tokens: Tensor, state: Any) -> Step:
        """Reads the previous target tokens [B], which are BOS at first. It must not change `state` in place."""
        raise NotImplementedError

    def select(self, state: Any, rows: Tensor) -> Any:
        """Returns the state of these rows, which may repeat.

        Override it if some tensor does not have the batch first.
        """
        return map_tensors(lambda tensor: tensor.index_select(0, rows), state)

    def features(self, source: Tensor, target: Tensor) -> Tensor:
        """Returns [B, T, F], where position t predicts target[:, t]. Override it to compute all positions at once."""
        return self._stepped(source, target).features

    def forced(self, source: Tensor, target: Tensor) -> Forced:
        """Returns the features and the attention. A model with `features` of its own steps again for the attention."""
        if type(self).features is Model.features:
            return self._stepped(source, target)
        return Forced(self.features(source, target), lambda: self._stepped(source, target).attention())

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """Returns the logits [B, T, V] under full teacher forcing."""
        return self.output(self.features(source, target))

    def _stepped(self, source: Tensor, target: Tensor) -> Forced:
        state, features, attention = self.start(source), [], []
        for tokens in previous_tokens(target).unbind(dim=1):
            output, weights, state = self.step(tokens, state)
            features.append(output)
            attention.append(weights)
        return Forced.of_steps(features, attention)


def previous_tokens(target: Tensor) -> Tensor:
    """Returns [B, T]: what the decoder reads at each position, which is BOS and then the target but its last token."""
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
