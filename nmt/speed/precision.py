"""The precision that a device is good at, and running in it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

_FULL_NAMES = {"32": "32-true", "64": "64-true", "16": "16-mixed", "bf16": "bf16-mixed"}
_MIXED = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def has_native_bf16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    checks = (getattr(torch.cpu, name, None) for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"))
    return device_type == "cpu" and any(check and check() for check in checks)  # without these private calls, fp32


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
