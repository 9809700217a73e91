"""Sharing a machine's GPUs and cores between jobs.

A lease is a file lock, which the kernel frees when its holder dies. GPUs are found without torch, whose import and
context every waiting job would otherwise pay for.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import psutil

from nmt.messages import InputError

_AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


@dataclass(frozen=True)
class Lease:
    label: str
    environment: dict[str, str]
    descriptors: list[int]  # the job inherits these, so the lease lasts as long as it does


@dataclass(frozen=True)
class Pool:
    """The devices that this process may use, and what one job takes of them."""

    kind: str  # gpu | cpu
    devices: list[str]
    slots: int  # jobs on one device
    share: int  # devices for one job
    threads: int  # for each process of a job
    variable: str = ""  # that names a job's GPUs

    @classmethod
    def for_job(cls, accelerator: str, devices: Any, per_gpu: int, cores_per_job: int) -> "Pool":
        cores = available_cores()
        gpus, variable = Gpus([]) if accelerator in ("cpu", "mps") else visible_gpus()
        if isinstance(devices, list):
            raise InputError("In a sweep trainer.devices is a number of GPUs; choose which by CUDA_VISIBLE_DEVICES")
        ranks = (len(gpus) or 1) if devices in ("auto", -1) else devices
        if not gpus:
            share = min(max(cores_per_job, ranks), len(cores))
            return cls("cpu", cores, 1, share, max(share // ranks, 1))
        if ranks > len(gpus):
            raise InputError(f"trainer.devices is {ranks}, but only {len(gpus)} GPUs are visible")
        return cls("gpu", gpus, per_gpu, ranks, max(len(cores) // (len(gpus) * per_gpu), 1), variable)

    @contextmanager
    def lease(self) -> Iterator[Lease | None]:
        """Holds a job's devices within the block. It yields None if too few are free just now."""
        if not (held := self._try_to_take()):
            yield None
            return
        environment = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self.threads))
        if self.kind == "gpu":
            environment[self.variable] = ",".join(held)
        try:
            yield Lease(f"{self.kind} {','.join(held)}", environment, list(held.values()))
        finally:
            _release(held)

    def _try_to_take(self) -> dict[str, int]:
        held: dict[str, int] = {}
        for slot in range(self.slots):  # outermost, so that every device gets one job before any gets two
            for device in self.devices:
                if device not in held and (descriptor := _try_lock(f"{self.kind}-{device}.{slot}")) is not None:
                    held[device] = descriptor
                    if len(held) == self.share:
                        return held
        _release(held)
        return {}


def available_cores() -> list[str]:
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return [str(core) for core in sorted(cores)][: joblib.cpu_count()]  # which knows a container's quota


def free_memory() -> int:
    """Returns the bytes of memory that further processes could take."""
    limits = [psutil.virtual_memory().available]
    with suppress(OSError, ValueError):
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())  # a container's
        limits.append(limit - psutil.Process().memory_info().rss)
    return min(limits)


def _try_lock(name: str) -> int | None:
    import fcntl  # only now, since a single run must work on Windows

    # Not the user's own temp folder: all users of a host must meet here. SLURM numbers each allocation's GPUs anew.
    folder = Path(os.environ.get("NMT_LEASE_DIR") or f"/tmp/nmt-leases{os.environ.get('SLURM_JOB_ID', '')}")
    path = folder / name.replace("/", "_")
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o444)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _release(held: dict[str, int]) -> None:
    for descriptor in held.values():
        os.close(descriptor)


class Gpus(NamedTuple):
    names: list[str]
    variable: str = "CUDA_VISIBLE_DEVICES"  # which gives a job its own


def visible_gpus() -> Gpus:
    """Returns the GPUs that this process may use. It reads the variables in the order in which torch does."""
    on_rocm = "rocm" in version("torch")
    rocm_variables = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES") if on_rocm else ()
    for variable in (*rocm_variables, "CUDA_VISIBLE_DEVICES"):
        if variable in os.environ:
            listed = os.environ[variable].replace(",", " ").split()
            return Gpus([name for name in listed if name not in ("-1", "NoDevFiles")], variable)
    return Gpus(_amd(), "HIP_VISIBLE_DEVICES") if on_rocm else Gpus(_nvidia())


def _nvidia() -> list[str]:
    """Lists NVIDIA's GPUs. One that MIG has divided counts as its instances, which have UUIDs and no index."""
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    gpus = re.findall(r"^GPU (\d+):.*((?:\n\s+MIG.*)*)", listing, re.MULTILINE)
    return [name for index, below in gpus for name in re.findall(r"UUID: (MIG-[^)\s]+)", below) or [index]]


def _amd() -> list[str]:
    """Lists AMD's GPUs. The driver lists the CPUs too, without SIMD units."""
    nodes = (path.read_text() for path in _AMD_NODES.glob("*/properties") if os.access(path, os.R_OK))
    return list(map(str, range(sum(bool(re.search(r"^simd_count [1-9]", node, re.MULTILINE)) for node in nodes))))
