"""Choosing a device and its precision."""

import os
import shutil
import subprocess
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from nmt.config.schema import Config
from nmt.messages import InputError, counted

_FULL_NAMES = {"32": "32-true", "64": "64-true", "16": "16-mixed", "bf16": "bf16-mixed"}
_MIXED = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
_SEARCH_BYTES_ON_CPU = 2 * 2**30
# The least driver and compute capability for torch's builds with CUDA 13, and the least driver for those with 12.
_CUDA_13, _CUDA_12_DRIVER = (580, 7.5), 525


def device_type_of(accelerator: str) -> str:
    if accelerator == "auto":
        return "cuda" if _has_usable_gpu() else "cpu"
    return "cuda" if accelerator == "gpu" else accelerator


def trains_on_gpu(config: Config) -> bool:
    return device_type_of(config.trainer.get("accelerator", "auto")) == "cuda"


def _has_usable_gpu() -> bool:
    """Whether torch reaches a GPU, and has code for it. It calls a card available that is too old for its build."""
    if not torch.cuda.is_available():
        return False
    built_for = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    major, minor = torch.cuda.get_device_capability() if built_for else (0, 0)
    return 10 * major + minor >= min(built_for, default=0)


def refuse_unusable_gpu(accelerator: str) -> None:
    """Refuses a run that cannot use the GPU that it asks for, or that a sweep or a cluster has given it."""
    if accelerator not in ("auto", "gpu", "cuda") or _has_usable_gpu():
        return
    for variable in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        if (given := os.environ.get(variable, "").strip()) not in ("", "-1", "NoDevFiles"):
            raise InputError(
                f"This job was given a GPU ({variable}={given}), but {_why_unusable() or 'torch cannot reach it'}. "
                "Or set trainer.accelerator=cpu"
            )
    if accelerator != "auto" and (cause := _why_unusable()):
        raise InputError(f"trainer.accelerator is {accelerator}, but {cause}")


def note_on_unused_gpu(accelerator: str) -> str | None:
    """Returns a line on why a run stays on the CPU of a machine that has a GPU."""
    if accelerator != "auto" or _has_usable_gpu():
        return None
    if torch.backends.mps.is_available():
        return "Staying on the CPU, as nmt is untested on Apple's GPU (MPS); trainer.accelerator=mps tries it"
    cause = None if "CUDA_VISIBLE_DEVICES" in os.environ else _why_unusable()
    return cause and f"Warning: staying on the CPU, as {cause}"


def _why_unusable() -> str | None:
    """Says why torch cannot use this machine's NVIDIA GPU, and what to install. None if there is no such GPU."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=30).stdout
        name, driver, capability = answer.splitlines()[0].split(", ")
        driver_release, generation = int(driver.partition(".")[0]), float(capability)
    except (OSError, subprocess.TimeoutExpired, IndexError, ValueError):
        return "nvidia-smi lists no GPU: if there is one, install the newest NVIDIA driver"
    if driver_release < _CUDA_12_DRIVER:
        return f"the driver {driver} is too old for torch: install the newest NVIDIA driver for the {name}"
    build = "cu130" if driver_release >= _CUDA_13[0] and generation >= _CUDA_13[1] else "cu126"
    cause = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is a CPU build"
    if build == f"cu{torch.version.cuda}".replace(".", ""):
        return f"torch cannot start the {name}: restart the machine, or install the driver again"
    release = torch.__version__.partition("+")[0]
    command = f"pip install --force-reinstall torch=={release} --index-url https://download.pytorch.org/whl/{build}"
    return f"torch {release} {cause}, which cannot use the {name} with the driver {driver}. Run: {command}"


def is_out_of_memory(error: BaseException) -> bool:
    # torch has no class of error for a CPU's memory.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def memory_for_search(device: torch.device) -> int:
    """Returns the bytes that a batch may take. It ignores what is free, so that batches and scores repeat."""
    return torch.cuda.get_device_properties(device).total_memory // 8 if device.type == "cuda" else _SEARCH_BYTES_ON_CPU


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
