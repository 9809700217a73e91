"""Greedy search as one step over fixed tensors, which a CUDA graph can replay."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from nmt.model.protocol import map_tensors
from nmt.search.decoding import Decoding, Hypothesis
from nmt.search.greedy import greedy_search, hypotheses_of
from nmt.search.rules import Rules
from nmt.speed.graphs import Recorder, pad_to, padded_size
from nmt.text.symbols import BOS, EOS, PAD

_STEPS_BETWEEN_CHECKS = 4  # asking whether all have finished makes the host wait


class CapturedGreedy:
    """Gives what `greedy_search` gives. It must always be called with the same models and rules.

    A state that grows or counts, as a Transformer's cache does, cannot be replayed, and gets the plain search.
    """

    def __init__(self, max_graphs: int) -> None:
        self._max_graphs = max_graphs
        self._recorder = Recorder()
        self._shapes: dict[tuple[int, int], tuple[_FixedState, Callable[[], None]]] = {}

    def __call__(self, decoding: Decoding, rules: Rules, limits: Tensor) -> list[Hypothesis]:
        rows, width = map(padded_size, decoding.source.shape)
        if (rows, width) not in self._shapes:
            if len(self._shapes) >= self._max_graphs or not _keeps_its_shape(decoding):
                return greedy_search(decoding, rules, limits)
            fixed = _FixedState(_padded(decoding, rows, width), rules)
            self._shapes[rows, width] = fixed, self._recorder.record(fixed.step, limits.device)
        fixed, step = self._shapes[rows, width]
        fixed.load(_padded(decoding, rows, width), pad_to(limits, rows))
        written = []
        for count in range(1, int(limits.max()) + 2):
            step()
            written.append(fixed.tokens.clone())
            if count % _STEPS_BETWEEN_CHECKS == 0 and (fixed.tokens == EOS).all():
                break
        return hypotheses_of(torch.stack(written, dim=1), fixed.totals)[: len(limits)]


class _FixedState:
    def __init__(self, decoding: Decoding, rules: Rules) -> None:
        self.decoding, self.rules = replace(decoding, states=map_tensors(Tensor.clone, decoding.states)), rules
        self.totals = torch.zeros_like(decoding.source[:, 0], dtype=torch.float32)
        self.tokens = torch.full_like(self.totals, BOS, dtype=torch.long)
        self.room = torch.zeros_like(self.tokens)

    def load(self, decoding: Decoding, limits: Tensor) -> None:
        _copy(self.decoding, decoding)
        self.room.copy_(limits)
        self.tokens.fill_(BOS)
        self.totals.zero_()

    def step(self) -> None:
        finished = self.tokens == EOS
        log_probs, _, advanced = self.decoding.advance(self.tokens)
        best, tokens = self.rules.apply(log_probs, self.tokens, finished | (self.room == 0)).max(dim=1)
        self.totals += best.masked_fill(finished, 0)
        self.tokens.copy_(tokens)
        self.room -= 1
        _copy(self.decoding, advanced)


def _padded(decoding: Decoding, rows: int, width: int) -> Decoding:
    """Extra rows repeat the last sentence, since a row of padding alone has nothing to attend to."""
    source = decoding.source
    tall = source[torch.arange(rows, device=source.device).clamp(max=len(source) - 1)]
    return Decoding.start(decoding.models, pad_to(tall, rows, width, value=PAD))


def _keeps_its_shape(decoding: Decoding) -> bool:
    _, _, advanced = decoding.advance(torch.full_like(decoding.source[:, 0], BOS))
    return map_tensors(Tensor.size, decoding.states) == map_tensors(Tensor.size, advanced.states)


def _copy(into: Decoding, new: Decoding) -> None:
    parts: list[Tensor] = []
    map_tensors(parts.append, new.states)
    map_tensors(lambda old: old.copy_(parts.pop(0)), into.states)  # which costs nothing for a part that is the same
