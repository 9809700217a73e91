"""Letting all of a sentence's hypotheses attend to one copy of its source states.

Copying those for each hypothesis at each step takes longer than the decoder does. Here the rows are laid out as a grid
of [sentences, hypotheses], so that one batched product serves them all.
"""

from typing import Any

import torch
from torch import Tensor, nn

from nmt.model.attention import Additive, Attention, Dot, General, Memory
from nmt.model.protocol import Model, map_tensors
from nmt.model.recurrent.seq2seq import Seq2Seq


class SharedMemory:
    sentence: Tensor  # [R]
    place: Tensor  # [R], among its sentence's rows

    def average(self, weights: Tensor, values: Tensor) -> Tensor:
        """[R, S], [sentences, S, any] -> [R, any]"""
        across = self.place.max() + 1
        cell = self.sentence * across + self.place
        rows = torch.arange(cell.size(0))
        filling = torch.zeros(values.size(0) * across, dtype=torch.long).scatter(0, cell, rows)  # type: ignore[call-overload]
        grid = weights.index_select(0, filling).view(values.size(0), -1, values.size(1))
        return (grid @ values).flatten(0, 1).index_select(0, cell)


class _SharedAttention(nn.Module):
    def __init__(self, attention: Attention, rows: SharedMemory) -> None:
        super().__init__()
        self.attention, self.rows = attention, rows

    def forward(self, query: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        weights = self.attention.score(query, memory.keys).masked_fill(memory.padding, -torch.inf).softmax(dim=-1)
        return self.rows.average(weights, memory.values), weights


def share_memory(model: Model, state: Any, rows: SharedMemory) -> list[bool]:
    """Changes a model that it knows. For each tensor of the state, whether the model now takes one for a sentence."""
    shared = []
    if type(model) is Seq2Seq and type(model.decoder.attention) in (Additive, General, Dot):
        model.decoder.attention = _SharedAttention(model.decoder.attention, rows)  # type: ignore[assignment]
        shared = [state[0].values, state[1]]
        if model.lexical:
            model.lexical.average = rows.average
    flags: list[bool] = []
    map_tensors(lambda part: flags.append(any(part is one for one in shared)), state)
    return flags
