"""Choosing the fastest way to train a recurrent encoder."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from nmt.model.recurrent.encoder import Encoder, run_packed
from nmt.speed.stepped import run_stepped
from nmt.speed.unpacked import run_unpacked


@contextmanager
def faster_encoders(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Inside the block, each LSTM `Encoder` of the model runs in that way."""
    encoders = [part for part in model.modules() if isinstance(part, Encoder) and part.run_rnn is run_packed]
    fused = run_unpacked if hasattr(torch, "lstm") else run_packed  # torch does not document that call
    for encoder in encoders:
        if type(encoder.rnn) is nn.LSTM:
            encoder.run_rnn = run_stepped if device.type == "cpu" and not torch.is_autocast_enabled("cpu") else fused
    try:
        yield
    finally:
        for encoder in encoders:
            encoder.run_rnn = run_packed
