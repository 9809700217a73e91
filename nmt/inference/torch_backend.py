"""Running checkpoints for the searches. Only each step's few candidates leave the device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from nmt.config.parsing import Precision, parse
from nmt.inference.checkpoint import Checkpoint
from nmt.inference.devices import autocast, device_type_of, is_out_of_memory, memory_for_search, resolve_precision
from nmt.inference.engine import Engine
from nmt.messages import InputError, one_line
from nmt.model.ensemble import as_one
from nmt.model.precision import weights_cast_once
from nmt.model.pretrained import Pretrained
from nmt.model.protocol import Model
from nmt.search.decoding import Candidates
from nmt.text import EOS
from nmt.text.tokenizers import Tokenizers


@dataclass(frozen=True)
class TorchDecoding:
    """A torch model part-way through writing."""

    model: Model
    state: Any
    source: Tensor  # [R, S]
    unwritable: Tensor  # ids

    @classmethod
    def start(cls, model: Model, source: Tensor, unwritable: Sequence[int] | Tensor) -> Self:
        return cls(model, model.start(source), source, torch.as_tensor(unwritable, device=source.device))

    def advance(self, tokens: Tensor) -> tuple[Tensor, Tensor | None, Self]:
        """Reads `tokens` [R]. Gives the next token's log-probabilities [R, V] and any attention [R, S]."""
        features, attention, state = self.model.step(tokens, self.state)
        logits = self.model.output(features)
        log_probs = logits.log_softmax(dim=-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        return log_probs, attention, replace(self, state=state)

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
        return replace(self, state=self.model.select(self.state, index), source=self.source.index_select(0, index))

    def _on_device(self, ids: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(ids)).to(self.source.device)


def on_host(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


class TorchBackend:
    def __init__(self, model: Model, tokenizers: Tokenizers, precision: str) -> None:
        self.model, self.precision, self.device = model, precision, next(model.parameters()).device
        self.device_type = self.device.type
        self._unwritable = torch.tensor(tokenizers.unwritable, device=self.device)

    @contextmanager
    def encoded(self, source: np.ndarray) -> Iterator[TorchDecoding]:
        precision = autocast(self.precision, self.device_type)
        try:
            # Autocast keeps no casts under inference_mode.
            with torch.inference_mode(False), torch.no_grad(), precision, weights_cast_once():
                yield TorchDecoding.start(self.model, torch.from_numpy(source).to(self.device), self._unwritable)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise MemoryError from error
            raise

    def most_hypotheses(self, source_length: int) -> float:
        large = (part for part in self.model.modules() if isinstance(part, Pretrained))
        each = sum(model.bytes_per_hypothesis(source_length) for model in large)
        return memory_for_search(self.device) / each if each else np.inf


def build_engine(checkpoints: Sequence[Checkpoint], device_name: str, precision: str | None) -> Engine:
    first, tokenizers = checkpoints[0], checkpoints[0].header.tokenizers
    for other in checkpoints[1:]:
        if replace(other.header.tokenizers, alphabets=tokenizers.alphabets).state() != tokenizers.state():
            raise InputError(f"{first.path} and {other.path} have different tokenizers, so they cannot be an ensemble")
    try:
        device = torch.empty(0, device=device_type_of(device_name)).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {device_name!r}: {one_line(error):.200}") from error
    wanted = parse(Precision, precision, "precision") if precision else first.header.precision_on(device.type)
    precision = resolve_precision(wanted, device.type)
    dtype = torch.float64 if precision == "64-true" else torch.float32
    model = as_one([member.build_model() for checkpoint in checkpoints for member in checkpoint.members])
    calibration = first.header.calibration if len(checkpoints) == 1 else None  # together they are sure in another way
    return Engine(TorchBackend(model.to(device, dtype), tokenizers, precision), tokenizers, calibration)
