"""What the machine can do, and the precision that follows from it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

_FULL_NAMES = {"32": "32-true", "64": "64-true", "16": "16-mixed", "bf16": "bf16-mixed"}
_MIXED = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def has_native_bf16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def device_type_of(accelerator: str) -> str:
    if accelerator == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return "cuda" if accelerator == "gpu" else accelerator


def resolve_precision(precision: str | int, device_type: str) -> str:
    if precision == "auto":
        return "bf16-mixed" if has_native_bf16(device_type) else "32-true"
    name = _FULL_NAMES.get(str(precision), str(precision))
    return "bf16-mixed" if name == "16-mixed" and device_type == "cpu" else name  # as Lightning does


def autocast(precision: str, device_type: str) -> AbstractContextManager[Any]:
    return torch.autocast(device_type, _MIXED[precision]) if precision in _MIXED else nullcontext()


@contextmanager
def weights_cast_once() -> Iterator[None]:
    """For one pass. Lightning turns autocast's cache off, and a decoder would cast its weights again at every step."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(True)
    try:
        yield
    finally:
        torch.clear_autocast_cache()
        torch.set_autocast_cache_enabled(was_enabled)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' * (threads > 1)})" if device.type == "cpu" else device.type


def keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the kernel, only to fault its pages in again next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)
