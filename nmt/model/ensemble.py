"""Several trained models that translate as one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nmt.model.protocol import Model, Step


class Ensemble(Model):
    """Averages its members' probabilities and their attention. Its features are log-probabilities already."""

    def __init__(self, members: Sequence[Model]) -> None:
        super().__init__()
        self.members: Sequence[Model] = nn.ModuleList(members)  # type: ignore[assignment]
        self.output = nn.Identity()

    def start(self, source: Tensor) -> list[Any]:
        return [member.start(source) for member in self.members]

    def step(self, tokens: Tensor, state: list[Any]) -> Step:
        probabilities, maps, states = [], [], []
        for member, own_state in zip(self.members, state, strict=True):
            features, attention, own_state = member.step(tokens, own_state)
            logits = member.output(features)
            probabilities.append(logits.softmax(dim=-1, dtype=torch.promote_types(logits.dtype, torch.float32)))
            states.append(own_state)
            if attention is not None:
                maps.append(attention)
        mean = _mean(probabilities)
        return Step(mean.clamp(min=torch.finfo(mean.dtype).tiny).log(), _mean(maps) if maps else None, states)

    def select(self, state: list[Any], rows: Tensor) -> list[Any]:
        return [member.select(own_state, rows) for member, own_state in zip(self.members, state, strict=True)]


def as_one(models: Sequence[Model]) -> Model:
    """Returns the ensemble of these models, or the only one."""
    return models[0] if len(models) == 1 else Ensemble(models).eval()


def _mean(tensors: list[Tensor]) -> Tensor:
    return sum(tensors[1:], start=tensors[0]) / len(tensors)
