"""Running checkpoints."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from nmt.config.parsing import parse
from nmt.config.ranges import Precision
from nmt.config.schema import SpeedConfig
from nmt.errors import InputError
from nmt.inference.checkpoint import Checkpoint
from nmt.inference.engine import Engine
from nmt.model.protocol import Model
from nmt.search.graph_greedy import CapturedGreedy
from nmt.search.torch_decoding import TorchDecoding
from nmt.speed.devices import device_type_of
from nmt.speed.precision import autocast, resolve_precision, weights_cast_once
from nmt.text.tokenizers import Tokenizers


class TorchBackend:
    def __init__(self, models: Sequence[Model], tokenizers: Tokenizers, precision: str, speed: SpeedConfig) -> None:
        self.models, self.precision, self.device = models, precision, next(models[0].parameters()).device
        self.device_type = self.device.type
        captured = speed.cuda_graphs and self.device_type == "cuda"
        self.captured_greedy: Callable[..., Any] | None = CapturedGreedy(speed.max_graphs) if captured else None
        self._unwritable = torch.tensor(tokenizers.unwritable, device=self.device)

    @contextmanager
    def reading(self, source: np.ndarray) -> Iterator[TorchDecoding]:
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
