"""Running checkpoints for the searches. Only each step's few candidates leave the device."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from nmt.config.parsing import Precision, parse
from nmt.config.schema import SpeedConfig
from nmt.inference.checkpoint import Checkpoint
from nmt.inference.devices import (
    Recorder,
    autocast,
    device_type_of,
    pad_to,
    padded_size,
    resolve_precision,
    weights_cast_once,
)
from nmt.inference.engine import Engine
from nmt.messages import InputError
from nmt.model.protocol import Model, map_tensors
from nmt.search.decoding import Candidates, Hypothesis, Rules
from nmt.search.greedy import greedy_search
from nmt.text import BOS, EOS, PAD
from nmt.text.tokenizers import Tokenizers

_STEPS_BETWEEN_CHECKS = 4  # asking whether all have finished makes the host wait


@dataclass(frozen=True)
class TorchDecoding:
    """Several models are an ensemble, which averages their probabilities."""

    models: Sequence[Model]
    states: Sequence[Any]
    source: Tensor  # [R, S]
    unwritable: Tensor  # ids

    @classmethod
    def start(cls, models: Sequence[Model], source: Tensor, unwritable: Sequence[int] | Tensor) -> Self:
        states = [model.start(source) for model in models]
        return cls(models, states, source, torch.as_tensor(unwritable, device=source.device))

    def advance(self, tokens: Tensor) -> tuple[Tensor, Tensor | None, Self]:
        """Reads `tokens` [R]. Gives the next token's log-probabilities [R, V] and any attention [R, S]."""
        log_probs, maps, states = [], [], []
        for model, state in zip(self.models, self.states, strict=True):
            features, weights, state = model.step(tokens, state)
            logits = model.output(features)
            log_probs.append(logits.log_softmax(dim=-1, dtype=torch.promote_types(logits.dtype, torch.float32)))
            if weights is not None:
                maps.append(weights)
            states.append(state)
        if len(log_probs) > 1:
            log_probs = [torch.stack(log_probs).logsumexp(dim=0) - math.log(len(log_probs))]
        attention = torch.stack(maps).mean(dim=0) if maps else None
        return log_probs[0], attention, replace(self, states=states)

    def predict(self, tokens: np.ndarray, width: int) -> tuple[Candidates, Self]:
        log_probs, _, advanced = self.advance(self._on_device(tokens))
        end = log_probs[:, EOS : EOS + 1].clone()
        log_probs.index_fill_(1, self.unwritable, -torch.inf)[:, EOS] = -torch.inf
        best, ids = log_probs.topk(min(width, log_probs.size(1)))
        ids, best = torch.cat([torch.full_like(ids[:, :1], EOS), ids], dim=1), torch.cat([end, best], dim=1)
        return Candidates(on_host(ids), on_host(best.float())), advanced

    def follow(self, tokens: np.ndarray, following: np.ndarray) -> tuple[np.ndarray, np.ndarray | None, Self]:
        log_probs, attention, advanced = self.advance(self._on_device(tokens))
        followed = log_probs.gather(1, self._on_device(following).unsqueeze(1)).squeeze(1)
        return on_host(followed.float()), None if attention is None else on_host(attention.float()), advanced

    def select(self, rows: np.ndarray) -> Self:
        if np.array_equal(rows, np.arange(len(self.source))):
            return self
        index = self._on_device(rows)
        states = [model.select(state, index) for model, state in zip(self.models, self.states, strict=True)]
        return replace(self, states=states, source=self.source.index_select(0, index))

    def _on_device(self, ids: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(ids)).to(self.source.device)


def on_host(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


class TorchBackend:
    def __init__(self, models: Sequence[Model], tokenizers: Tokenizers, precision: str, speed: SpeedConfig) -> None:
        self.models, self.precision, self.device = models, precision, next(models[0].parameters()).device
        self.device_type = self.device.type
        captured = speed.cuda_graphs and self.device_type == "cuda"
        self.captured_greedy: Callable[..., Any] | None = CapturedGreedy(speed.max_graphs) if captured else None
        self._unwritable = torch.tensor(tokenizers.unwritable, device=self.device)

    @contextmanager
    def encoded(self, source: np.ndarray) -> Iterator[TorchDecoding]:
        precision = autocast(self.precision, self.device_type)
        # Autocast keeps no casts under inference_mode.
        with torch.inference_mode(False), torch.no_grad(), precision, weights_cast_once():
            yield TorchDecoding.start(self.models, torch.from_numpy(source).to(self.device), self._unwritable)


def build_engine(checkpoints: Sequence[Checkpoint], device_name: str, precision: str | None) -> Engine:
    first, tokenizers = checkpoints[0], checkpoints[0].header.tokenizers
    for other in checkpoints[1:]:
        if other.header.tokenizers.state() != tokenizers.state():
            raise InputError(f"{first.path} and {other.path} have different tokenizers, so they cannot be an ensemble")
    try:
        device = torch.empty(0, device=device_type_of(device_name)).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {device_name!r}: {str(error).splitlines()[0]}") from error
    wanted = parse(Precision, precision, "precision") if precision else first.header.precision_on(device.type)
    precision = resolve_precision(wanted, device.type)
    dtype = torch.float64 if precision == "64-true" else torch.float32
    models = [checkpoint.build_model().to(device, dtype) for checkpoint in checkpoints]
    return Engine(TorchBackend(models, tokenizers, precision, first.header.config.speed), tokenizers)


class CapturedGreedy:
    """Gives what `greedy_search` gives, by one step over fixed tensors that a CUDA graph replays.

    It must always be called with the same models. A state that grows or counts, as a Transformer's cache does, cannot
    be replayed, and gets the plain search. So does the rule against loops.
    """

    def __init__(self, max_graphs: int) -> None:
        self._max_graphs = max_graphs
        self._recorder = Recorder()
        self._shapes: dict[tuple[int, int], tuple[_FixedState, Callable[[], None]]] = {}

    def __call__(self, decoding: TorchDecoding, rules: Rules) -> list[Hypothesis]:
        rows, width = map(padded_size, decoding.source.shape)
        new, device = (rows, width) not in self._shapes, decoding.source.device
        if rules.ngram or (new and (len(self._shapes) >= self._max_graphs or not _keeps_its_shape(decoding))):
            return greedy_search(decoding, rules)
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
        rows_written = zip(on_host(torch.stack(written, dim=1)).tolist(), on_host(fixed.totals).tolist(), strict=True)
        return [Hypothesis(ids[: ids.index(EOS)], total) for ids, total in rows_written][: len(rules.limits)]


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
