"""CUDA graphs: a function's kernels, recorded once and replayed with one launch."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

T = TypeVar("T")


class Recorder:
    """Records functions that read and write fixed tensors only.

    Its graphs share one memory pool, so a replay's results last only until the next replay of any of them. Off the
    GPU a function is simply called again, which lets CPU tests cover everything but the recording.
    """

    def __init__(self) -> None:
        self._pool: Any = None
        self._stream: Any = None  # freed memory is only used again on its own stream, so all record on one

    def record(self, function: Callable[[], T], device: torch.device) -> Callable[[], T]:
        if device.type != "cuda":
            return function
        mixed, dtype = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
        self._stream = self._stream or torch.cuda.Stream(device)
        graph, side = torch.cuda.CUDAGraph(), self._stream
        # Cached casts would keep the weights as they were when recorded.
        torch.clear_autocast_cache()
        with torch.autocast("cuda", dtype, enabled=mixed, cache_enabled=False):
            side.wait_stream(torch.cuda.current_stream(device))
            with torch.cuda.stream(side):
                for _ in range(2):  # libraries allocate and tune on first use
                    function()
            torch.cuda.current_stream(device).wait_stream(side)
            with torch.cuda.graph(graph, self._pool, side, capture_error_mode="thread_local"):
                result = function()
        self._pool = graph.pool()

        def replay() -> T:
            graph.replay()
            return result

        return replay


def padded_size(size: int) -> int:
    """The next of 4, 8, 12, 16, 24, 32, 48, 64, ...: few shapes, and at most a third of each wasted."""
    step = max(4, 2 ** ((size - 1).bit_length() - 2))
    return -(-size // step) * step


def pad_to(tensor: Tensor, *sizes: int, value: float = 0) -> Tensor:
    """Grows the leading dimensions to `sizes`."""
    extra = [size - have for size, have in zip(sizes, tensor.shape, strict=False)] + [0] * (tensor.dim() - len(sizes))
    return F.pad(tensor, [amount for after in reversed(extra) for amount in (0, after)], value=value)
