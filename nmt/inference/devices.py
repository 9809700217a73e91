"""Choosing a device and its precision."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from nmt.config.schema import Config
from nmt.messages import InputError, counted

_FULL_NAMES = {"32": "32-true", "64": "64-true", "16": "16-mixed", "bf16": "bf16-mixed"}
_MIXED = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def device_type_of(accelerator: str) -> str:
    if accelerator == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return "cuda" if accelerator == "gpu" else accelerator


def trains_on_gpu(config: Config) -> bool:
    return device_type_of(config.trainer.get("accelerator", "auto")) == "cuda"


def refuse_unusable_gpu(accelerator: str) -> None:
    """Refuses to train on the CPU while holding a GPU that a sweep, a cluster or the user has given this process."""
    if accelerator != "auto" or torch.cuda.is_available():
        return
    for variable in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        if (given := os.environ.get(variable, "").strip()) not in ("", "-1", "NoDevFiles"):
            built_for_gpus = torch.version.cuda or torch.version.hip
            cause = "cannot reach it: check the driver" if built_for_gpus else "is a CPU build: install one for GPUs"
            raise InputError(
                f"This job was given a GPU ({variable}={given}), but torch {torch.__version__} {cause}, "
                "or set trainer.accelerator=cpu"
            )


def note_on_unused_gpu(accelerator: str) -> str | None:
    if accelerator == "auto" and not torch.cuda.is_available() and torch.backends.mps.is_available():
        return "Staying on the CPU, as nmt is untested on Apple's GPU (MPS); trainer.accelerator=mps tries it"
    return None


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"cpu ({counted(torch.get_num_threads(), 'thread')})" if device.type == "cpu" else device.type


def mapped_device(map_location: Any) -> torch.device:
    """Returns where `torch.load` would put a CPU tensor, for any form of its `map_location`."""
    if isinstance(map_location, dict):
        map_location = map_location.get("cpu")
    elif callable(map_location):
        map_location = getattr(map_location(torch.UntypedStorage(1), "cpu"), "device", None)
    return torch.device("cpu" if map_location is None else map_location)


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
