"""Settings for the whole process that keep its memory low and its allocations quick."""

import ctypes
import os
import platform

_CACHED_KERNELS = 64


def tune_memory() -> None:
    """Call it before the first step. The commands and training do; `Translator` leaves its host program alone."""
    # oneDNN keeps a compiled kernel for every shape that it meets, and batches come in very many shapes.
    for name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(_CACHED_KERNELS))
    # glibc would hand each large tensor back to the kernel, only to fault its pages in again at the next step.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)
        ctypes.CDLL(None).mallopt(1, 0)  # no fast bins, whose small blocks keep large free ones from merging
