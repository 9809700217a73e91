"""Greedy search as one step over fixed tensors, which a CUDA graph can replay."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from nmt.model.protocol import map_tensors
from nmt.search.beam import beam_search
from nmt.search.decoding import Hypothesis
from nmt.search.rules import Rules
from nmt.search.torch_decoding import TorchDecoding, on_host
from nmt.speed.graphs import Recorder, pad_to, padded_size
from nmt.text.symbols import BOS, EOS, PAD

_STEPS_BETWEEN_CHECKS = 4  # asking whether all have finished makes the host wait


class CapturedGreedy:
    """Gives what `beam_search` gives with a beam of 1. It must always be called with the same models.

    A state that grows or counts, as a Transformer's cache does, cannot be replayed, and gets the plain search. So does
    the rule against loops.
    """

    def __init__(self, max_graphs: int) -> None:
        self._max_graphs = max_graphs
        self._recorder = Recorder()
        self._shapes: dict[tuple[int, int], tuple[_FixedState, Callable[[], None]]] = {}

    def __call__(self, decoding: TorchDecoding, rules: Rules) -> list[list[Hypothesis]]:
        rows, width = map(padded_size, decoding.source.shape)
        new, device = (rows, width) not in self._shapes, decoding.source.device
        if rules.ngram or (new and (len(self._shapes) >= self._max_graphs or not _keeps_its_shape(decoding))):
            return beam_search(decoding, rules, 1, 1.0)
        if new:
            fixed = _FixedState(_padded(decoding, rows, width), rules.invisible)
            self._shapes[rows, width] = fixed, self._recorder.record(fixed.step, device)
        fixed, step = self._shapes[rows, width]
        fixed.load(_padded(decoding, rows, width), pad_to(torch.from_numpy(rules.limits).to(device), rows))
        written = []
        for count in range(1, int(rules.limits.max()) + 2):
            step()
            written.append(fixed.tokens.clone())
            if count % _STEPS_BETWEEN_CHECKS == 0 and (on_host(fixed.tokens) == EOS).all():
                break
        found = zip(on_host(torch.stack(written, dim=1)).tolist(), on_host(fixed.totals).tolist(), strict=True)
        return [[Hypothesis(ids[: ids.index(EOS)], total)] for ids, total in found][: len(rules.limits)]


class _FixedState:
    def __init__(self, decoding: TorchDecoding, invisible: Sequence[int]) -> None:
        self.decoding = replace(decoding, states=map_tensors(Tensor.clone, decoding.states))
        self.no_end_after = decoding.unwritable.new_tensor([BOS, *invisible])
        self.totals = torch.zeros_like(decoding.source[:, 0], dtype=torch.float32)
        self.tokens = torch.full_like(self.totals, BOS, dtype=torch.long)
        self.room = torch.zeros_like(self.tokens)

    def load(self, decoding: TorchDecoding, limits: Tensor) -> None:
        _copy(self.decoding, decoding)
        self.room.copy_(limits)
        self.tokens.fill_(BOS)
        self.totals.zero_()

    def step(self) -> None:
        """With the `Rules` again, since a graph cannot call NumPy."""
        finished = self.tokens == EOS
        log_probs, _, advanced = self.decoding.advance(self.tokens)
        must_end = finished | (self.room == 0)
        too_early = (self.tokens.unsqueeze(1) == self.no_end_after).any(dim=1) & ~must_end
        end = log_probs[:, EOS].masked_fill(too_early, -torch.inf)
        log_probs.masked_fill_(must_end.unsqueeze(1), -torch.inf)[:, EOS] = end
        best, tokens = log_probs.index_fill_(1, self.decoding.unwritable, -torch.inf).max(dim=1)
        self.totals += best.masked_fill(finished, 0)
        self.tokens.copy_(tokens)
        self.room -= 1
        _copy(self.decoding, advanced)


def _padded(decoding: TorchDecoding, rows: int, width: int) -> TorchDecoding:
    """Extra rows repeat the last sentence, since a row of padding alone has nothing to attend to."""
    source = decoding.source
    tall = source[torch.arange(rows, device=source.device).clamp(max=len(source) - 1)]
    return TorchDecoding.start(decoding.models, pad_to(tall, rows, width, value=PAD), decoding.unwritable)


def _keeps_its_shape(decoding: TorchDecoding) -> bool:
    _, _, advanced = decoding.advance(torch.full_like(decoding.source[:, 0], BOS))
    return map_tensors(Tensor.size, decoding.states) == map_tensors(Tensor.size, advanced.states)


def _copy(into: TorchDecoding, new: TorchDecoding) -> None:
    parts: list[Tensor] = []
    map_tensors(parts.append, new.states)
    map_tensors(lambda old: old.copy_(parts.pop(0)), into.states)  # which costs nothing for a part that is the same
