"""The GPUs that jobs may use, found without torch, which would cost every waiting job its import and a context."""

import os
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

_AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


class Gpus(NamedTuple):
    names: list[str]
    variable: str = "CUDA_VISIBLE_DEVICES"  # which gives a job its own


def visible_gpus() -> Gpus:
    """The variables stand in the order in which torch heeds them."""
    on_rocm = "rocm" in version("torch")
    for variable in (*("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES") * on_rocm, "CUDA_VISIBLE_DEVICES"):
        if variable in os.environ:
            listed = os.environ[variable].replace(",", " ").split()
            return Gpus([name for name in listed if name not in ("-1", "NoDevFiles")], variable)
    return Gpus(_amd(), "HIP_VISIBLE_DEVICES") if on_rocm else Gpus(_nvidia())


def _nvidia() -> list[str]:
    """A GPU that MIG has divided counts as its instances, which have UUIDs and no index."""
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    gpus = re.findall(r"^GPU (\d+):.*((?:\n\s+MIG.*)*)", listing, re.MULTILINE)
    return [name for index, below in gpus for name in re.findall(r"UUID: (MIG-[^)\s]+)", below) or [index]]


def _amd() -> list[str]:
    """The driver lists the CPUs too, without SIMD units."""
    nodes = (path.read_text() for path in _AMD_NODES.glob("*/properties") if os.access(path, os.R_OK))
    return list(map(str, range(sum(bool(re.search(r"^simd_count [1-9]", node, re.MULTILINE)) for node in nodes))))
