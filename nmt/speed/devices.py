"""Choosing a device, and naming it."""

import os
from typing import Any

import torch

from nmt.errors import InputError


def device_type_of(accelerator: str) -> str:
    if accelerator == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return "cuda" if accelerator == "gpu" else accelerator


def refuse_unusable_gpu(accelerator: str) -> None:
    """A sweep, a cluster or the user has given this process a GPU, which it would hold while it trained on the CPU."""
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
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' * (threads > 1)})" if device.type == "cpu" else device.type


def mapped_device(map_location: Any) -> torch.device:
    """Where `torch.load` would put a CPU tensor, for any form of its `map_location`."""
    if isinstance(map_location, dict):
        map_location = map_location.get("cpu")
    elif callable(map_location):
        map_location = getattr(map_location(torch.UntypedStorage(1), "cpu"), "device", None)
    return torch.device("cpu" if map_location is None else map_location)
